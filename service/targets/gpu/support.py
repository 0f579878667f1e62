"""What LiteRT's GPU accelerator refuses.

The facts come from running single ops on the WebGPU accelerator of ai-edge-litert 2.4.1. They say what to try first;
the accelerator has the last word.
"""

from service.analysis.windows import window_of
from service.ir import shapes
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rules.lower.rank import RANK

_TOO_MANY_AXES = "the accelerator takes tensors of rank 4 at most"
_NO_KERNEL = "the accelerator has no such op"
_WRONG_TYPE = "the accelerator does not take this op on {} tensors"

_NO_INTEGERS = {
    *(Kind.CEIL, Kind.COS, Kind.ELU, Kind.EXP, Kind.FLOOR, Kind.GELU, Kind.HARD_SWISH, Kind.LEAKY_RELU, Kind.LOG),
    *(Kind.LOGISTIC, Kind.RELU, Kind.RELU6, Kind.RELU_N1_TO_1, Kind.ROUND, Kind.RSQRT, Kind.SIN, Kind.SQRT),
    *(Kind.SQUARE, Kind.TANH, Kind.PRELU, Kind.POW, Kind.SQUARED_DIFFERENCE, Kind.ATAN2, Kind.MEAN, Kind.SOFTMAX),
    *(Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.TRANSPOSE_CONV, Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL),
    *(Kind.AVERAGE_POOL_2D, Kind.MAX_POOL_2D, Kind.RESIZE_BILINEAR, Kind.RESIZE_NEAREST_NEIGHBOR, Kind.MIRROR_PAD),
    *(Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH, Kind.SPLIT, Kind.SPLIT_V, Kind.UNPACK, Kind.CUMSUM, Kind.ADD_N),
    *(Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.LSTM),
}
_NO_BOOLEANS = {
    *(Kind.ABS, Kind.NEG, Kind.SIGN, Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.FLOOR_DIV, Kind.FLOOR_MOD),
    *(Kind.MAXIMUM, Kind.MINIMUM, Kind.SUM, Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.REDUCE_PROD, Kind.TILE),
    *(Kind.ARG_MAX, Kind.TOPK_V2, Kind.ONE_HOT, Kind.EMBEDDING_LOOKUP, Kind.RIGHT_SHIFT),
}
_ANY_TYPE = {
    *(Kind.CAST, Kind.BITCAST, Kind.RESHAPE, Kind.TRANSPOSE, Kind.CONCATENATION, Kind.PACK, Kind.GATHER, Kind.PAD),
    *(Kind.PADV2, Kind.SLICE, Kind.STRIDED_SLICE, Kind.REVERSE_V2, Kind.SELECT, Kind.SELECT_V2, Kind.REDUCE_ANY),
    *(Kind.REDUCE_ALL, Kind.LOGICAL_AND, Kind.LOGICAL_OR, Kind.LOGICAL_NOT, Kind.BITWISE_XOR, Kind.EQUAL),
    *(Kind.NOT_EQUAL, Kind.LESS, Kind.LESS_EQUAL, Kind.GREATER, Kind.GREATER_EQUAL, Kind.DYNAMIC_UPDATE_SLICE),
    *(Kind.STABLEHLO_COMPOSITE, Kind.CUSTOM),
}
_NEWEST_VERSION = {
    **dict.fromkeys((Kind.SUB, Kind.DIV, Kind.RELU, Kind.RELU6, Kind.STRIDED_SLICE, Kind.QUANTIZE), 2),
    **dict.fromkeys((Kind.AVERAGE_POOL_2D, Kind.MAX_POOL_2D, Kind.LOGISTIC, Kind.TANH, Kind.RSQRT), 2),
    **dict.fromkeys((Kind.TRANSPOSE_CONV, Kind.RESIZE_BILINEAR, Kind.RESIZE_NEAREST_NEIGHBOR), 3),
    **dict.fromkeys((Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D), 6),
    **dict.fromkeys((Kind.SELECT, Kind.SELECT_V2, Kind.TOPK_V2), 1),
}
CUSTOM_OPS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler")
_COMPOSITES = (b"odml.scaled_dot_product_attention", b"odml.rms_norm", b"odml.group_norm")


def refuses(op: Op) -> str | None:
    if op.defect:
        return op.defect
    if op.kind is Kind.DEQUANTIZE and op.input.is_weight:
        return None
    known = op.kind in _NO_INTEGERS or op.kind in _NO_BOOLEANS or op.kind in _ANY_TYPE
    if not known or (op.kind is Kind.CUSTOM and op.custom_name not in CUSTOM_OPS):
        return _NO_KERNEL
    tensors = [value for value in op.inputs + op.outputs if value is not ABSENT]
    for value in tensors:
        if not _takes_type(op, value):
            return _WRONG_TYPE.format(value.dtype.label)
    if any(value.rank > RANK for value in tensors):
        return _TOO_MANY_AXES
    if op.version > _NEWEST_VERSION.get(op.kind, op.version):
        return f"the accelerator takes version {_NEWEST_VERSION[op.kind]} at most"
    if not op.plain:
        return None
    if all(value.is_weight or value is ABSENT for value in op.inputs):
        return "the accelerator takes no op on constants alone"
    try:
        return _refuses_form(op)
    except shapes.Unknown:
        return "the accelerator needs its axes and sizes as constants"


def _takes_type(op: Op, value: Value) -> bool:
    dtype = value.dtype
    if value.buffer is not None:
        return dtype is not DType.INT64
    if dtype in (DType.FLOAT32, DType.FLOAT16, DType.INT8, DType.UINT8):
        return True
    if dtype is DType.INT16:
        return op.kind in (Kind.RESHAPE, Kind.CONCATENATION)
    if dtype is DType.BOOL:
        return op.kind in _ANY_TYPE
    return dtype is DType.INT32 and op.kind not in _NO_INTEGERS


def _refuses_form(op: Op) -> str | None:
    kind, options = op.kind, op.options
    if kind is Kind.STABLEHLO_COMPOSITE:
        return None if options["name"] in _COMPOSITES and op.input.rank == RANK else _NO_KERNEL
    if op.has(Trait.BROADCASTS):
        return _refuses_operands(op)
    if op.has(Trait.PADS):
        shapes.numbers(op.inputs[1])
        return (
            "the accelerator pads tensors of rank 3 and 4 only"
            if op.input.rank < 3
            else _if(options["mode"], "symmetric padding")
        )
    if op.has(Trait.SLICES):
        shapes.index(op)
        return _if(
            kind is Kind.STRIDED_SLICE and not is_plain_slice(op), "masks, backward steps or indices past the end"
        )
    if kind is Kind.GATHER:
        packed = op.input.producer is not None and op.input.is_weight
        return _if(op.inputs[1].rank != 1 or options["batch_dims"], "indices of a rank other than 1") or _if(
            packed, "a table that is dequantized first"
        )
    if kind is Kind.BATCH_MATMUL:
        left, right = op.inputs
        broadcasts = left.shape[:-2] != right.shape[:-2] and not (right.is_weight and right.rank == 2)
        return _if(left.is_weight or broadcasts, "a constant on the left, or batches that broadcast")
    if kind is Kind.DYNAMIC_UPDATE_SLICE:
        return _if(op.inputs[2].is_weight, "a constant place")
    if kind is Kind.SOFTMAX:
        return _if(options["beta"] != 1, "a beta other than 1")
    return _if(kind is Kind.ADD_N and len(op.inputs) > 2, "more than two terms")


def _if(condition: object, what: str) -> str | None:
    return f"the accelerator does not take {what}" if condition else None


def is_plain_slice(op: Op) -> bool:
    window = window_of(op.output)
    if window is None or window.shape != op.output.shape or op.options["ellipsis_mask"] or op.options["new_axis_mask"]:
        return False
    ends = zip(shapes.numbers(op.inputs[2]), op.input.shape, strict=False)
    inside = all(isinstance(size, int) and end <= size for end, size in ends) and op.inputs[2].size == op.input.rank
    return inside and min(shapes.numbers(op.inputs[3])) > 0


def _refuses_operands(op: Op) -> str | None:
    first, second = op.inputs[-2:]
    if op.kind is Kind.PRELU:
        by_channel = second.is_weight and first.rank > 1 and second.shape[-1:] == first.shape[-1:] == (second.size,)
        return _if(not by_channel, "slopes other than one for each channel")
    if op.kind is Kind.SELECT_V2:
        return _if(any(v.rank and v.shape != op.output.shape for v in (first, second)), "choices that broadcast")
    if any(value.is_weight and value.dtype is DType.BOOL and value.shape != op.output.shape for value in op.inputs):
        return _if(True, "a boolean constant that broadcasts")
    if first is second and op.kind not in (Kind.ADD, Kind.MUL):
        return _if(True, "one tensor as both operands")
    scalar = op.output.rank and any(not value.rank and not value.is_weight for value in op.inputs)
    return _if(scalar, "a computed scalar beside a tensor")
