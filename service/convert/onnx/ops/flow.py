"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

import numpy as np

from service.convert.onnx import control, selections, shaping
from service.convert.onnx.emit import BOOL, FLOAT, INT32, INT64, add, cast, less, maximum, now, op, several, sub, tensor
from service.convert.onnx.node import Misfit, Node, Tensors, translates
from service.convert.onnx.shaping import backwards, cut, move_axis, reshape, squeeze, unsqueeze
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

_MOST_TURNS_WITH_A_SEQUENCE = 1024
Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""From the state and one item of each sequence, it makes the next state and one item of each result."""


@translates("If")
def branch(node: Node) -> Sequence[Value]:
    """LiteRT needs one rank for each result, and two branches that it can prepare. Otherwise only one branch stays."""
    if node.x.data is not None:
        return list(node["then_branch" if node.x.data.item() else "else_branch"]([]))
    since, sides, misfits = now(), {}, []
    for truth, name in ((True, "then_branch"), (False, "else_branch")):
        node.shared.open_branches.append(node.title)
        try:
            sides[truth] = node[name]([])
        except Misfit as error:
            misfits.append(error)
        finally:
            node.shared.open_branches.pop()
    if not sides:
        raise misfits[0]
    if any(isinstance(value, Tensors) for results in sides.values() for value in results):
        raise CannotBuild("it gives a sequence")
    ranks = {truth: [value.rank for value in results] for truth, results in sides.items()}
    if not misfits and ranks[True] == ranks[False]:
        return control.branch(node.x, sides[True], sides[False], since)
    kept = (max if node.shared.takes_higher_rank else min)(ranks, key=ranks.__getitem__)
    cause = f"the other is invalid: {misfits[0].reason}" if misfits else "the other gives another rank"
    node.shared.notes.append(
        f"The If {node.title} keeps only its {'then' if kept else 'else'} branch, as {cause}. LiteRT fails on an "
        "input that would take that one."
    )
    return _only_if(node.x if kept else op(Kind.LOGICAL_NOT, node.x), sides[kept])


def _only_if(condition: Value, results: Sequence[Value]) -> list[Value]:
    """LiteRT has no op that asserts, but it fails on an index beyond a table."""
    index = sub(1, cast(reshape(condition, [1]), INT32))

    def checked(value: Value) -> Value:
        zero = reshape(cast(shaping.gather(tensor([0], FLOAT), index, 0), value.dtype), [])
        return op(Kind.LOGICAL_OR if value.dtype is BOOL else Kind.ADD, value, zero)

    return [value if value.known is not None and at else checked(value) for at, value in enumerate(results)]


def _empty_rows(item: Value, count: shaping.Size, outside: Sequence[Value]) -> Value:
    """Zeros for so many items. A dynamic size must be that of a tensor from outside the loop."""
    known = {dim: (value, axis) for value in outside for axis, dim in enumerate(value.shape)}
    if any(not isinstance(dim, int) and dim not in known for dim in item.shape):
        raise CannotBuild("the size of what it collects depends on the turn")
    parts = [dim if isinstance(dim, int) else shaping.size(*known[dim]) for dim in item.shape]
    return shaping.broadcast_to(tensor(0, item.dtype), [count, *parts])


@translates("Loop")
def loop(node: Node) -> list[Value]:
    """What each turn gives is joined to the rows so far, which begin with a spare one.

    An item whose size is dynamic is joined flat. Its shape is carried along, since only a turn can tell it.
    """
    limit, initial = node.optional(0), list(filter(None, node.inputs[2:]))
    start, count = [tensor(0, INT64), reshape(node.optional(1) or tensor(True, BOOL), []), *initial], len(initial)
    if any(isinstance(value, Tensors) for value in initial):
        return _unrolled(node, start)
    has_items = len(node.outputs) > count
    items = node["body"](_at_any_turn(node, start))[1 + count :] if has_items else []
    flat = [at for at, item in enumerate(items) if not item.is_static]

    def goes_on(carried: list[Value]) -> list[Value]:
        in_time = limit and less(carried[0], reshape(limit, []))
        return [op(Kind.LOGICAL_AND, in_time, carried[1]) if in_time and node.optional(1) else in_time or carried[1]]

    def body(carried: list[Value]) -> list[Value]:
        going, *results = node["body"](carried[: 2 + count])
        rows = [
            shaping.concatenate([so_far, shaping.merged(item, item.rank) if at in flat else unsqueeze(item, [0])], 0)
            for at, (so_far, item) in enumerate(zip(carried[2 + count :], results[count:], strict=False))
        ]
        shapes = [shaping.vector(shaping.sizes(results[count + at])) for at in flat]
        return [add(carried[0], 1), reshape(going, []), *results[:count], *rows, *shapes]

    spare = [
        tensor(np.zeros(1 if at in flat else (1, *dims.example(item.shape))), item.dtype)
        for at, item in enumerate(items)
    ]
    no_shapes = [tensor([dim if isinstance(dim, int) else 0 for dim in items[at].shape]) for at in flat]
    turns, _, *results = control.loop(goes_on, body, [*start, *spare, *no_shapes])
    collected = [cut(rows, 0, 1) for rows in results[count : count + len(items)]]
    for at, shape in zip(flat, results[count + len(items) :], strict=True):
        own = zip(items[at].shape, shaping.entries(shape), strict=True)
        sizes = [dim if isinstance(dim, int) else size for dim, size in own]
        collected[at] = reshape(collected[at], [*shaping.entries(cast(turns, INT32)), *sizes])
    return [*results[:count], *collected]


def _at_any_turn(node: Node, start: list[Value]) -> list[Value]:
    """Stand-ins for what the loop carries, in which each size that a turn changes is dynamic."""
    carried = [Value(value.dtype, value.shape) for value in start]
    for _ in start:
        results = node["body"](carried)[: len(start) - 1]
        shapes = [(), (), *map(control.covering, carried[2:], results[1:])]
        if all(a.is_static == (dims.static(b) is not None) for a, b in zip(carried[2:], shapes[2:], strict=True)):
            break
        carried = [Value(value.dtype, shape) for value, shape in zip(start, shapes, strict=True)]
    return carried


def _unrolled(node: Node, start: list[Value]) -> list[Value]:
    """A loop that builds a sequence must say beforehand how long that gets."""
    going, carried, rows = start[1], start[2:], []
    count = int(node.constant(0, "number of turns, with a sequence,").item())
    if count > _MOST_TURNS_WITH_A_SEQUENCE:
        raise CannotBuild(f"with a sequence, it may take {_MOST_TURNS_WITH_A_SEQUENCE} turns at most")
    for turn in range(count):
        if going.data is None or not going.data.item():
            raise CannotBuild("with a sequence, it must not end early")
        going, *results = node["body"]([tensor(turn, INT64), going, *carried])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *(shaping.stack(column, 0) for column in zip(*rows, strict=True))]


def scanned(node: Node, step: Step, state: list[Value], sequences: list[Value]) -> tuple[list[Value], list[Value]]:
    """The last state and the results, along the first axis."""
    length = shaping.size(sequences[0], 0)
    if isinstance(length, int) and 0 < length <= node.shared.most_unrolled:
        collected: list[Sequence[Value]] = []
        for items in zip(*(shaping.split(each, 0, [1] * length) for each in sequences), strict=True):
            following, results = step(state, [squeeze(item, [0]) for item in items])
            state = list(following)
            collected.append(results)
        return state, [shaping.stack(column, 0) for column in zip(*collected, strict=True)]

    def body(carried: list[Value]) -> list[Value]:
        turn, own, rows = carried[0], carried[1 : 1 + len(state)], carried[1 + len(state) :]
        following, results = step(own, [shaping.gather(each, turn, 0) for each in sequences])
        return [add(turn, 1), *following, *map(lambda each, item: _stored(each, item, turn), rows, results)]

    # LiteRT prepares the body even for no turns, so there must be room for one.
    room = maximum(length, 1)
    _, samples = step(state, [shaping.gather(selections.filled(each, [0]), 0, 0) for each in sequences])
    empty = [_empty_rows(item, room, [item, *state, *sequences]) for item in samples]
    start = [tensor(0), *state, *empty]
    ended = control.loop(lambda carried: [less(carried[0], shaping.scalar(length))], body, start, keeps_sizes=True)
    results = [selections.trimmed(rows, {0: length}) for rows in ended[1 + len(state) :]]
    return list(ended[1 : 1 + len(state)]), results


def _stored(rows: Value, item: Value, turn: Value) -> Value:
    place = shaping.vector([reshape(turn, [1]), *[0] * item.rank])
    return several(Kind.DYNAMIC_UPDATE_SLICE, [rows, unsqueeze(item, [0]), place], [rows])[0]


@translates("Scan")
def scan(node: Node) -> list[Value]:
    operands = list(filter(None, node.inputs))
    count = len(operands) - node["num_scan_inputs"]

    def setting(name: str, index: int) -> int:
        return int(node[name][index]) if node[name] else 0

    def step(state: list[Value], items: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        results = node["body"]([*state, *items])
        return results[:count], results[count:]

    sequences = [move_axis(each, setting("scan_input_axes", at), 0) for at, each in enumerate(operands[count:])]
    sequences = [backwards(each) if setting("scan_input_directions", at) else each for at, each in enumerate(sequences)]
    state, results = scanned(node, step, operands[:count], sequences)
    results = [backwards(each) if setting("scan_output_directions", at) else each for at, each in enumerate(results)]
    return [*state, *(move_axis(each, 0, setting("scan_output_axes", at)) for at, each in enumerate(results))]
