"""Moving elements about, with sizes that may be known only at run time."""

from collections.abc import Sequence

import numpy as np

from service.analysis.bounds import bounds
from service.convert.onnx.emit import (
    INT32,
    INT64,
    LARGEST_INT32,
    Operand,
    add,
    build,
    cast,
    equal,
    maximum,
    op,
    product,
    saturated,
    several,
    sub,
    tensor,
    where,
)
from service.ir import dims, shapes
from service.ir.builder import CannotBuild
from service.ir.dims import Dim, Shape
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Quant

Size = int | Value
"""A number, or an int32 tensor of shape [1]."""


def size(x: Value, axis: int) -> Size:
    dim, axis = x.shape[axis], axis % x.rank
    return dim if isinstance(dim, int) else op(Kind.SLICE, build.shape_of(x), [axis], [1])


def sizes(x: Value) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)]


def fixed(given: Sequence[Size | Dim], what: str) -> list[int]:
    numbers = [each for each in given if isinstance(each, int)]
    if len(numbers) < len(given):
        raise CannotBuild(f"{what} must be fixed, which shape= may do")
    return numbers


def entries(listed: Value, are_limits: bool = False) -> list[Size]:
    """Each element of a short list of integers. Those that are constant stay so, even beside computed ones.

    Sizes fit int32 if the model runs at all. Limits, such as the end of a slice, need not.
    """
    if listed.data is not None:
        return list(np.clip(listed.data, -LARGEST_INT32, LARGEST_INT32).ravel().tolist())
    [count] = fixed([dims.product(listed.shape)], "the length of a list of sizes")
    if parts := _parts(listed, count):
        return [entry for part in parts for entry in entries(part, are_limits)]
    is_narrow = listed.known is not None and not are_limits
    flat = reshape(cast(listed, INT32) if is_narrow else saturated(listed), [count])
    found = [flat] if count == 1 else [op(Kind.SLICE, flat, [at], [1]) for at in range(count)]
    return [each if each.data is None else int(each.data.item()) for each in found]


def _parts(listed: Value, count: int) -> Sequence[Value]:
    """The lists of integers whose elements, in order, are those of `listed`."""
    op = listed.producer
    if op is None or not op.data_inputs or op.input.dtype not in (INT32, INT64):
        return ()
    if op.input.dtype is INT64 and listed.dtype is not INT64:
        return ()
    is_joined = op.kind is Kind.CONCATENATION and listed.rank == 1
    return op.data_inputs if is_joined or op.kind is Kind.CAST or (op.has(Trait.RESHAPES) and count > 1) else ()


def vector(parts: Sequence[Size]) -> Value:
    if all(isinstance(part, int) for part in parts):
        return tensor(fixed(parts, "sizes"))
    return concatenate([tensor([part]) if isinstance(part, int) else part for part in parts], 0)


def scalar(given: Size) -> Value:
    return tensor(given) if isinstance(given, int) else reshape(given, [])


def as_shape(parts: Sequence[Size]) -> Shape:
    def dim(part: Size) -> Dim:
        if isinstance(part, int):
            return part if part >= 0 else dims.unknown()
        return dims.unknown() if part.contents is None else shapes.sizes(part)[0]

    return tuple(map(dim, parts))


def reshape(x: Value, parts: Sequence[Size]) -> Value:
    """One part may be -1."""
    if as_shape(parts) == x.shape:
        return x
    if (unpack := x.made_by(Kind.DEQUANTIZE)) and unpack.input.data is not None:
        return build.copy(unpack, [_reshaped_weights(unpack.input, fixed(parts, "the shape of weights"))])
    if not parts:
        return op(Kind.RESHAPE, x)
    made = op(Kind.RESHAPE, x, vector(parts), shape=as_shape(parts))
    open_sizes = [dim for dim in made.shape if not isinstance(dim, int)]
    if made.buffer is not None or len(open_sizes) > 1 or 0 in made.shape:
        return made
    simple = op(Kind.RESHAPE, x, [dim if isinstance(dim, int) else -1 for dim in made.shape])
    return x if simple.shape == x.shape else simple


def _reshaped_weights(weights: Value, shape: list[int]) -> Value:
    assert weights.data is not None
    data, quant = weights.data.reshape(shape), weights.quant
    if quant and quant.per_axis:
        before = dims.product(weights.shape[: quant.axis])
        fits = (at for at, count in enumerate(data.shape) if count == len(quant.scales))
        axis = next((at for at in fits if dims.product(data.shape[:at]) == before), None)
        if axis is None:
            raise CannotBuild("it would merge the axis that the weights' scales follow")
        quant = Quant(quant.scales, quant.zero_points, axis)
    return build.constant(data, quant=quant)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    rank, own = x.rank + len(axes), iter(sizes(x))
    added = {shapes.from_front(axis, rank) for axis in axes}
    if len(axes) == 1 and sum(not isinstance(dim, int) for dim in x.shape) > 1:
        return op(Kind.EXPAND_DIMS, x, min(added))
    return reshape(x, [1 if axis in added else next(own) for axis in range(rank)])


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    dropped = sorted(shapes.from_front(axis, x.rank) for axis in axes)
    if sum(not isinstance(dim, int) for dim in x.shape) > 1 and dropped:
        return op(Kind.SQUEEZE, x, squeeze_dims=tuple(dropped))
    return reshape(x, [each for axis, each in enumerate(sizes(x)) if axis not in dropped])


def merged(x: Value, *counts: int) -> Value:
    """The axes in groups of these lengths, each made one."""
    own = iter(sizes(x))
    return reshape(x, [product([next(own) for _ in range(count)]) for count in counts])


def transpose(x: Value, order: Sequence[int]) -> Value:
    return build.transpose(x, list(order))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(shapes.from_front(destination, x.rank), order.pop(shapes.from_front(source, x.rank)))
    return transpose(x, order)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    return reshape(x, [size(x, 0), *[1] * (rank - 1 - axis % rank)]) if x.rank else x


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    axis = shapes.from_front(axis, parts[0].rank)
    filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return filled[0] if len(filled) == 1 else op(Kind.CONCATENATION, *filled, axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concatenate([unsqueeze(part, [axis]) for part in parts], axis)


def cut(x: Value, axis: int, start: Size, stop: Size = LARGEST_INT32, step: int = 1) -> Value:
    """As a Python slice of one axis."""
    axis = shapes.from_front(axis, x.rank)
    if isinstance(dim := x.shape[axis], int) and isinstance(start, int) and isinstance(stop, int):
        kept = range(dim)[start:stop:step]
        if x.data is not None:
            return build.constant(np.take(x.data, kept, axis))
        if step > 0 and len(kept) == dim:
            return x
        start, stop = (kept[0], kept[-1] + step) if kept else (0, 0)
        if step == 1 or len(kept) <= 1:
            begin = [start * (at == axis) for at in range(x.rank)]
            counts = [each if isinstance(each, int) else -1 for each in shapes.spliced(x.shape, axis, len(kept))]
            return op(Kind.SLICE, x, begin, counts)
        stop = min(stop, dim) if stop >= 0 else -LARGEST_INT32
    if stop == 0 and step > 0:
        # XNNPACK takes a STRIDED_SLICE's end of 0 for an open one.
        return op(Kind.SLICE, x, [0] * x.rank, [0 if at == axis else -1 for at in range(x.rank)])
    is_open = isinstance(stop, int) and stop == (LARGEST_INT32 if step > 0 else -LARGEST_INT32)
    others = (1 << x.rank) - 1 - (1 << axis)

    def listed(own: Size, other: int) -> Value:
        return vector([own if at == axis else other for at in range(x.rank)])

    masks = {"begin_mask": others, "end_mask": others | is_open << axis}
    limits = listed(start, 0), listed(0 if is_open else stop, 0), listed(step, 1)
    return op(Kind.STRIDED_SLICE, x, *limits, dtype=None, shape=shapes.spliced(x.shape, axis, dims.unknown()), **masks)


def split(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    numbers = [length for length in lengths if isinstance(length, int) and length > 0]
    if len(numbers) == len(lengths) > 1 and x.dtype.is_float and x.buffer is None and not x.is_weight:
        return list(build.split(x, shapes.from_front(axis, x.rank), numbers))
    parts, start = [], 0
    for length in lengths:
        parts.append(cut(x, axis, start, start := add(length, start)))
    return parts


def pad(x: Value, widths: Sequence[tuple[Size, Size]], filler: Operand = 0) -> Value:
    flat = [width for pair in widths for width in pair]
    if all(isinstance(width, int) and width == 0 for width in flat):
        return x
    grown = tuple(dim if pair == (0, 0) else dims.unknown() for dim, pair in zip(x.shape, widths, strict=True))
    paddings, value = reshape(vector(flat), [x.rank, 2]), tensor(filler, x.dtype)
    if value.data is not None and not value.data.any():
        return op(Kind.PAD, x, paddings, shape=grown)
    return several(Kind.PADV2, [x, paddings, reshape(value, [])], [Value(x.dtype, grown)])[0]


def broadcast_size(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return b if a == 1 else a
    if isinstance(b, int):
        return a if b == 1 else b
    return a if as_shape([a]) == as_shape([b]) else where(equal(a, 1), b, a)


def broadcast_to(x: Value, parts: Sequence[Size]) -> Value:
    shape = as_shape(parts)
    if shape == x.shape:
        return x
    if x.is_static and x.size == 1:
        return op(Kind.FILL, vector(parts), reshape(x, []), shape=shape)
    return op(Kind.BROADCAST_TO, x, vector(parts), shape=shape)


def iota(count: Size) -> Value:
    if isinstance(count, int):
        return tensor(np.arange(count))
    return op(Kind.RANGE, 0, scalar(count), 1, shape=as_shape([count]))


def from_the_front(indices: Value, count: Value) -> Value:
    """ONNX counts a negative index from the end, and LiteRT refuses it."""
    narrow = cast(indices, INT32)
    least, largest = bounds(narrow)
    if least >= 0 or 0 in narrow.shape:
        return narrow
    if largest < 0:
        return op(Kind.ADD, narrow, count)
    # FLOOR_MOD refuses a zero even where there are no indices.
    return op(Kind.FLOOR_MOD, narrow, maximum(count, 1))


def backwards(x: Value, axis: int = 0) -> Value:
    if all(isinstance(dim, int) and dim for dim in x.shape[axis + 1 :]):
        return op(Kind.REVERSE_V2, x, [axis])
    # REVERSE_V2 crashes if a later axis is empty.
    return gather(x, sub(sub(size(x, axis), 1), iota(size(x, axis))), axis)


def gather(x: Value, indices: Operand, axis: int) -> Value:
    return op(Kind.GATHER, x, indices, axis=shapes.from_front(axis, x.rank))
