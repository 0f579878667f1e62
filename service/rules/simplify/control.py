"""IF, WHILE and composite ops."""

from typing import NamedTuple

import numpy as np

from service.analysis.failures import cannot_fail
from service.analysis.loops import Known, Loop, upstream
from service.analysis.matching import uniform
from service.analysis.subgraphs import Copier, inlined
from service.ir.cost import multiply_adds
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering, rule

_MOST_TURNS_UNROLLED = 64
_MOST_OPS_UNROLLED = 4096
_MOST_TURNS_COUNTED = 4096
_SMALL_CONSTANT = 64
_MOST_OPS_OF_BRANCHES, _MOST_WORK_OF_BRANCHES = 64, 10_000_000


@rule(Kind.IF)
def constant_branch(op: Op, build: RuleBuilder) -> Outcome:
    """An IF whose condition is a constant is the branch that it takes."""
    taken = uniform(op.inputs[0]) if op.inputs[0].size == 1 else None
    return None if taken is None else inlined(op.graphs[0 if taken else 1], op.inputs[1:])


@lowering(Kind.IF)
def branch_by_selection(op: Op, build: RuleBuilder) -> Outcome:
    """A small IF without effects computes both branches, and selects the results of one."""
    inner = [each for graph in op.graphs for each in graph.ops]
    if op.inputs[0].size != 1 or not all(each.plain and not each.graphs for each in inner):
        return None
    if len(inner) > _MOST_OPS_OF_BRANCHES or sum(map(multiply_adds, inner)) > _MOST_WORK_OF_BRANCHES:
        return Refusal("its branches are too large to compute both")
    if not all(map(cannot_fail, inner)):
        return Refusal("the branch that is not taken could fail")
    results = []
    for yes, no in zip(*(inlined(graph, op.inputs[1:]) for graph in op.graphs), strict=True):
        if not (yes.is_static and yes.shape == no.shape and yes.same_elements(no)):
            return Refusal("its branches give different shapes")
        results.append(build.op(Kind.SELECT_V2, build.reshape(op.inputs[0], (1,) * yes.rank), yes, no))
    return results


@lowering(Kind.STABLEHLO_COMPOSITE)
def inline_composite(op: Op, build: RuleBuilder) -> Outcome:
    """A composite op becomes the ops that define it."""
    return inlined(op.graphs[0], op.inputs)


@rule(Kind.WHILE)
def unused_loop_operands(op: Op, build: RuleBuilder) -> Outcome:
    """A WHILE stops carrying what nothing needs, and small constants that it never changes go inside."""
    loop = Loop(op)
    fixed = {
        slot: value
        for slot, value in enumerate(op.inputs)
        if loop.is_invariant(slot) and value.data is not None and value.nbytes <= _SMALL_CONSTANT
        if not any(loop.body.inputs[slot] is result for other, result in enumerate(loop.body.outputs) if other != slot)
    }
    kept = loop.needed() - set(fixed)
    # A constant that replaces one of another shape makes LiteRT expect sizes to change, which other slots rely on.
    pairs = enumerate(zip(op.inputs, loop.body.outputs, strict=True))
    kept |= {slot for slot, (a, b) in pairs if kept and a.is_weight and b.is_weight and a.shape != b.shape}
    if len(kept) == len(op.inputs):
        return None
    return loop.rebuilt(build, kept, fixed) | {op.outputs[slot]: value for slot, value in fixed.items()}


@rule(Kind.WHILE)
def hoist_invariants(op: Op, build: RuleBuilder) -> Outcome:
    """Ops in a loop's body that give the same on every turn run once, before the loop."""
    loop = Loop(op)
    outer = {loop.body.inputs[slot]: op.inputs[slot] for slot in loop.slots if loop.is_invariant(slot)}
    invariant = set(outer)
    for inner in loop.body.schedule():
        fixed = all(value in invariant or value.is_weight or not value.dtype.bits for value in inner.inputs)
        if fixed and inner.plain and not inner.graphs and not invariant.isdisjoint(inner.inputs):
            invariant.update(inner.outputs)
    results = [value for value in loop.body.values() if value in invariant and value.producer and not value.is_output]
    leaving = [value for value in results if not all(user.outputs[0] in invariant for user in value.users)]
    # Carrying a tensor costs a copy, so a reshape is not worth it, nor is a result larger than what it comes from.
    leaving = [value for value in leaving if _is_worth_carrying(value)]
    if not leaving:
        return None
    if not loop.surely_runs():
        leaving = [value for value in leaving if all(cannot_fail(v.producer) for v in upstream([value]) if v.producer)]
    if not leaving:
        return Refusal("the loop may not run at all, and these ops can fail")
    copy = Copier(outer)
    return loop.rebuilt(build, loop.slots, carried={value: copy(value) for value in leaving})


def _is_worth_carrying(value: Value) -> bool:
    op = value.producer
    assert op is not None
    if op.has(Trait.RESHAPES):
        return op.input.producer is not None and _is_worth_carrying(op.input)
    return value.size <= _SMALL_CONSTANT or op.kind not in (Kind.TILE, Kind.BROADCAST_TO, Kind.FILL)


def _turns_to_unroll(loop: Loop) -> list[Known] | None:
    return loop.turns(min(_MOST_TURNS_UNROLLED, _MOST_OPS_UNROLLED // max(len(loop.body.ops), 1)))


def _has_a_long_loop(build: RuleBuilder) -> bool:
    if _has_a_long_loop not in build.memo:
        loops = (Loop(op) for op in build.graph.ops if op.kind is Kind.WHILE and op.plain)
        build.memo[_has_a_long_loop] = any(
            _turns_to_unroll(loop) is None and loop.turns(_MOST_TURNS_COUNTED) for loop in loops
        )
    return bool(build.memo[_has_a_long_loop])


def _unrolled(op: Op, build: RuleBuilder) -> Outcome:
    loop = Loop(op)
    turns = _turns_to_unroll(loop)
    if turns is None:
        return None
    if len(turns) > 1 and build.context.unrolls_all_or_none and _has_a_long_loop(build):
        return Refusal("another loop is too long to unroll, so the model would only grow", "unroll=true")
    if len(turns) > 1 and any(inner.graphs for inner in loop.body.ops):
        return Refusal("the loop's body calls other subgraphs")
    state = list(op.inputs)
    for _ in turns:
        state = inlined(loop.body, state)
    return state


@rule(Kind.WHILE)
def unroll_loop(op: Op, build: RuleBuilder) -> Outcome:
    """A loop that counts to 64 at most becomes its body, once for each turn."""
    if build.context.unroll or Loop(op).turns(1) is not None:
        return _unrolled(op, build)
    counted = Loop(op).turns(_MOST_TURNS_UNROLLED) is not None
    return Refusal("unrolling makes the file larger", "unroll=true") if counted else None


class _ListUpdate(NamedTuple):
    """`result` is the list before `size`, then `entry`, then the list from `begin` on."""

    slot: int
    entry: Value
    size: Value
    begin: Value
    result: Value


def _list_update(loop: Loop, slot: int) -> _ListUpdate | None:
    held, result = loop.body.inputs[slot], loop.body.outputs[slot]
    joined = result.made_by(Kind.CONCATENATION)
    if joined is None or len(joined.inputs) != 3 or joined.axis != 0 or joined.inputs[1].shape[0] != 1:
        return None
    head, tail = (value.made_by(Kind.SLICE) for value in joined.inputs[::2])
    if head is None or tail is None or head.input is not held or tail.input is not held:
        return None
    if (
        uniform(head.inputs[1]) != 0
        or uniform(tail.inputs[2]) != -1
        or held.dtype.label not in ("float32", "int8", "int32")
    ):
        return None
    return _ListUpdate(slot, joined.inputs[1], head.inputs[2], tail.inputs[1], result)


def _stays_inside(update: _ListUpdate, known: Known, length: int) -> bool:
    if update.size not in known or update.begin not in known or update.size.dtype.label != "int32":
        return False
    (at, *sizes), (after, *begins) = known[update.size].tolist(), known[update.begin].tolist()
    return 0 <= at == after - 1 < length and set(sizes) <= {-1} and not any(begins)


@rule(Kind.WHILE)
def update_in_place(op: Op, build: RuleBuilder) -> Outcome:
    """A loop that cuts a list open and joins it again to store one entry writes the entry in place."""
    loop = Loop(op)
    updates = [update for slot in loop.slots if (update := _list_update(loop, slot))]
    if not updates:
        return None
    turns = loop.turns(_MOST_TURNS_COUNTED)

    def is_safe(update: _ListUpdate) -> bool:
        length = op.inputs[update.slot].shape[0]
        return turns is not None and isinstance(length, int) and all(_stays_inside(update, k, length) for k in turns)

    safe = list(filter(is_safe, updates))
    if not safe:
        return Refusal("the index may lie outside the list, which would then grow")

    def edit(copy: Copier) -> None:
        for update in safe:
            held = loop.body.inputs[update.slot]
            start = build.op(Kind.MUL, copy(update.size), build.ints(np.arange(held.rank) == 0))
            copy.copies[update.result] = build.op(Kind.DYNAMIC_UPDATE_SLICE, copy(held), copy(update.entry), start)

    return loop.rebuilt(build, loop.slots, edit=edit)
