"""Which ops LiteRT's default delegate leaves to the plain kernels, by xnnpack_delegate.cc.

It guides the choice between equal forms. An error here costs speed, never results.
"""

from service.ir import shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

_FLOAT_OR_QUANTIZED = {
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.LOGISTIC, Kind.TANH, Kind.LEAKY_RELU, Kind.ELU, Kind.MEAN),
    *(Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.TRANSPOSE_CONV, Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL),
    *(Kind.MAX_POOL_2D, Kind.RESIZE_BILINEAR, Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.DENSIFY),
    *(Kind.RESHAPE, Kind.EXPAND_DIMS, Kind.TRANSPOSE, Kind.CONCATENATION, Kind.SPLIT, Kind.SLICE, Kind.STRIDED_SLICE),
    *(Kind.PAD, Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH, Kind.SUM, Kind.REDUCE_MAX, Kind.REDUCE_MIN),
}
_FLOAT = {
    *(Kind.ABS, Kind.CEIL, Kind.COS, Kind.EXP, Kind.FLOOR, Kind.GELU, Kind.HARD_SWISH, Kind.LOG, Kind.NEG),
    *(Kind.RELU, Kind.RELU6, Kind.RELU_N1_TO_1, Kind.ROUND, Kind.RSQRT, Kind.SIN, Kind.SQRT, Kind.SQUARE),
    *(Kind.DIV, Kind.MAXIMUM, Kind.MINIMUM, Kind.PRELU, Kind.SQUARED_DIFFERENCE, Kind.SOFTMAX, Kind.AVERAGE_POOL_2D),
}
MOST_PARTS = 4
_MOST_JOINED = 5
_HIGHEST_RANK = 6


def is_eight_bit(value: Value) -> bool:
    return value.quant is not None and value.dtype in (DType.INT8, DType.UINT8)


def takes(op: Op) -> bool:
    if op.kind not in _FLOAT and op.kind not in _FLOAT_OR_QUANTIZED:
        return False
    if op.defect or max(op.input.rank, op.output.rank) > _HIGHEST_RANK:
        return False
    if op.output.dtype is not DType.FLOAT32 and not (is_eight_bit(op.output) and op.kind in _FLOAT_OR_QUANTIZED):
        return False
    if op.has(Trait.MOVES) and any(value.buffer is None for value in op.inputs if value not in op.data_inputs):
        return False
    return _takes_this_form(op)


def _takes_this_form(op: Op) -> bool:
    kind, options = op.kind, op.options
    if kind is Kind.CONCATENATION:
        return len(op.inputs) <= _MOST_JOINED
    if kind is Kind.SPLIT:
        return len(op.outputs) <= MOST_PARTS
    if kind is Kind.STRIDED_SLICE:
        masked = options["shrink_axis_mask"] or options["ellipsis_mask"] or options["new_axis_mask"]
        return not masked and set(shapes.numbers(op.inputs[3])) == {1}
    if kind is Kind.SOFTMAX:
        return bool(options["beta"] == 1)
    if kind is Kind.TRANSPOSE_CONV:
        taps = zip(op.inputs[1].shape[1:3], (options["stride_h"], options["stride_w"]), strict=False)
        return op.inputs[0].buffer is not None and all(isinstance(n, int) and n >= stride for n, stride in taps)
    if kind is Kind.PRELU:
        return op.inputs[1].is_weight and op.inputs[1].size == (op.inputs[1].shape or (1,))[-1]
    if op.output.quant is None:
        return True
    quants = [value.quant for value in op.data_inputs if value.quant]
    if kind is Kind.BATCH_MATMUL:
        return not any(quants[-1].zero_points) if quants else False
    if kind in (Kind.ADD, Kind.SUB):
        return all(2.0**-10 <= quant.scales[0] / op.output.quant.scales[0] < 2.0**8 for quant in quants)
    return True
