"""Which parts of its operands an op needs, to compute some of the indices along one axis of its result."""

from collections.abc import Sequence

from service.analysis import axes, linear_layers
from service.analysis.matching import is_float
from service.analysis.selections import Place, Selection
from service.analysis.windows import is_kept_whole, window_of
from service.ir import dims, shapes
from service.ir.builder import Builder
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

Places = dict[int, Place]
"""For each operand, by its index, where the selected axis lies. The operands that are not listed are needed whole."""


def operand_places(op: Op, selection: Selection, place: Place) -> Places | None:
    """What the op needs to compute the selection at `place` in its results, or None if it mixes along that axis."""
    if (
        not (op.plain or _only_weights_are_exotic(op, place))
        or op.graphs
        or op.output.is_weight
        or 0 in op.output.shape
    ):
        return None
    try:
        return _places(op, selection, place) or None
    except shapes.Unknown:
        return None


def _only_weights_are_exotic(op: Op, place: Place) -> bool:
    """Blockwise or sparse weights treat each row alike, as others do, so the rows may be selected."""
    if op.kind is not Kind.FULLY_CONNECTED or op.defect or op.ordered or place.axis == op.output.rank - 1:
        return False
    return op.inputs[1].exotic and all(value.ranked and not value.exotic for value in (op.input, op.output))


def narrowed(build: Builder, op: Op, place: Place, places: Places, operands: Sequence[Value]) -> Sequence[Value]:
    """The op's results for the selection alone, from operands that hold only their selected parts."""
    index, source = next(iter(places.items()))
    size = operands[index].shape[source.axis] // (source.outer * source.inner) * place.outer * place.inner
    shape = shapes.spliced(op.output.shape, place.axis, size)
    if op.has(Trait.RESHAPES):
        return [build.reshape(operands[0], shape)]
    if op.has(Trait.SLICES) and (window := window_of(op.output)):
        return [build.slice(operands[0], window.ranges)]
    if op.kind is Kind.TRANSPOSE_CONV:
        operands = [build.ints(dims.example(shape)), *operands[1:]]
    return build.copy_op(op, operands).outputs


def _places(op: Op, selection: Selection, place: Place) -> Places | None:
    kind, axis = op.kind, place.axis
    if op.has(Trait.RESHAPES):
        return _reshaped(op, selection, place)
    if op.has(Trait.LINEAR):
        return _of_channels(op, selection, place) if axis == op.output.rank - 1 else _of_rows(op, selection, place)
    if not _can_be_narrowed(op, axis) or (sources := axes.sources(op, axis)) is None:
        return None
    is_of_elements = kind is Kind.BATCH_MATMUL or axes.is_elementwise(op)
    if not (is_of_elements or all(op.inputs[index] in op.data_inputs for index in sources)):
        return None
    if any(op.inputs[index].shape[source] != op.output.shape[axis] for index, source in sources.items()):
        return None
    return {index: place.at(source) for index, source in sources.items()}


def _can_be_narrowed(op: Op, axis: int) -> bool:
    """Whether `narrowed` can make the op again for fewer indices, with the same numbers."""
    if op.has(Trait.SLICES):
        return is_kept_whole(window_of(op.output), op.output) and all(
            isinstance(each, slice) for each in shapes.index(op)
        )
    if op.kind is Kind.BATCH_MATMUL:
        return not (axis == op.output.rank - 1 and _is_hybrid(op))
    return op.kind is not Kind.BROADCAST_TO and not op.options["batch_dims"]


def _reshaped(op: Op, selection: Selection, place: Place) -> Places | None:
    source = selection.place_in(op.input.shape, dims.product(op.output.shape[: place.axis]) * place.outer)
    # A constant shape holds one dynamic size at most, and a slice of a dynamic axis is one.
    sizes = shapes.spliced(op.output.shape, place.axis, place.outer * place.inner)
    dynamic = [isinstance(size, dims.Dynamic) for size in sizes]
    dynamic[place.axis] |= isinstance(selection.indices, slice)
    return None if source is None or (op.has(Trait.RESHAPES) and sum(dynamic) > 1) else {0: source}


def _is_hybrid(op: Op) -> bool:
    """Whether it quantizes its input as it runs, by the range of each row or image."""
    return is_float(op.input) and op.inputs[1].quant is not None


def _of_rows(op: Op, selection: Selection, place: Place) -> Places | None:
    if op.kind is Kind.FULLY_CONNECTED:
        return _reshaped(op, selection, place) if op.input.shape[-1:] == op.inputs[1].shape[1:] else None
    if op.kind not in (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D):
        return None
    if place.axis == 0:
        return {0: place}
    is_pointwise = op.inputs[1].shape[place.axis] == op.options["stride_h" if place.axis == 1 else "stride_w"] == 1
    return {0: place} if is_pointwise and not _is_hybrid(op) else None


def _of_channels(op: Op, selection: Selection, place: Place) -> Places | None:
    weights, bias = op.inputs[1], linear_layers.bias_operand(op)
    count = op.output.shape[-1]
    if op.options["weights_format"] or (bias is not None and bias.shape != (count,)):
        return None
    # Weights that are selected at run time would be packed again on every run.
    if not all(selection.is_taken_ahead(value) for value in (weights, bias) if value is not None):
        return None
    # With one scale left, the kernel for a scale per tensor would take over, and it rounds its input otherwise.
    if _is_hybrid(op) and selection.count * place.outer * place.inner == 1:
        return None
    places = {1: place.at(linear_layers.channel_axis(op))}
    if bias is not None:
        places[op.spec.operands[0]] = place.at(0)
    if op.kind is Kind.DEPTHWISE_CONV_2D:
        return places | {0: place} if op.input.shape[-1] == count and not _is_hybrid(op) else None
    if linear_layers.is_grouped(op):
        return None
    return places if op.kind is not Kind.TRANSPOSE_CONV or op.inputs[0].data is not None else None
