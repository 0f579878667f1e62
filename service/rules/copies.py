"""Ops that only copy elements, in terms of others that more back ends take."""

import numpy as np

from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, lowering
from service.rules._bounds import bounds
from service.rules._match import uniform
from service.rules._window import window_of

MOST_JOINED = 5


def _joined(build: RuleBuilder, values: list[Value], axis: int) -> Value:
    while len(values) > MOST_JOINED:
        values = [build.concatenate(values[at : at + MOST_JOINED], axis) for at in range(0, len(values), MOST_JOINED)]
    return build.concatenate(values, axis)


@lowering(Kind.PACK)
def pack_by_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """PACK becomes a CONCATENATION and reshapes."""
    shape, axis = op.input.shape, op.axis
    if axis < len(shape):
        return build.reshape(build.concatenate(op.inputs, axis), op.output.shape)
    return build.concatenate([build.reshape(value, (*shape, 1)) for value in op.inputs], axis)


@lowering(Kind.CONCATENATION)
def concatenation_in_steps(op: Op, build: RuleBuilder) -> Outcome:
    """A CONCATENATION of many tensors joins five at a time."""
    return _joined(build, list(op.inputs), op.axis) if len(op.inputs) > MOST_JOINED else None


@lowering(Kind.UNPACK)
def unpack_by_split(op: Op, build: RuleBuilder) -> Outcome:
    """UNPACK becomes a SPLIT and reshapes."""
    shape, axis, count = op.input.shape, op.axis, len(op.outputs)
    if axis + 1 < len(shape) and isinstance(next_size := shape[axis + 1], int):
        merged = build.reshape(op.input, (*shape[:axis], count * next_size, *shape[axis + 2 :]))
        return build.split(merged, axis, [next_size] * count)
    return [build.reshape(part, op.output.shape) for part in build.split(op.input, axis, [1] * count)]


@lowering(Trait.SPLITS, Kind.STRIDED_SLICE)
def plain_slices(op: Op, build: RuleBuilder) -> Outcome:
    """A split, or a STRIDED_SLICE that drops or adds axes, becomes SLICE ops and reshapes."""
    windows = {value: window_of(value) for value in op.outputs if value.users or value.is_output}
    results = {}
    for value, window in windows.items():
        strided = window is not None and any(part.step != 1 for part in window.ranges.values())
        if window is None or (strided and window.shape == value.shape):
            return None
        results[value] = build.reshape(build.slice(op.input, window.ranges), value.shape)
    return results


@lowering(Kind.BROADCAST_TO, Kind.TILE)
def repeat_by_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A TILE or BROADCAST_TO that makes few copies becomes a CONCATENATION of a tensor with itself."""
    shape = shapes.padded(op.input.shape, op.output.rank)
    counts = [dims.quotient(new, old) for new, old in zip(op.output.shape, shape, strict=True)]
    if op.input.is_weight or not all(isinstance(count, int) and 0 < count <= MOST_JOINED for count in counts):
        return None
    value = build.reshape(op.input, shape)
    for axis, count in reversed(list(enumerate(counts))):
        assert isinstance(count, int)
        value = build.concatenate([value] * count, axis)
    return value


@lowering(Kind.BROADCAST_TO)
def broadcast_by_tile(op: Op, build: RuleBuilder) -> Outcome:
    """BROADCAST_TO becomes a TILE, which copies whole rows, or a FILL."""
    shape = shapes.padded(op.input.shape, op.output.rank)
    counts = [dims.quotient(new, old) for new, old in zip(op.output.shape, shape, strict=True)]
    if not all(isinstance(count, int) for count in counts) or op.input.dtype.label not in ("float32", "int32", "int8"):
        return None
    if not op.input.rank and op.input.quant is None:
        return build.op(Kind.FILL, op.inputs[1], op.input)
    return build.op(Kind.TILE, build.reshape(op.input, shape), build.ints(np.array(counts)))


@lowering(Kind.PADV2)
def pad_with_zeros(op: Op, build: RuleBuilder) -> Outcome:
    """PADV2 becomes PAD if it fills with zero, or with less before a maximum of elements that are not negative."""
    filler = 0 if op.optional(2) is None else uniform(op.inputs[2])
    widths = shapes.pairs(op.inputs[1], op.input.rank)
    if filler == 0:
        return build.pad(op.input, widths)
    pool = op.output.sole_user
    if filler is None or filler > 0 or pool is None or pool.kind is not Kind.MAX_POOL_2D or not pool.plain:
        return None
    window = (1, pool.options["filter_height"], pool.options["filter_width"], 1)
    # Every window must hold an element of the tensor itself.
    if (
        bounds(op.input)[0] < 0
        or pool.options["padding"] == 0
        or any(max(w) >= n for w, n in zip(widths, window, strict=True))
    ):
        return None
    batch, height, width, depth = op.input.shape
    if not isinstance(depth, int):
        return None
    # PAD copies a row at a time, so the rows are made long.
    rows = build.reshape(op.input, (batch, height, width * depth))
    padded = build.pad(rows, [widths[0], widths[1], (widths[2][0] * depth, widths[2][1] * depth)])
    return {pool.output: build.copy(pool, [build.reshape(padded, op.output.shape)])}
