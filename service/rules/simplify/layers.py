"""Layers that do the work of several ops with fewer multiply-adds."""

import math

import numpy as np

from service.analysis import linear_layers, rounding
from service.analysis.affine import finite
from service.analysis.bounds import bounds, within
from service.analysis.matching import before_reshapes, is_float, uniform
from service.analysis.selections import Place, Selection
from service.ir import cost, dims
from service.ir.builder import CannotBuild
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.types import CLAMPS, Array, DType, Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_LAYERS = (Kind.FULLY_CONNECTED, Kind.CONV_2D)
# Starting three ops takes longer than this many multiply-adds.
_SMALL_PRODUCT = 1024


def _float_weights(layer: Op) -> Array:
    weights = layer.inputs[1]
    if weights.data is None or not is_float(weights) or layer.options["weights_format"]:
        raise CannotBuild("the weights are not stored as float32, so new ones would be larger or rounded again")
    return finite(weights.data)


def _reads_all_channels(layer: Op) -> bool:
    return is_float(layer.input) and layer.input.shape[-1:] == layer.inputs[1].shape[-1:]


def _is_pointwise(layer: Op) -> bool:
    """Whether each position of its result depends on the same position of its input alone."""
    return layer.kind is Kind.FULLY_CONNECTED or (
        layer.inputs[1].shape[1:3] == (1, 1) and layer.options["stride_h"] == layer.options["stride_w"] == 1
    )


def _takes_exact_differences(weights: Array) -> bool:
    """Whether some channel only adds and subtracts inputs, which loses nothing on readings that are close together."""
    rows = weights.reshape(len(weights), -1)
    is_exact = np.isin(np.abs(np.frexp(rows)[0]), (0, 0.5)).all(1)
    return bool(np.any(is_exact & (np.count_nonzero(rows, axis=1) > 1)))


@rule(*_LAYERS)
def layers_in_a_row(second: Op, build: RuleBuilder) -> Outcome:
    """Two linear layers with nothing between them become one, where that takes fewer multiply-adds."""
    first = second.input.made_only_for_its_user_by(*_LAYERS)
    if first is None or first.activation or not (_reads_all_channels(first) and _reads_all_channels(second)):
        return None
    if not (_is_pointwise(first) or _is_pointwise(second)) or second.input in second.inputs[1:]:
        return None
    kept = first if _is_pointwise(second) else second
    if kept is second and first.input.shape[:-1] != second.input.shape[:-1]:
        return None
    window = dims.example(kept.inputs[1].shape)[1:-1]
    work = second.output.size * math.prod(window) * dims.example(first.input.shape)[-1]
    if work >= cost.multiply_adds(first) + cost.multiply_adds(second):
        return Refusal("one layer would take more multiply-adds than the two do")
    early, late, shift = _float_weights(first), _float_weights(second), linear_layers.real_bias(first)
    if kept is second and shift.any() and second.options["padding"] == Padding.SAME:
        return Refusal("the second layer pads with zeros, which the first one's bias does not reach")
    if _takes_exact_differences(early):
        return Refusal("the first layer takes exact sums or differences, which merged weights would round")
    taps = late.reshape(len(late), -1, len(early)).astype(np.float64)
    offsets = linear_layers.bias_sizes(second) + np.abs(taps).sum(1) @ np.abs(shift)
    rounding.require_small(offsets, rounding.LARGEST_SUM_OF_OFFSETS, second.output)
    product = finite(taps @ early.reshape(len(early), -1))
    weights = build.constant(product.reshape(len(late), *window, -1), DType.FLOAT32)
    bias = build.constant(finite(linear_layers.real_bias(second) + taps.sum(1) @ shift), DType.FLOAT32)
    merged = build.copy(kept, [first.input, weights, bias], fused_activation_function=second.activation)
    return build.reshape(merged, second.output.shape)


@rule(Kind.GATHER)
def reordered_channels(op: Op, build: RuleBuilder) -> Outcome:
    """A layer gives its channels in the order that a GATHER would put them in."""
    layer, order = op.input.made_only_for_its_user_by(*_LAYERS), op.inputs[1]
    if layer is None or op.axis != op.input.rank - 1 or op.options["batch_dims"] or layer.options["weights_format"]:
        return None
    count = linear_layers.channels(layer)
    if order.data is None or order.rank != 1 or not np.array_equal(np.sort(order.data), np.arange(count)):
        return None
    if linear_layers.is_grouped(layer):
        return Refusal("the convolution is grouped, so its channels read different inputs")
    selection, operands = Selection(count, order), [each for each in layer.inputs[1:] if each is not ABSENT]
    if not all(selection.is_taken_ahead(each) and each.shape[0] == count and each.sole_user for each in operands):
        return Refusal("the weights are computed or shared")
    reordered = {each: selection.take(build, each, Place(0)) for each in operands}
    return build.copy(layer, [reordered.get(each, each) for each in layer.inputs])


@rule(Kind.FULLY_CONNECTED)
def one_hot_lookup(layer: Op, build: RuleBuilder) -> Outcome:
    """A FULLY_CONNECTED of a ONE_HOT looks up a row of its weights."""
    one_hot = before_reshapes(layer.input).made_by(Kind.ONE_HOT)
    if one_hot is None or not _reads_all_channels(layer) or layer.activation not in CLAMPS:
        return None
    indices, depth = one_hot.inputs[0], dims.example(layer.inputs[1].shape)[1]
    if one_hot.options["axis"] not in (-1, indices.rank) or one_hot.output.shape[-1] != depth:
        return None
    on, off = map(uniform, one_hot.data_inputs)
    if on is None or off != 0:
        return Refusal("the other positions are not zero")
    rows = on * _float_weights(layer).T
    if not within(bounds(indices), (0, depth - 1)):
        if cost.multiply_adds(layer) < _SMALL_PRODUCT:
            return Refusal("the ops that keep the indices in range would take longer than this product does")
        # ONE_HOT gives zeros for an index out of range, where GATHER fails. Such indices get a row of zeros.
        indices, rows = _shifted_into_range(build, indices, depth), np.pad(rows, ((1, 1), (0, 0)))
    table = np.clip(finite(rows + linear_layers.real_bias(layer)), *CLAMPS[layer.activation])
    found = build.op(Kind.GATHER, build.constant(table, DType.FLOAT32), indices, axis=0)
    return build.reshape(found, layer.output.shape)


def _shifted_into_range(build: RuleBuilder, indices: Value, depth: int) -> Value:
    """Each index plus one, with 0 for those below the range and `depth + 1` for those above it."""
    if indices.dtype is DType.INT64:
        # ONE_HOT's kernel reads only the low 32 bits too.
        indices = build.op(Kind.CAST, indices, like=Value(DType.INT32))
    for kind, number in ((Kind.MINIMUM, depth), (Kind.MAXIMUM, -1), (Kind.ADD, 1)):
        indices = build.op(kind, indices, build.ints(number))
    return indices
