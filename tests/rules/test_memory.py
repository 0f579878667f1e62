import struct
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from service.formats import tflite
from service.formats.tflite.metadata import MEMORY_PLAN
from service.ir.cost import peak_activation_bytes
from service.rewrite import Context, driver
from service.rules.schedule.memory import order_for_memory, plan_memory
from service.rules.simplify.cleanup import no_op
from tests.graphs import GraphMaker, rewritten


def offsets_in(data):
    buffer = dict(tflite.read_bytes(data).metadata)[MEMORY_PLAN].bytes
    _, subgraph, count, *offsets = struct.unpack(f"<{len(buffer) // 4}i", buffer)
    assert (subgraph, count) == (0, len(offsets))
    return offsets


def wide_branches(g):
    x = g.input(1, 8)
    wide = [g.dense(x, 512) for _ in range(4)]
    return g.add_n(*(g.dense(each, 4) for each in wide))


def test_each_branch_is_finished_before_the_next(g):
    model = g.after(order_for_memory, wide_branches(g))
    assert peak_activation_bytes(model.graphs[0]) < 512 * 4 + 200


def test_a_chain_keeps_its_order(g):
    g.assert_stays(order_for_memory, g.dense(g.dense(g.input(1, 8), 512), 4), unlike=wide_branches)


def test_a_reshape_shares_its_operands_place(g):
    model = g.after(plan_memory, g.dense(g.reshape(g.dense(g.input(1, 8), 512), [2, 256]), 4))
    [reshape] = (op for op in model.ops() if op.kind.name == "RESHAPE")
    offsets = offsets_in(tflite.write_bytes(model))
    assert offsets[reshape.input.id] == offsets[reshape.output.id] >= 0


def test_no_plan_where_the_runtime_does_as_well(g):
    g.assert_stays(
        plan_memory,
        g.dense(g.dense(g.input(1, 8), 512), 4),
        unlike=lambda g: g.dense(g.reshape(g.dense(g.input(1, 8), 512), [2, 256]), 4),
    )


def test_a_later_rewrite_voids_the_plan(g):
    model, _ = rewritten(g.file(g.dense(g.reshape(g.dense(g.input(1, 8), 512), [1, 512]), 4)), plan_memory)
    assert max(offsets_in(tflite.write_bytes(model))) >= 0
    driver.run(model, [[no_op]], Context())
    assert set(offsets_in(tflite.write_bytes(model))) == {-1}


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.integers(0, 40)), min_size=3, max_size=25))
def test_tensors_that_live_together_never_overlap(steps):
    g = GraphMaker()
    values = [g.input(1, 8)]
    for first, second, units in steps:
        a, b = values[first % len(values)], values[second % len(values)]
        values.append(
            g.reshape(a, a.shape) if units < 10 else g.concatenation(a, b, axis=1) if units < 14 else g.dense(a, units)
        )
    model, _ = rewritten(g.file(values[len(values) // 2], values[-1]), [order_for_memory, plan_memory])
    graph = model.graphs[0]
    turn = {op: index for index, op in enumerate(graph.schedule())}

    def life(value):
        born = turn.get(value.producer, -1)
        return born, len(turn) if value.is_output else max(map(turn.get, value.users), default=born)

    def pieces(value):
        """Tensors that are copies of the same bytes may share them."""
        is_copy = value.producer and value.producer.kind.name in ("RESHAPE", "CONCATENATION")
        return {p for v in value.producer.inputs if v.data is None for p in pieces(v)} if is_copy else {value}

    for (a, at_a), (b, at_b) in combinations(graph.offsets.items(), 2):
        together = life(a)[0] <= life(b)[1] and life(b)[0] <= life(a)[1]
        if together and not pieces(a) & pieces(b):
            assert at_a + a.nbytes <= at_b or at_b + b.nbytes <= at_a
