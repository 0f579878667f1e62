"""The output shapes of single ops, as LiteRT's kernels compute them. The op table says which op uses which."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from service.ir import dims
from service.ir.dims import Dim, Dynamic, Shape, shape_text
from service.ir.kinds import Kind
from service.ir.types import Array, DType, Padding

if TYPE_CHECKING:
    from service.ir.graph import Op, Value

Index = tuple[slice | int | None, ...]


class ShapeError(Exception):
    """The op cannot run on operands of these shapes."""


class Unknown(Exception):
    """The answer depends on values that exist only at run time."""


def sizes(value: Value) -> list[Dim]:
    contents = value.contents
    if contents is None:
        raise Unknown
    if contents.dtype.kind not in "iuO":
        raise ShapeError(f"a {value.dtype.label} operand stands where integers are needed")
    return list(contents.ravel().tolist())


def numbers(value: Value) -> tuple[int, ...]:
    found = dims.static(sizes(value))
    if found is None:
        raise Unknown
    return found


def pairs(value: Value, count: int) -> list[tuple[int, int]]:
    flat = numbers(value)
    _need(len(flat) == 2 * count, f"it has {len(flat)} paddings for {count} dimensions")
    return list(zip(flat[::2], flat[1::2], strict=True))


def _need(condition: bool, complaint: str) -> None:
    if not condition:
        raise ShapeError(complaint)


def _of_rank(value: Value, rank: int) -> Shape:
    _need(value.rank == rank, f"an operand of shape {shape_text(value.shape)} should have rank {rank}")
    return value.shape


def from_front(axis: int, rank: int) -> int:
    _need(-rank <= axis < rank, f"axis {axis} is outside [{-rank}, {rank})")
    return axis % rank


def axes(op: Op) -> tuple[int, ...]:
    where = op.spec.axis
    given = numbers(op.inputs[where]) if isinstance(where, int) else (op.options[where],)
    rank = op.input.rank + op.spec.adds_axis
    return tuple(sorted({from_front(axis, rank) for axis in given}))


def _broadcast_dim(a: Dim, b: Dim) -> Dim | None:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, Dynamic) and isinstance(b, Dynamic):
        return dims.broadcast(a, b)
    return a if isinstance(b, Dynamic) else b if isinstance(a, Dynamic) else None


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast(*given: Shape) -> Shape:
    result = given[0]
    for shape in given[1:]:
        if shape != result:
            rank = max(len(result), len(shape))
            merged = [_broadcast_dim(a, b) for a, b in zip(padded(result, rank), padded(shape, rank), strict=True)]
            _need(None not in merged, f"shapes {shape_text(result)} and {shape_text(shape)} do not broadcast")
            result = tuple(dim for dim in merged if dim is not None)
    return result


def _agreed(given: Sequence[Shape]) -> Shape:
    for shape in given[1:]:
        if not dims.may_be_equal(shape, given[0]):
            raise ShapeError(f"shapes {shape_text(given[0])} and {shape_text(shape)} should be equal")
    columns = zip(*given, strict=True)
    return tuple(next((dim for dim in column if isinstance(dim, int)), column[0]) for column in columns)


def spliced(shape: Shape, axis: int, *replacement: Dim) -> Shape:
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


def same(op: Op) -> Shape:
    return op.input.shape


def same_with_axis(op: Op) -> Shape:
    axes(op)
    return op.input.shape


def elementwise(op: Op) -> Shape:
    return broadcast(*(value.shape for value in op.inputs))


def given_by_first(op: Op) -> Shape:
    return tuple(sizes(op.inputs[0]))


def reshape(op: Op) -> Shape:
    operand = op.optional(1)
    if operand is not None and operand.rank == 1 and operand.dtype is DType.INT32:
        target = sizes(operand)
    else:
        target = list(op.options["new_shape"] or ())
        target = [] if target == [0] else target
    total = dims.product(op.input.shape)
    _need(target.count(-1) <= 1, "the new shape has more than one -1")
    if -1 in target:
        rest = dims.product(dim for dim in target if dim != -1)
        target[target.index(-1)] = total // rest if rest else 0
    fits = dims.may_be_equal((total,), (dims.product(target),))
    _need(fits, f"{shape_text(op.input.shape)} cannot be reshaped to {shape_text(tuple(target))}")
    return tuple(target)


def squeeze(op: Op) -> Shape:
    shape = op.input.shape
    if listed := op.options["squeeze_dims"]:
        dropped = {from_front(axis, len(shape)) for axis in listed}
        _need(all(dims.may_be_equal((shape[axis],), (1,)) for axis in dropped), "a squeezed dimension is not 1")
    elif op.input.is_static:
        dropped = {axis for axis, dim in enumerate(shape) if dim == 1}
    else:
        raise Unknown
    return tuple(dim for axis, dim in enumerate(shape) if axis not in dropped)


def expand_dims(op: Op) -> Shape:
    return (*op.input.shape[: op.axis], 1, *op.input.shape[op.axis :])


def permutation(op: Op) -> tuple[int, ...]:
    order = tuple(from_front(axis, op.input.rank) for axis in numbers(op.inputs[1]))
    _need(sorted(order) == list(range(op.input.rank)), f"{list(order)} is no permutation of {op.input.rank} axes")
    return order


def transpose(op: Op) -> Shape:
    return tuple(op.input.shape[axis] for axis in permutation(op))


def concatenation(op: Op) -> Shape:
    axis = op.axis
    rest = _agreed([spliced(_of_rank(value, op.input.rank), axis, 1) for value in op.inputs])
    return spliced(rest, axis, sum(value.shape[axis] for value in op.inputs))


def pack(op: Op) -> Shape:
    _need(op.options["values_count"] == len(op.inputs), "values_count is not the number of operands")
    shape = _agreed([value.shape for value in op.inputs])
    return (*shape[: op.axis], len(op.inputs), *shape[op.axis :])


def unpack(op: Op) -> list[Shape]:
    count = op.input.shape[op.axis]
    _need(dims.may_be_equal((count,), (len(op.outputs),)), f"{count} slices go into {len(op.outputs)} outputs")
    return [spliced(op.input.shape, op.axis)] * len(op.outputs)


def split(op: Op) -> list[Shape]:
    whole, count = op.input.shape[op.axis], len(op.outputs)
    _need(isinstance(whole, Dynamic) or whole % count == 0, f"{whole} does not split into {count} equal parts")
    return [spliced(op.input.shape, op.axis, whole // count)] * count


def split_v(op: Op) -> list[Shape]:
    axis, parts = op.axis, sizes(op.inputs[1])
    whole = op.input.shape[axis]
    if -1 in parts:
        parts[parts.index(-1)] = whole - (sum(parts) + 1)
    _need(dims.may_be_equal((sum(parts),), (whole,)), "the parts do not add up to the whole")
    return [spliced(op.input.shape, axis, part) for part in parts]


def index(op: Op) -> Index:
    """A SLICE or STRIDED_SLICE as a numpy index, with an entry for every axis of the operand."""
    return _slice_index(op) if op.kind is Kind.SLICE else _strided_index(op)


def _slice_index(op: Op) -> Index:
    begins, counts = numbers(op.inputs[1]), numbers(op.inputs[2])
    _need(len(begins) == len(counts) == op.input.rank, "begin and size need an entry for each dimension")
    for begin, count, dim in zip(begins, counts, op.input.shape, strict=True):
        inside = begin >= 0 and count >= -1 and (isinstance(dim, Dynamic) or begin + max(count, 0) <= dim)
        _need(inside, f"begin {begin} and size {count} are out of range")
    return tuple(slice(b, None if count == -1 else b + count, 1) for b, count in zip(begins, counts, strict=True))


def _strided_index(op: Op) -> Index:
    begins, ends, steps = (numbers(value) for value in op.inputs[1:4])
    _need(len(begins) == len(ends) == len(steps) and 0 not in steps, "begin, end and strides do not fit together")
    if op.options["offset"]:
        raise Unknown

    def flagged(mask: str) -> list[bool]:
        return [bool(op.options[f"{mask}_mask"] >> bit & 1) for bit in range(len(begins))]

    open_begin, open_end, ellipsis, new, shrink = map(flagged, ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
    unnamed = op.input.rank - sum(not (a or b) for a, b in zip(ellipsis, new, strict=True))
    _need(unnamed >= 0 and sum(ellipsis) <= 1, "it indexes more dimensions than the operand has")
    entries: list[slice | int | None] = []
    for at, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if ellipsis[at]:
            entries += [slice(None, None, 1)] * unnamed
        elif new[at]:
            entries.append(None)
        elif shrink[at]:
            if step < 0:
                raise Unknown
            entries.append(0 if open_begin[at] else begin)
        else:
            entries.append(slice(None if open_begin[at] else begin, None if open_end[at] else end, step))
    return (*entries, *[slice(None, None, 1)] * (0 if any(ellipsis) else unnamed))


def _sliced_dim(dim: Dim, part: slice) -> Dim:
    start, step = int(part.start or 0), int(part.step)
    if part.stop is None and 0 <= start < step:
        return (dim + (step - 1 - start)) // step

    def length(size: int) -> int:
        return len(range(*part.indices(max(size, 0))))

    may_shrink = step < 0 or (start < 0 and part.stop is not None and part.stop >= 0)
    if isinstance(dim, int) or may_shrink:
        return dims.derived(str(part), length, dim)
    return dims.rising(str(part), length, dim)


def sliced(op: Op) -> Shape:
    if op.kind is Kind.SLICE and dims.static(counts := sizes(op.inputs[2])) is None and -1 not in counts:
        return tuple(counts)
    remaining, result = iter(op.input.shape), []
    for entry in index(op):
        dim = 1 if entry is None else next(remaining)
        if isinstance(entry, int):
            _need(isinstance(dim, Dynamic) or -dim <= entry < dim, f"index {entry} is out of range for size {dim}")
        elif entry is not None and entry.stop is not None and op.kind is Kind.SLICE:
            result.append(entry.stop - entry.start)
        else:
            result.append(1 if entry is None else _sliced_dim(dim, entry))
    return tuple(result)


def _in_range(indices: Value, limits: Shape) -> None:
    data = indices.data
    if data is not None and data.size and limits:
        for column, limit in zip(data.reshape(-1, len(limits)).T, limits, strict=True):
            for extreme in (column.min(), column.max()):
                inside = extreme >= 0 and (isinstance(limit, Dynamic) or extreme < limit)
                _need(inside, f"index {extreme} is out of range for size {shape_text((limit,))[1:-1]}")


def gather(op: Op) -> Shape:
    indices, batch = op.inputs[1], op.options["batch_dims"]
    _in_range(indices, (op.input.shape[op.axis],))
    return spliced(op.input.shape, op.axis, *indices.shape[batch:])


def gather_nd(op: Op) -> Shape:
    _need(op.inputs[1].rank > 0, "the indices are a scalar")
    *outer, depth = op.inputs[1].shape
    if isinstance(depth, Dynamic):
        raise Unknown
    _need(depth <= op.input.rank, "the indices name more dimensions than the operand has")
    _in_range(op.inputs[1], op.input.shape[:depth])
    return (*outer, *op.input.shape[depth:])


def embedding_lookup(op: Op) -> Shape:
    return (*_of_rank(op.inputs[0], 1), *op.inputs[1].shape[1:])


def tile(op: Op) -> Shape:
    repeats = sizes(op.inputs[1])
    _need(len(repeats) == op.input.rank, "multiples needs an entry for each dimension")
    return tuple(dim * count for dim, count in zip(op.input.shape, repeats, strict=True))


def broadcast_to(op: Op) -> Shape:
    target = tuple(sizes(op.inputs[1]))
    _need(dims.may_be_equal(broadcast(op.input.shape, target), target), "the operand is larger than the new shape")
    return target


def pad(op: Op) -> Shape:
    paddings = pairs(op.inputs[1], op.input.rank)
    _need(all(min(pair) >= 0 for pair in paddings), "a padding is negative")
    return tuple(dim + sum(pair) for dim, pair in zip(op.input.shape, paddings, strict=True))


def reduce(op: Op) -> Shape:
    if op.input.rank == 0:
        return ()
    reduced = op.axes
    if op.options["keep_dims"]:
        return tuple(1 if axis in reduced else dim for axis, dim in enumerate(op.input.shape))
    return tuple(dim for axis, dim in enumerate(op.input.shape) if axis not in reduced)


def arg_reduce(op: Op) -> Shape:
    return spliced(op.input.shape, op.axis)


def top_k(op: Op) -> list[Shape]:
    return [(*op.input.shape[:-1], *sizes(op.inputs[1]))] * 2


def one_hot(op: Op) -> Shape:
    shape = op.inputs[0].shape
    axis = from_front(op.options["axis"], len(shape) + 1)
    return (*shape[:axis], *sizes(op.inputs[1]), *shape[axis:])


def shape_of(op: Op) -> Shape:
    return (op.input.rank,)


def scalar(op: Op) -> Shape:
    return ()


def _float_steps(start: Array | None, stop: Array | None, step: Array | None) -> int:
    if start is None or stop is None or step is None:
        raise Unknown
    with np.errstate(all="ignore"):
        count = ((stop - start) / step).item()
    _need(0 <= count < 2**31, "the steps do not lead from the start to the limit")
    return int(np.ceil(count))


def range_of(op: Op) -> Shape:
    if op.input.dtype.is_float:
        return (_float_steps(*(value.data for value in op.inputs)),)
    (start,), (stop,), (step,) = (sizes(value) for value in op.inputs)
    _need(step != 0, "the step is zero")
    if (start, step) == (0, 1):
        return (stop,)
    return (dims.derived("range", lambda *bounds: len(range(*bounds)), start, stop, step),)


def window_extent(op: Op, letter: str, taps: int) -> int:
    """How many input elements one window spans along the axis named `d`, `h` or `w`."""
    return (taps - 1) * int(op.options.get(f"dilation_{letter}_factor", 1)) + 1


def same_padding(op: Op, letter: str, size: int, taps: int) -> tuple[int, int]:
    """What SAME padding adds before and after the axis named `d`, `h` or `w`."""
    stride = int(op.options[f"stride_{letter}"])
    total = max((size - 1) // stride * stride + window_extent(op, letter, taps) - size, 0)
    return total // 2, total - total // 2


def _windowed(op: Op, letter: str, size: Dim, taps: Dim) -> Dim:
    stride = int(op.options[f"stride_{letter}"])
    if isinstance(taps, Dynamic):
        raise Unknown
    _need(stride > 0 and window_extent(op, letter, taps) > 0, "a stride, dilation or window size is not positive")
    lost = 0 if op.options["padding"] == Padding.SAME else window_extent(op, letter, taps) - 1
    return (size + (stride - 1 - lost)) // stride


def convolution(op: Op) -> Shape:
    letters = "dhw" if op.kind is Kind.CONV_3D else "hw"
    batch, *space, channels = _of_rank(op.input, len(letters) + 2)
    kernel = _of_rank(op.inputs[1], len(letters) + 2)
    taps = kernel[:3] if op.kind is Kind.CONV_3D else kernel[1:3]
    if op.kind is Kind.CONV_2D and isinstance(channels, int):
        _need(dims.quotient(channels, kernel[3]) is not None, f"{channels} channels meet a filter for {kernel[3]}")
    produced = kernel[0] if op.kind is Kind.CONV_2D else kernel[-1]
    return (batch, *(_windowed(op, *each) for each in zip(letters, space, taps, strict=True)), produced)


def pool(op: Op) -> Shape:
    batch, height, width, channels = _of_rank(op.input, 4)
    rows, columns = op.options["filter_height"], op.options["filter_width"]
    return batch, _windowed(op, "h", height, rows), _windowed(op, "w", width, columns), channels


def fully_connected(op: Op) -> Shape:
    units, depth = _of_rank(op.inputs[1], 2)
    shape = op.input.shape
    complaint = f"an input of shape {shape_text(shape)} meets weights of depth {shape_text((depth,))}"
    if op.options["keep_num_dims"]:
        _need(dims.may_be_equal(shape[-1:], (depth,)), complaint)
        return (*shape[:-1], units)
    _need(depth != 0 and (not op.input.is_static or dims.quotient(dims.product(shape), depth) is not None), complaint)
    return dims.product(shape) // depth, units


def batch_matmul(op: Op) -> Shape:
    left, right = (value.shape for value in op.inputs)
    _need(min(len(left), len(right)) >= 2, "both operands need rank 2 or more")
    rows, depth = left[:-3:-1] if op.options["adj_x"] else left[-2:]
    other_depth, columns = right[:-3:-1] if op.options["adj_y"] else right[-2:]
    _need(dims.may_be_equal((depth,), (other_depth,)), f"{shape_text(left)} and {shape_text(right)} do not multiply")
    return (*broadcast(left[:-2], right[:-2]), rows, columns)


def resize(op: Op) -> Shape:
    batch, _, _, channels = _of_rank(op.input, 4)
    return (batch, *sizes(op.inputs[1]), channels)


def _block_size(op: Op) -> int:
    _need(op.options["block_size"] > 0, "the block size is not positive")
    return int(op.options["block_size"])


def depth_to_space(op: Op) -> Shape:
    (batch, height, width, channels), block = _of_rank(op.input, 4), _block_size(op)
    return batch, height * block, width * block, channels // block**2


def space_to_depth(op: Op) -> Shape:
    (batch, height, width, channels), block = _of_rank(op.input, 4), _block_size(op)
    return batch, height // block, width // block, channels * block**2


def _blocks(op: Op) -> tuple[tuple[int, ...], list[tuple[Dim, int, int]], Shape]:
    block = numbers(op.inputs[1])
    _need(0 < len(block) < op.input.rank and min(block) > 0, "the block shape does not fit the operand")
    space = zip(op.input.shape[1:], block, map(sum, pairs(op.inputs[2], len(block))), strict=False)
    return block, list(space), op.input.shape[len(block) + 1 :]


def space_to_batch(op: Op) -> Shape:
    block, space, rest = _blocks(op)
    return (op.input.shape[0] * dims.product(block), *((dim + edge) // step for dim, step, edge in space), *rest)


def batch_to_space(op: Op) -> Shape:
    block, space, rest = _blocks(op)
    return (op.input.shape[0] // dims.product(block), *(dim * step - edge for dim, step, edge in space), *rest)
