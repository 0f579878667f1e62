"""Slices and splits."""

from bisect import bisect_right
from itertools import accumulate, pairwise

from service.analysis.windows import Window, is_kept_whole, window_of
from service.ir import dims, shapes
from service.ir.builder import new_ops
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_SPLIT_TYPES = (DType.FLOAT32, DType.INT32, DType.INT16, DType.INT8, DType.UINT8)
_LEAST_SHARE_USED = 0.75
_FEWEST_ROWS = 4


@rule(Trait.SLICES)
def slice_of_slice(op: Op, build: RuleBuilder) -> Outcome:
    """A slice of a slice is one slice."""
    outer = window_of(op.output)
    inner = window_of(op.input) if op.input.made_by(Trait.SLICES) else None
    if not is_kept_whole(outer, op.output) or not is_kept_whole(inner, op.input):
        return None
    ranges = dict(inner.ranges)
    for axis, part in outer.ranges.items():
        taken = inner.along(axis)
        ranges[axis] = range(taken[part[0]], taken[part[-1]] + taken.step * part.step, taken.step * part.step)
    # A reader of every element is cheaper on the smaller tensor, if that is there anyway.
    strided = any(part.step != 1 for part in inner.ranges.values()) and all(p.step == 1 for p in outer.ranges.values())
    return None if strided and not op.input.sole_user else build.slice(inner.source, ranges)


@rule(Trait.SLICES, Trait.SPLITS)
def slice_of_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A slice that lies within one operand of a CONCATENATION or PACK is taken from that operand."""
    joined = op.input.made_by(Kind.CONCATENATION, Kind.PACK)
    if joined is None:
        return None
    axis, packs = joined.axis, joined.kind is Kind.PACK
    lengths = dims.static(1 if packs else value.shape[axis] for value in joined.inputs)
    if lengths is None:
        return None
    starts = [0, *accumulate(lengths)]
    results = []
    for value in op.outputs:
        window = window_of(value)
        if window is None:
            return None
        part = window.along(axis)
        turn = bisect_right(starts, part[0]) - 1
        if part.step != 1 or part[-1] >= starts[turn + 1]:
            return None
        ranges = {other - (packs and other > axis): taken for other, taken in window.apart_from(axis).items()}
        ranges |= {} if packs else {axis: range(part.start - starts[turn], part.stop - starts[turn])}
        results.append(build.reshape(build.slice(joined.inputs[turn], ranges), value.shape))
    return results if len(new_ops(results)) <= 1 + bool(op.input.sole_user) else None


@rule(Trait.SLICES)
def sibling_slices(op: Op, build: RuleBuilder) -> Outcome:
    """Slices that cut one tensor into parts along one axis become a SPLIT, SPLIT_V or UNPACK."""
    source, own = op.input, window_of(op.output)
    if own is None or len(own.ranges) != 1 or len(source.users) < 2 or source.dtype not in _SPLIT_TYPES:
        return None
    # LiteRT slices a shape while it plans memory. Behind a split, sizes are known only in the middle of each run.
    if source.known is not None:
        return None
    (axis,) = own.ranges
    drops = op.output.shape == shapes.spliced(source.shape, axis)
    if (tried := (sibling_slices, source, axis, drops, len(source.users))) in build.memo:
        return None
    build.memo[tried] = None
    parts: dict[range, Value] = {}
    for user in source.users:
        window = window_of(user.output) if user.has(Trait.SLICES) and user.input is source else None
        if window is None or list(window.ranges) != [axis] or window.along(axis).step != 1:
            continue
        if user.output.shape == (shapes.spliced(source.shape, axis) if drops else window.shape):
            parts[window.along(axis)] = user.output
    size = len(Window(source, {}).along(axis))
    cuts = range(size + 1) if drops else sorted({0, size, *(end for part in parts for end in (part.start, part.stop))})
    pieces = [range(start, stop) for start, stop in pairwise(cuts)]
    if len(parts) < 2 or not set(parts) <= set(pieces) or sum(map(len, parts)) < _LEAST_SHARE_USED * size:
        return None
    made = build.unpack(source, axis) if drops else build.split(source, axis, [len(piece) for piece in pieces])
    return {parts[piece]: value for piece, value in zip(pieces, made, strict=True) if piece in parts}


def _sole_index(op: Op) -> tuple[int, int] | None:
    """The axis and the index, if the op takes one index, drops that axis, and takes the other axes whole."""
    if op.kind is not Kind.STRIDED_SLICE or not op.plain or any(value.data is None for value in op.inputs[1:]):
        return None
    cuts = [(axis, entry) for axis, entry in enumerate(shapes.index(op)) if entry != slice(None, None, 1)]
    if len(cuts) != 1:
        return None
    ((axis, index),) = cuts
    return (axis, index) if isinstance(index, int) and index >= 0 else None


@rule(Kind.STRIDED_SLICE)
def first_rows(op: Op, build: RuleBuilder) -> Outcome:
    """Slices that each take one of the first rows along a dynamic axis become one slice and an UNPACK."""
    source, own = op.input, _sole_index(op)
    if own is None or own[1] != 0 or isinstance(source.shape[own[0]], int) or source.dtype not in _SPLIT_TYPES:
        return None
    axis = own[0]
    rows = {found[1]: user.output for user in source.users if (found := _sole_index(user)) and found[0] == axis}
    count = max(rows) + 1
    if len(rows) < max(_FEWEST_ROWS, _LEAST_SHARE_USED * count):
        return Refusal("too few of the rows are read") if len(rows) > 1 else None
    head = build.cropped(source, {axis: range(count)})
    made = build.several(Kind.UNPACK, [head], [head] * count, {"num": count, "axis": axis}).outputs
    return {value: made[index] for index, value in rows.items()}


@rule(Trait.SPLITS)
def once_before_split(op: Op, build: RuleBuilder) -> Outcome:
    """An op that every part of a split goes through, such as an unrolled RNN's input product, runs once before it."""
    users = [user for value in op.outputs if (user := value.sole_user) and user.plain and user.inputs[0] is value]
    if len(users) != len(op.outputs) or len(users) < 2:
        return None
    first = users[0]
    for user in users:
        same = (user.kind, user.options, user.inputs[1:]) == (first.kind, first.options, first.inputs[1:])
        if not same or not user.output.same_elements(first.output):
            return None
    changes = {}
    if first.kind is Kind.FULLY_CONNECTED:
        if op.axis == op.input.rank - 1 or first.input.shape[:-1] != first.output.shape[:-1] or first.input.rank < 2:
            return None
        changes = {"keep_num_dims": op.input.rank > 2}
    elif not first.has(Trait.ELEMENTWISE) or len(first.inputs) > 1 or not first.output.same_elements(op.input):
        return None
    whole = build.copy(first, [op.input, *first.inputs[1:]], None, **changes)
    operands = [whole if value is op.input else value for value in op.inputs]
    parts = build.copy_op(op, operands, [whole] * len(users)).outputs
    return {user.output: part for user, part in zip(users, parts, strict=True)}
