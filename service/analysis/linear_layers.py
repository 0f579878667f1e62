"""Reading and changing the weights and bias of convolutions and FULLY_CONNECTED, whatever their storage type."""

import numpy as np

from service.analysis.affine import finite
from service.analysis.matching import is_float, real, stored
from service.ir.builder import CannotBuild
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, DType, Quant
from service.rewrite import RuleBuilder


def channel_axis(op: Op) -> int:
    """The axis of the weights that makes the output's channels."""
    return op.inputs[1].rank - 1 if op.kind in (Kind.DEPTHWISE_CONV_2D, Kind.CONV_3D) else 0


def is_grouped(op: Op) -> bool:
    return op.kind is Kind.CONV_2D and op.input.shape[3] != op.inputs[1].shape[3]


def _bias_index(op: Op) -> int:
    return op.spec.operands[0]


def bias_operand(op: Op) -> Value | None:
    return op.optional(_bias_index(op))


def _is_half(value: Value) -> bool:
    return value.producer is not None and stored(value).dtype is DType.FLOAT16


def is_half_bias(value: Value) -> bool:
    """Whether it is an fp16 bias beside fp16 weights. With a float32 one, LiteRT.js takes four times as long."""
    layers = (op for op in value.users if op.has(Trait.LINEAR) and bias_operand(op) is value)
    return _is_half(value) and any(_is_half(op.inputs[1]) for op in layers)


def channels(op: Op) -> int:
    count = op.inputs[1].shape[channel_axis(op)]
    if not isinstance(count, int):
        raise CannotBuild("the number of channels is dynamic")
    return count


def real_bias(op: Op) -> Array:
    bias = bias_operand(op)
    if bias is None:
        return np.zeros(channels(op))
    if op.input.quant is not None and bias.data is not None and not bias.dtype.is_float:
        # Kernels take the bias's scale from the input and the weights, whatever the file says.
        return np.asarray(bias.data.ravel() * _accumulator_scales(op.input, op.inputs[1]))
    numbers = real(bias)
    if numbers is None:
        raise CannotBuild("the bias is not a constant")
    return numbers.ravel().astype(np.float64)


def bias_sizes(op: Op) -> Array:
    """The size of each channel's bias. A computed one counts as zero."""
    bias = bias_operand(op)
    return np.abs(real_bias(op)) if bias is not None and bias.is_weight else np.zeros(channels(op))


def _accumulator_scales(source: Value, weights: Value) -> Array:
    if source.quant is None or weights.quant is None:
        raise CannotBuild("the input is quantized and the weights are not")
    return np.multiply(source.quant.scales[0], weights.quant.scales)


def bias_constant(build: RuleBuilder, op: Op, weights: Value, bias: Array) -> Value:
    if is_float(op.input):
        floats = finite(bias).astype(np.float32)
        with np.errstate(over="ignore"):
            halves = floats.astype(np.float16)
        is_exact = _is_half(weights) and np.array_equal(halves, floats)
        return restored(build, weights, build.constant(halves)) if is_exact else build.constant(floats)
    old = bias_operand(op)
    scales = _accumulator_scales(op.input, weights)
    dtype = (
        old.dtype
        if old
        else DType(op.options["quantized_bias_type"] or (DType.INT64 if op.input.dtype is DType.INT16 else DType.INT32))
    )
    with np.errstate(all="ignore"):
        steps = np.round(bias / scales)
    if dtype.is_float or not np.all(np.abs(steps) < 2.0 ** (dtype.bits - 2)):
        raise CannotBuild("the bias would not fit its type")
    return build.constant(steps, dtype, Quant.of(scales))


def operands_with(build: RuleBuilder, op: Op, weights: Value, bias: Array | None) -> list[Value]:
    """The op's operands with other weights and, unless None, another bias."""
    operands = [op.inputs[0], weights, *op.inputs[2:]]
    if bias is not None:
        operands += [ABSENT] * (_bias_index(op) + 1 - len(operands))
        operands[_bias_index(op)] = bias_constant(build, op, weights, bias)
    return operands


def restored(build: RuleBuilder, original: Value, constant: Value) -> Value:
    """`constant`, behind a DEQUANTIZE if `original` was."""
    return constant if original.producer is None else build.copy(original.producer, [constant])


def scaled_weights(build: RuleBuilder, weights: Value, factors: Array, axis: int) -> Value:
    """The weights times `factors` along `axis`, in the same storage type and without rounding them again."""
    if np.all(factors == 1):
        return weights
    source = stored(weights)
    data = source.data
    if data is None:
        raise CannotBuild("the weights are not a plain constant")
    along = factors.reshape([-1 if each == axis else 1 for each in range(data.ndim)])
    if source.quant is not None:
        return restored(build, weights, _rescaled(build, source, source.quant, data, along, axis))
    with np.errstate(all="ignore"):
        product = finite(data * along.astype(np.float32))
        narrowed = product.astype(data.dtype, copy=False)
    if data.dtype != np.float32 and not np.array_equal(narrowed, product):
        _ask_to_reround(build, source)
        finite(narrowed)
    return restored(build, weights, build.constant(narrowed))


def _rescaled(build: RuleBuilder, source: Value, quant: Quant, data: Array, along: Array, axis: int) -> Value:
    sizes = np.abs(along.ravel())
    if np.ptp(sizes) == 0:
        sizes = sizes[:1]
    elif not quant.per_axis or quant.axis != axis:
        _ask_to_reround(build, source)
        return _requantized(build, source, quant, quant.real(data) * along)
    rescaled = Quant.of(sizes * quant.scales, quant.zero_points, quant.axis)
    if min(rescaled.scales) < np.finfo(np.float32).tiny:
        raise CannotBuild("a weight scale would be zero")
    if along.min() < 0:
        if any(quant.zero_points) or data.dtype.kind != "i" or data.min() == np.iinfo(data.dtype).min:
            raise CannotBuild("these quantized weights cannot change sign")
        data = data * np.sign(along).astype(data.dtype)
    return build.constant(data, quant=rescaled)


def _ask_to_reround(build: RuleBuilder, weights: Value) -> None:
    if not build.context.reround:
        raise CannotBuild(f"it would round the {weights.dtype.label} weights again", "reround=true")


def _requantized(build: RuleBuilder, like: Value, quant: Quant, numbers: Array) -> Value:
    if like.dtype is not DType.INT8 or any(quant.zero_points):
        raise CannotBuild("only symmetric int8 weights can be rounded again")
    others = tuple(axis for axis in range(numbers.ndim) if not quant.per_axis or axis != quant.axis)
    scales = np.maximum(np.abs(numbers).max(others, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return build.constant(np.round(numbers / scales), DType.INT8, Quant.of(scales, 0, quant.axis))


def stacked(build: RuleBuilder, weights: list[Value]) -> Value:
    """The weights of several layers, one after another along the first axis."""
    data = np.concatenate([each.data for each in weights if each.data is not None])
    quants = [each.quant for each in weights if each.quant is not None]
    if not quants or (len(set(quants)) == 1 and not quants[0].per_axis):
        return build.constant(data, quant=weights[0].quant)
    if any(quant.axis or any(quant.zero_points) for quant in quants):
        raise CannotBuild("the weights have no scale for each output")
    rows = len(data) // len(weights)
    return build.constant(data, quant=Quant.of([np.broadcast_to(quant.scales, rows) for quant in quants]))
