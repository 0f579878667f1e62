"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

from service.convert.onnx import control, selections, shaping
from service.convert.onnx.emit import BOOL, INT64, add, less, maximum, op, several, tensor
from service.convert.onnx.node import Node, translates
from service.convert.onnx.shaping import backwards, cut, move_axis, reshape, squeeze, unsqueeze
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""From the state and one item of each sequence, it makes the next state and one item of each result."""


@translates("If")
def branch(node: Node) -> Sequence[Value]:
    return control.branch(node.x, node["then_branch"], node["else_branch"])


def _empty_rows(item: Value, count: shaping.Size, outside: Sequence[Value]) -> Value:
    """Zeros for so many items. A dynamic size must be that of a tensor from outside the loop."""
    known = {dim: (value, axis) for value in outside for axis, dim in enumerate(value.shape)}
    if any(not isinstance(dim, int) and dim not in known for dim in item.shape):
        raise CannotBuild("the size of what it collects depends on the turn")
    parts = [dim if isinstance(dim, int) else shaping.size(*known[dim]) for dim in item.shape]
    return shaping.broadcast_to(tensor(0, item.dtype), [count, *parts])


@translates("Loop")
def loop(node: Node) -> list[Value]:
    """What each turn gives is joined to the rows so far, which begin with a spare one."""
    limit, initial = node.optional(0), list(filter(None, node.inputs[2:]))
    start, count = [tensor(0, INT64), reshape(node.optional(1) or tensor(True, BOOL), []), *initial], len(initial)
    items = node["body"]([Value(value.dtype, value.shape) for value in start])[1 + count :]

    def goes_on(carried: list[Value]) -> list[Value]:
        in_time = limit and less(carried[0], reshape(limit, []))
        return [op(Kind.LOGICAL_AND, in_time, carried[1]) if in_time and node.optional(1) else in_time or carried[1]]

    def body(carried: list[Value]) -> list[Value]:
        going, *results = node["body"](carried[: 2 + count])
        pairs = zip(carried[2 + count :], results[count:], strict=True)
        rows = [shaping.concatenate([so_far, unsqueeze(item, [0])], 0) for so_far, item in pairs]
        return [add(carried[0], 1), reshape(going, []), *results[:count], *rows]

    results = control.loop(goes_on, body, [*start, *(_empty_rows(item, 1, initial) for item in items)])[2:]
    return [*results[:count], *(cut(rows, 0, 1) for rows in results[count:])]


def scanned(node: Node, step: Step, state: list[Value], sequences: list[Value]) -> tuple[list[Value], list[Value]]:
    """The last state and the results, along the first axis."""
    length = shaping.size(sequences[0], 0)
    if isinstance(length, int) and 0 < length <= node.most_unrolled:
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
