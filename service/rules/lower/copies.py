"""Ops that only copy elements, in terms of others that more back ends take."""

import numpy as np

from service.analysis.bounds import bounds
from service.analysis.matching import uniform
from service.analysis.permutations import inverted
from service.analysis.windows import window_of
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Padding
from service.rewrite import Outcome, RuleBuilder, lowering
from service.rules.lower.rank import transposed

MOST_JOINED = 5
_TILED_TYPES = ("float32", "int32", "int64", "int8", "uint8", "bool")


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


@lowering(Kind.BROADCAST_TO, Kind.FILL)
def broadcast_by_tile(op: Op, build: RuleBuilder) -> Outcome:
    """BROADCAST_TO becomes a TILE, which copies whole rows, or a FILL; and FILL becomes a TILE."""
    shape = shapes.padded(op.input.shape, op.output.rank)
    counts = [dims.quotient(new, old) for new, old in zip(op.output.shape, shape, strict=True)]
    if not all(isinstance(count, int) for count in counts) or op.input.dtype.label not in _TILED_TYPES:
        return None
    if op.kind is Kind.BROADCAST_TO and not op.input.rank and op.input.dtype.label in ("float32", "int32"):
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
        or pool.options["padding"] == Padding.SAME
        or any(max(w) >= n for w, n in zip(widths, window, strict=True))
    ):
        return None
    batch, height, width, depth = op.input.shape
    # On an empty axis a window could lie in the padding alone.
    if any(
        dims.may_be_zero(size) and sum(pair) >= n for size, pair, n in zip(op.input.shape, widths, window, strict=True)
    ):
        return None
    if not isinstance(depth, int):
        return None
    # PAD copies a row at a time, so the rows are made long.
    rows = build.reshape(op.input, (batch, height, width * depth))
    padded = build.pad(rows, [widths[0], widths[1], (widths[2][0] * depth, widths[2][1] * depth)])
    return {pool.output: build.copy(pool, [build.reshape(padded, op.output.shape)])}


@lowering(Trait.WINDOWED, Kind.FULLY_CONNECTED)
def pad_apart(op: Op, build: RuleBuilder) -> Outcome:
    """A pad before a pool or convolution works on whole rows, so that no back end takes it for that op's padding."""
    pad = op.input.made_by(Kind.PAD, Kind.PADV2)
    if pad is None or pad.input.rank != 4 or not pad.input.is_static:
        return None
    (batch, height, width, depth), widths = dims.example(pad.input.shape), shapes.pairs(pad.inputs[1], 4)
    if any(widths[3]):
        return None
    rows = build.reshape(pad.input, (1, batch, height, width * depth))
    row_widths = build.ints([(0, 0), widths[0], widths[1], (widths[2][0] * depth, widths[2][1] * depth)])
    padded = build.copy(pad, [rows, row_widths, *pad.inputs[2:]])
    return build.copy(op, [build.reshape(padded, op.input.shape), *op.inputs[1:]])


@lowering(Kind.PAD, Kind.PADV2)
def pad_by_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A pad becomes a CONCATENATION with constants, for each axis."""
    value, given = op.input, op.optional(2)
    filler = (value.quant.zero_points[0] if value.quant else 0) if given is None else given.data
    if filler is None or not value.is_static:
        return None
    for axis, widths in enumerate(shapes.pairs(op.inputs[1], value.rank)):
        before, after = (
            [
                build.constant(
                    np.full(dims.example(shapes.spliced(value.shape, axis, n)), filler), value.dtype, value.quant
                )
            ]
            if n
            else []
            for n in widths
        )
        value = build.concatenate([*before, value, *after], axis)
    return value


@lowering(Kind.SPACE_TO_BATCH_ND, Kind.BATCH_TO_SPACE_ND)
def blocks_by_transpose(op: Op, build: RuleBuilder) -> Outcome:
    """SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND become a transpose between reshapes, and a pad or a slice."""
    block = shapes.numbers(op.inputs[1])
    count, margins = len(block), shapes.pairs(op.inputs[2], len(block))
    if not op.input.is_static:
        return None
    to_batch = op.kind is Kind.SPACE_TO_BATCH_ND
    spatial, batched = (op.input, op.output) if to_batch else (op.output, op.input)
    tiles, rest = batched.shape[1 : count + 1], spatial.shape[count + 1 :]
    interleaved = (
        spatial.shape[0],
        *(size for pair in zip(tiles, block, strict=True) for size in pair),
        dims.product(rest),
    )
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1)
    if to_batch:
        padded = build.pad(op.input, [(0, 0), *margins, *[(0, 0)] * len(rest)])
        return transposed(build, padded, interleaved, order, op.output.shape)
    uncropped = (spatial.shape[0], *(n * step for n, step in zip(tiles, block, strict=True)), *rest)
    whole = transposed(build, op.input, tuple(interleaved[axis] for axis in order), inverted(order), uncropped)
    sizes = dims.example(spatial.shape)
    return build.slice(whole, {axis: range(start, start + sizes[axis]) for axis, (start, _) in enumerate(margins, 1)})


@lowering(Kind.DYNAMIC_UPDATE_SLICE)
def update_by_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A DYNAMIC_UPDATE_SLICE at a constant place joins the update with the slices around it."""
    held, result, start = op.inputs
    shape, sizes = dims.static(held.shape), dims.static(result.shape)
    if shape is None or sizes is None:
        return None
    places = [min(max(at, 0), whole - n) for at, whole, n in zip(shapes.numbers(start), shape, sizes, strict=True)]
    spans = {axis: range(at, at + n) for axis, (at, n) in enumerate(zip(places, sizes, strict=True))}
    while spans:
        axis, span = spans.popitem()
        before, after = (
            [build.slice(held, spans | {axis: part})] if part else []
            for part in (range(span.start), range(span.stop, shape[axis]))
        )
        result = build.concatenate([*before, result, *after], axis)
    return result
