"""Rebuilding one float op on integers, between a QUANTIZE and a DEQUANTIZE where its neighbours need them."""

from collections.abc import Mapping

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import Interval, is_float
from service.interface.forms import quantized
from service.ir.builder import Builder
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, Buffer, DType, Quant
from service.quantization import ranges

_FLOAT = Value(DType.FLOAT32)
_HUGE = 1e30
# A bias of more steps could overflow together with the sum of products.
_MOST_BIAS_STEPS = 2.0**30
_build = Builder()


class OnIntegers:
    def __init__(self, limits: Mapping[int, Interval], dtype: DType) -> None:
        """`limits` has the range of each tensor, by its id."""
        self._limits, self._dtype = limits, dtype

    def layer(self, op: Op, weights: Value, bias_shift: Array | None) -> list[Value]:
        """The results of a convolution or a FULLY_CONNECTED with these int8 weights."""
        source = self.integer(op.input)
        assert source.quant is not None
        bias = linear_layers.real_bias(op) + (0 if bias_shift is None else bias_shift)
        weights = _with_room_for(weights, np.abs(bias) / source.quant.scales[0], linear_layers.channel_axis(op))
        assert weights.quant is not None
        scales = np.multiply(source.quant.scales[0], weights.quant.scales)
        wide = DType.INT32 if self._dtype is DType.INT8 else DType.INT64
        operands = [source if value is op.input else value for value in op.inputs[: op.spec.operands[0]]]
        operands[1] = weights
        operands.append(_build.constant(np.round(bias / scales), wide, Quant.of(scales)))
        return self._results(op, op.kind, operands, self.type_of(op.output))

    def other(self, op: Op) -> list[Value]:
        """The results of an op without weights, or of a BATCH_MATMUL."""
        like, options = self.type_of(op.output), {}
        if op.kind in ranges.FIXED and self._dtype is DType.INT16:
            like = Value(DType.INT16, quant=Quant.of(2.0**-15))
        if op.kind in (Kind.ADD, Kind.SUB) and self._dtype is DType.INT16:
            # Otherwise scales that happen to be powers of two select a kernel that refuses most of them.
            options = {"pot_scale_int16": False}
        if ranges.keeps_scale(op) and len(op.data_inputs) == 1:
            like = self.integer(op.input)
        shared = like if ranges.keeps_scale(op) else None
        integers = {value: self.integer(value, shared) for value in op.inputs if is_float(value)}
        operands = [integers.get(value, value) for value in op.inputs]
        if op.kind is Kind.BATCH_MATMUL and (weights := op.inputs[1].data) is not None:
            # Its kernel reads one scale and no zero point.
            symmetric = Value(DType.INT8, quant=Quant.of(max(np.abs(weights).max(), 1e-9) / 127))
            operands[1] = _constant(weights, symmetric) if self._dtype is DType.INT8 else operands[1]
        if op.kind is Kind.SQUARE:
            return self._results(op, Kind.MUL, operands * 2, like)
        return self._results(op, op.kind, operands, like, **options)

    def integer(self, value: Value, like: Value | None = None) -> Value:
        """The tensor on integers: of the type `like`, or else of any."""
        if (data := value.data) is not None:
            return _constant(data, like or ranges.element_type((float(data.min()), float(data.max())), self._dtype))
        unpack = value.made_by(Kind.DEQUANTIZE)
        source = unpack.input if unpack and unpack.input.dtype is self._dtype and not value.is_weight else value
        like = like or (self.type_of(value) if source is value else source)
        made = (user.output for user in source.users if user.kind is Kind.QUANTIZE)
        found = next((each for each in (source, *made) if each.same_elements(like)), None)
        return found or _build.op(Kind.QUANTIZE, source, like=like)

    def type_of(self, value: Value) -> Value:
        return ranges.element_type(self._limits[value.id], self._dtype)

    @staticmethod
    def _results(op: Op, kind: Kind, operands: list[Value], like: Value, **changes: object) -> list[Value]:
        results = [Value(like.dtype, value.shape, like.quant) for value in op.outputs]
        made = _build.several(kind, operands, results, {**op.options, **changes})
        return [dequantized(result) for result in made.outputs]


def dequantized(value: Value) -> Value:
    return _build.op(Kind.DEQUANTIZE, value, like=_FLOAT)


def _constant(data: Array, like: Value) -> Value:
    return _build.constant(quantized(np.maximum(data.astype(float), -_HUGE), like), quant=like.quant)


def _with_room_for(weights: Value, bias_sizes: Array, axis: int) -> Value:
    """A channel whose weights are all but zero gets a wider scale, since its bias is counted in the same steps."""
    assert weights.quant is not None
    assert weights.data is not None
    own = np.asarray(weights.quant.scales)
    wider = np.maximum(own, bias_sizes / _MOST_BIAS_STEPS)
    if np.array_equal(own, wider):
        return weights
    factors = (own / wider).reshape([-1 if each == axis else 1 for each in range(weights.rank)])
    steps = np.round(weights.data * factors).astype(np.int8)
    return Value(DType.INT8, weights.shape, Quant.of(wider, 0, axis), Buffer.of(steps))
