import pytest

from service.ir import dims
from service.ir.kinds import Kind
from service.rules.simplify.cleanup import unused_subgraphs
from service.rules.simplify.control import (
    branch_by_selection,
    constant_branch,
    hoist_invariants,
    inline_composite,
    unroll_loop,
    unused_loop_operands,
    update_in_place,
)
from tests.graphs import FLOAT, INT, typed


def counting_to(limit):
    return lambda g, count, *_: [g.less(count, limit)]


def counted(g, limit, body, *operands):
    return g.loop(counting_to(limit), lambda g, count, *rest: [g.add(count, 1), *body(g, *rest)], 0, *operands)[1:]


def kinds_in(graph):
    return [op.kind.name for op in graph.schedule()]


def sine_or_cosine(g, condition):
    return g.branch(condition, lambda g, x: [g.sin(x)], lambda g, x: [g.cos(x)], g.input(3))[0]


def test_constant_branch(g):
    assert kinds_in(g.after(constant_branch, sine_or_cosine(g, [False])).graphs[0]) == ["COS"]


def test_a_computed_condition_stays(g):
    g.assert_stays(
        constant_branch, sine_or_cosine(g, g.less(g.input(1), 0.0)), unlike=lambda g: sine_or_cosine(g, [True])
    )


def test_inline_composite(g):
    assert kinds_in(
        g.after(
            inline_composite, g.composite("softplus", lambda g, x: [g.log(g.add(g.exp(x), 1.0))], g.input(3))
        ).graphs[0]
    ) == ["EXP", "ADD", "LOG"]


def test_a_composite_that_the_target_takes_stays(g):
    y = g.composite("twice", lambda g, x: [g.add(x, x)], g.input(3))
    g.assert_stays(
        inline_composite,
        y,
        rejects=lambda op: None,
        unlike=lambda g: g.composite("twice", lambda g, x: [g.add(x, x)], g.input(3)),
    )


def test_unused_loop_operands(g):
    y, _ = counted(g, 3, lambda g, x, unused: [g.tanh(x), g.exp(unused)], g.input(3), g.input(3))
    (loop,) = g.after(unused_loop_operands, y).graphs[0].ops
    assert (len(loop.inputs), kinds_in(loop.graphs[1])) == (2, ["ADD", "TANH"])


def test_an_operand_that_feeds_a_later_turn_is_used(g):
    y, _ = counted(g, 3, lambda g, x, late: [g.tanh(late), g.sin(x)], g.input(3), g.input(3))
    g.assert_stays(
        unused_loop_operands,
        y,
        unlike=lambda g: counted(g, 3, lambda g, x, late: [g.tanh(x), g.sin(x)], g.input(3), g.input(3))[0],
    )


def test_hoist_invariants(g):
    def body(g, x, fixed):
        return g.add(x, g.cast(g.shape(fixed, like=INT, out_type=2), like=FLOAT)), fixed

    y, _ = counted(g, 3, body, g.input(1), g.input(None))
    assert kinds_in(g.after(hoist_invariants, y).graphs[0]) == ["SHAPE", "CAST", "WHILE"]


def test_what_can_fail_stays_in_a_loop_that_may_not_run(g):
    y, _ = counted(g, 0, lambda g, x, at: [g.add(x, g.gather([1.0, 2.0], at)), at], g.input(1), g.input(1, like=INT))
    assert "may not run" in g.refusal(hoist_invariants, y)


GUARDED = {
    "more of the largest than there are": (lambda g, v: g.several(Kind.TOPK_V2, [v, 3], [v, INT])[0], FLOAT),
    "a negative exponent": (lambda g, v: g.pow([2], v), INT),
    "a zero divisor": (lambda g, v: g.floor_div(1.0, v), FLOAT),
    "sizes that do not broadcast": (lambda g, v: g.mul(v, [1.0, 2.0, 3.0]), FLOAT),
    "a shape that does not fit": (lambda g, v: g.exp(g.reshape(v, [3])), FLOAT),
}


@pytest.mark.parametrize("case", GUARDED)
def test_a_loop_of_no_trips_guards_its_body(g, case):
    invariant, like = GUARDED[case]

    def body(g, count, trips, total, v):
        return g.add(count, 1), trips, g.add(total, g.sum(invariant(g, v), [0])), v

    operands = 0, g.input(like=INT), g.build.constant(0, like.dtype), g.input(None, like=like)
    total = g.loop(lambda g, count, trips, *_: [g.less(count, trips)], body, *operands)[2]
    assert "may not run" in g.refusal(hoist_invariants, total)


def test_what_cannot_fail_leaves_a_loop_that_may_not_run(g):
    y, _ = counted(g, 0, lambda g, x, v: [g.add(x, g.log(g.div(v, v))), v], g.input(3), g.input(3))
    assert kinds_in(g.after(hoist_invariants, y).graphs[0]) == ["DIV", "LOG", "WHILE"]


def test_unroll_loop(g):
    (y,) = counted(g, 3, lambda g, x: [g.tanh(x)], g.input(3))
    assert kinds_in(g.after(unroll_loop, y, unroll=True).graphs[0]) == ["TANH"] * 3


def test_unrolling_is_asked_for(g):
    assert "larger" in g.refusal(unroll_loop, *counted(g, 3, lambda g, x: [g.tanh(x)], g.input(3)))


def test_short_loops_stay_beside_a_long_one(g):
    (short,) = counted(g, 3, lambda g, x: [g.tanh(x)], g.input(3))
    (long,) = counted(g, 100, lambda g, x: [g.tanh(x)], short)
    assert "only grow" in g.refusal(unroll_loop, long, unroll=True, unrolls_all_or_none=True)


def filling_a_list(g, turns):
    def body(g, count, held, x):
        after, part = g.add(count, 1), typed("float32", dims.unknown(), 3)
        head, tail = (
            g.slice(held, [0, 0], g.pack([count, -1], axis=0), like=part),
            g.slice(held, g.pack([after, 0], axis=0), [-1, -1], like=part),
        )
        entry = g.tanh(x)
        return after, g.concatenation(head, entry, tail, axis=0), entry

    held = g.input(4, 3)
    operands = [g.constant(0), held, g.input(1, 3)]
    graphs = g.subgraph(counting_to(turns), operands), g.subgraph(body, operands)
    return g.several(Kind.WHILE, operands, operands, graphs)[1]


def test_update_in_place(g):
    (loop,) = g.after(update_in_place, filling_a_list(g, 4)).graphs[0].ops
    assert "DYNAMIC_UPDATE_SLICE" in kinds_in(loop.graphs[1])


def test_a_list_that_may_grow(g):
    assert "outside the list" in g.refusal(update_in_place, filling_a_list(g, 5))


def by_sign(g, otherwise):
    x = g.input(2, 3)
    return g.branch(g.greater(g.sum(x, [0, 1]), 0.0), lambda g, x: [g.exp(x)], otherwise, x)


def test_branch_by_selection(g):
    kinds = g.ops_after([branch_by_selection, unused_subgraphs], *by_sign(g, lambda g, x: [g.log(g.abs(x))]))
    assert ("IF" in kinds, "SELECT_V2" in kinds) == (False, True)


def test_a_branch_may_guard_an_index(g):
    results = by_sign(g, lambda g, x: [g.gather(g.weights(4), g.cast(x, like=INT))])
    assert "could fail" in g.refusal(branch_by_selection, *results)
