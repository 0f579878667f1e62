"""Which axes an op leaves to themselves: each index along them is computed from the same index of the operands."""

from service.ir import dims, shapes
from service.ir.dims import Dim
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait

Sources = dict[int, int]
"""For each operand that has such an axis, by the operand's index, which of its axes that is."""

ALONG_LAST_AXIS = (Kind.SOFTMAX, Kind.LOG_SOFTMAX, Kind.L2_NORMALIZATION, Kind.LOCAL_RESPONSE_NORMALIZATION)
RESIZES = (Kind.RESIZE_BILINEAR, Kind.RESIZE_NEAREST_NEIGHBOR)
POOLS = (Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D, Kind.L2_POOL_2D)
CONVOLUTIONS = (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.CONV_3D)
_ALONG_GIVEN_AXES = (Kind.CONCATENATION, Kind.SPLIT, Kind.SPLIT_V, Kind.CUMSUM, Kind.REVERSE_V2)
_BY_IMAGE = (Kind.TRANSPOSE_CONV, Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH)


def is_elementwise(op: Op) -> bool:
    is_select = op.kind is Kind.SELECT and op.inputs[0].rank in (0, op.output.rank)
    return op.has(Trait.ELEMENTWISE) or op.kind in (Kind.ADD_N, Kind.ATAN2, Kind.RIGHT_SHIFT) or is_select


def sources(op: Op, axis: int) -> Sources | None:
    """Where this axis of the results comes from. None if the op mixes along it, or regroups axes as a reshape does.

    It is empty where every operand is broadcast along it. Raises `shapes.Unknown` if that is decided at run time.
    """
    kind, rank = op.kind, op.output.rank
    if is_elementwise(op):
        return _broadcast(op, axis, range(len(op.inputs)))
    if kind is Kind.BROADCAST_TO:
        return _broadcast(op, axis, range(1))
    if kind is Kind.BATCH_MATMUL:
        if (side := axis - (rank - 2)) < 0:
            return _broadcast(op, axis, range(2))
        return {side: op.inputs[side].rank - 1 - (summed_axes(op)[side] == op.inputs[side].rank - 1)}
    if (indices := _of_indices(op, axis)) is not None:
        return indices
    source = _source_axis(op, axis)
    return None if source is None else dict.fromkeys(range(len(op.inputs))[op.spec.data], source)


def summed_axes(product: Op) -> Sources:
    """The axis of each operand that a BATCH_MATMUL sums over."""
    left, right = product.inputs
    return {0: left.rank - 1 - bool(product.options["adj_x"]), 1: right.rank - 2 + bool(product.options["adj_y"])}


def window_of_axis(op: Op, axis: int) -> tuple[str, int]:
    """The letter by which a convolution's or a pool's options name this axis, and the taps of its window there."""
    letter = "dhw"[axis - op.output.rank + 1]
    if op.kind in POOLS:
        return letter, int(op.options["filter_height" if letter == "h" else "filter_width"])
    return letter, dims.example(op.inputs[1].shape)[axis - (op.kind is Kind.CONV_3D)]


def sliced_axes(op: Op) -> list[tuple[slice | int, int | None]]:
    """For each axis of a slice's operand: what it takes there, and the result's axis, unless that is dropped."""
    found: list[tuple[slice | int, int | None]] = []
    result = 0
    for entry in shapes.index(op):
        if entry is not None:
            found.append((entry, None if isinstance(entry, int) else result))
        result += not isinstance(entry, int)
    return found


def takes_all(entry: slice | int, size: Dim) -> bool:
    if isinstance(entry, int):
        return False
    return (
        range(size)[entry] == range(size)
        if isinstance(size, int)
        else entry in (slice(0, None, 1), slice(None, None, 1))
    )


def _broadcast(op: Op, axis: int, operands: range) -> Sources:
    places = {index: axis - (op.output.rank - op.inputs[index].rank) for index in operands}
    return {index: at for index, at in places.items() if at >= 0 and op.inputs[index].shape[at] != 1}


def _of_indices(op: Op, axis: int) -> Sources | None:
    """An op that looks things up gives one for each index."""
    kind = op.kind
    if kind is Kind.EMBEDDING_LOOKUP and axis == 0:
        return {0: 0}
    if kind is Kind.GATHER_ND and axis < op.inputs[1].rank - 1:
        return {1: axis}
    if kind is Kind.ONE_HOT and axis != (own := op.options["axis"] % op.output.rank):
        return {0: axis - (axis > own)}
    if kind is not Kind.GATHER:
        return None
    batch = op.options["batch_dims"] + op.inputs[1].rank * (op.options["batch_dims"] < 0)
    if axis < batch:
        return {0: axis, 1: axis}
    return {1: axis - op.axis + batch} if 0 <= axis - op.axis < op.inputs[1].rank - batch else None


def _source_axis(op: Op, axis: int) -> int | None:
    kind, rank = op.kind, op.input.rank
    if kind is Kind.TRANSPOSE:
        return shapes.permutation(op)[axis]
    if op.has(Trait.REDUCES) or kind in (Kind.ARG_MAX, Kind.ARG_MIN, Kind.UNPACK):
        if op.output.rank < rank:
            return [each for each in range(rank) if each not in op.axes][axis]
        return None if axis in op.axes else axis
    if kind is Kind.PACK:
        return None if axis == op.axis else axis - (axis > op.axis)
    if kind is Kind.GATHER:
        return axis if axis < op.axis else axis - (op.output.rank - rank)
    if kind is Kind.GATHER_ND:
        return axis - (op.output.rank - rank)
    if op.has(Trait.SLICES):
        parts = enumerate(zip(sliced_axes(op), op.input.shape, strict=True))
        return next((at for at, ((entry, result), size) in parts if result == axis and takes_all(entry, size)), None)
    return axis if _is_untouched(op, axis) else None


def _is_untouched(op: Op, axis: int) -> bool:
    kind, last = op.kind, op.output.rank - 1
    if kind in _ALONG_GIVEN_AXES:
        return axis not in op.axes
    if kind in (*ALONG_LAST_AXIS, Kind.TOPK_V2):
        return axis < last
    if kind is Kind.FULLY_CONNECTED:
        return axis < last and op.input.shape[:-1] == op.output.shape[:-1]
    if kind in (*POOLS, *CONVOLUTIONS) and 0 < axis < last:
        letter, taps = window_of_axis(op, axis)
        return taps == int(op.options[f"stride_{letter}"]) == 1
    if kind in (*POOLS, *RESIZES):
        return axis in (0, last)
    if kind in (*CONVOLUTIONS, *_BY_IMAGE):
        return axis == 0
    if op.has(Trait.PADS):
        return not any(shapes.pairs(op.inputs[1], op.input.rank)[axis])
    return kind is Kind.TILE and shapes.numbers(op.inputs[1])[axis] == 1
