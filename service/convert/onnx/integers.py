"""The float ops between DequantizeLinear and QuantizeLinear, made again on integers."""

import numpy as np

from service.analysis import linear_layers
from service.convert.onnx.emit import build
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType, Quant

_KEEPS_SCALE = (
    *(Trait.RESHAPES, Trait.SLICES, Kind.TRANSPOSE, Kind.PAD, Kind.GATHER, Kind.MAX_POOL_2D, Kind.DEPTH_TO_SPACE),
    *(Kind.SPACE_TO_DEPTH, Kind.RESIZE_NEAREST_NEIGHBOR),
)
_ROUNDS_IN_ITS_SCALE = (Kind.AVERAGE_POOL_2D, Kind.RESIZE_BILINEAR, Kind.REDUCE_MAX)
_RESCALES = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.MEAN, Kind.BATCH_MATMUL, Kind.RELU, Kind.LEAKY_RELU, Kind.HARD_SWISH)
_LAYERS = (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.FULLY_CONNECTED, Kind.TRANSPOSE_CONV)
_FIXED = {Kind.LOGISTIC: Quant.of(1 / 256, -128), Kind.SOFTMAX: Quant.of(1 / 256, -128), Kind.TANH: Quant.of(1 / 128)}
_MOST_BIAS_STEPS = 2.0**30


def quantized(value: Value, like: Value) -> Value:
    """`value` in the type of `like`, by integer kernels back to the DEQUANTIZE ops if there are such kernels."""
    return _in_type(_on_integers(value, like) or value, like)


def _in_type(value: Value, like: Value) -> Value:
    return value if value.same_elements(like) else build.op(Kind.QUANTIZE, value, like=like)


def _on_integers(value: Value, like: Value | None) -> Value | None:
    """In any scale. Without `like`, only ops that round nothing are made again."""
    op = value.producer
    if op is None or not op.plain or len(op.outputs) > 1:
        return None
    if op.kind is Kind.DEQUANTIZE:
        source = op.input
        return source if source.dtype is DType.INT8 and source.quant and not source.quant.per_axis else None
    if value.made_by(*_KEEPS_SCALE) or (op.kind is Kind.PADV2 and _pads_with_least(op)):
        moved = _on_integers(op.input, like)
        return moved and _remade(op, {op.input: moved}, moved)
    return like and _computed(op, like)


def _pads_with_least(op: Op) -> bool:
    return op.inputs[2].data is not None and bool(op.inputs[2].data == -np.inf)


def _remade(op: Op, operands: dict[Value, Value], like: Value, **changes: int) -> Value:
    if op.kind is Kind.PADV2:
        operands[op.inputs[2]] = build.constant(-128, DType.INT8, like.quant)
    result = Value(like.dtype, op.output.shape, like.quant)
    return build.copy(op, [operands.get(value, value) for value in op.inputs], result, **changes)


def _computed(op: Op, like: Value) -> Value | None:
    assert like.quant is not None
    if op.kind is Kind.RELU and like.quant.zero_points[0] == -128 and (clamped := _on_integers(op.input, like)):
        return clamped
    operands = {value: found for value in op.data_inputs if (found := _on_integers(value, None))}
    if len(operands) < len(set(op.data_inputs)):
        return None
    if op.kind is Kind.CONCATENATION:
        return _remade(op, {value: _in_type(found, like) for value, found in operands.items()}, like)
    if op.kind in _LAYERS:
        return _layer(op, operands[op.input], like)
    if op.kind in _ROUNDS_IN_ITS_SCALE and operands[op.input].same_elements(like):
        return _remade(op, operands, like)
    if op.kind in _FIXED and like.quant.scales[0] >= 0.99 * _FIXED[op.kind].scales[0]:
        return _remade(op, operands, Value(DType.INT8, quant=_FIXED[op.kind]))
    return _remade(op, operands, like) if op.kind in _RESCALES else None


def _layer(op: Op, source: Value, like: Value) -> Value | None:
    """LiteRT's kernels take weights without a zero point, with one scale or one for each unit.

    Nor may a weight be -128. Kernels for ARM add two products in 16 bits, which holds only down to -127.
    """
    unpack, bias = op.inputs[1].made_by(Kind.DEQUANTIZE), linear_layers.bias_operand(op)
    weights = unpack.input if unpack else op.inputs[1]
    quant, is_constant = weights.quant, weights.data is not None and (bias is None or bias.is_weight)
    if not is_constant or quant is None or source.quant is None or any(quant.zero_points):
        return None
    if weights.data is not None and weights.data.min() < -127:
        return None
    scales = np.multiply(source.quant.scales[0], quant.scales)
    if quant.per_axis and quant.axis != linear_layers.channel_axis(op):
        return None
    steps = np.round(linear_layers.real_bias(op) / scales)
    if np.abs(steps).max() > _MOST_BIAS_STEPS:
        return None
    operands = {op.input: source, op.inputs[1]: weights}
    return _remade(op, operands | ({bias: build.constant(steps, DType.INT32, Quant.of(scales))} if bias else {}), like)
