"""Reading and changing the weights and bias of convolutions and FULLY_CONNECTED, whatever their storage type."""

import numpy as np

from service.ir.builder import CannotBuild
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType, Quant
from service.rewrite import RuleBuilder
from service.rules._match import is_float, real, stored


def channel_axis(op: Op) -> int:
    """The axis of the weights that makes the output's channels."""
    return op.inputs[1].rank - 1 if op.kind in (Kind.DEPTHWISE_CONV_2D, Kind.CONV_3D) else 0


def _bias_index(op: Op) -> int:
    return op.spec.operands[0]


def bias_operand(op: Op) -> Value | None:
    return op.optional(_bias_index(op))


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


def _accumulator_scales(source: Value, weights: Value) -> Array:
    if source.quant is None or weights.quant is None:
        raise CannotBuild("the input is quantized and the weights are not")
    return np.multiply(source.quant.scales[0], weights.quant.scales)


def _bias_constant(build: RuleBuilder, op: Op, weights: Value, bias: Array) -> Value:
    if is_float(op.input):
        return build.constant(finite(bias), DType.FLOAT32)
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


def finite(numbers: Array) -> Array:
    if numbers.size and not max(-float(numbers.min()), float(numbers.max())) <= float(np.finfo(np.float32).max):
        raise CannotBuild("a constant would not be finite")
    return numbers


def operands_with(build: RuleBuilder, op: Op, weights: Value, bias: Array | None) -> list[Value]:
    """The op's operands with other weights and, unless None, another bias."""
    operands = [op.inputs[0], weights, *op.inputs[2:]]
    if bias is not None:
        operands += [ABSENT] * (_bias_index(op) + 1 - len(operands))
        operands[_bias_index(op)] = _bias_constant(build, op, weights, bias)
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
        raise CannotBuild(f"it would round the {source.dtype.label} weights again")
    return restored(build, weights, build.constant(narrowed))


def _rescaled(build: RuleBuilder, source: Value, quant: Quant, data: Array, along: Array, axis: int) -> Value:
    sizes = np.abs(along.ravel())
    if np.ptp(sizes) == 0:
        sizes = sizes[:1]
    elif not quant.per_axis or quant.axis != axis:
        raise CannotBuild(f"it would round the {source.dtype.label} weights again")
    rescaled = Quant.of(sizes * quant.scales, quant.zero_points, quant.axis)
    if min(rescaled.scales) < np.finfo(np.float32).tiny:
        raise CannotBuild("a weight scale would be zero")
    if along.min() < 0:
        if any(quant.zero_points) or data.dtype.kind != "i" or data.min() == np.iinfo(data.dtype).min:
            raise CannotBuild("these quantized weights cannot change sign")
        data = data * np.sign(along).astype(data.dtype)
    return build.constant(data, quant=rescaled)
