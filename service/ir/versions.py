"""The lowest op version that serves an op, by the rules of LiteRT's converter (op_version.cc).

Only kinds that rules make or copy are listed. A copy that needs nothing new keeps its original's version at most.
"""

from collections.abc import Callable

from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.types import DType

_Test = Callable[[Op], object]


def _by_type(**versions: int) -> dict[DType, int]:
    return {DType[name.upper()]: version for name, version in versions.items()}


_INT8 = _by_type(int8=2)
_INT8_INT16 = _by_type(int8=2, int16=3)
_BY_TYPE: dict[Kind, dict[DType, int]] = {
    **dict.fromkeys(
        (
            Kind.DEPTH_TO_SPACE,
            Kind.GREATER,
            Kind.L2_NORMALIZATION,
            Kind.LESS_EQUAL,
            Kind.LOG_SOFTMAX,
            Kind.SPACE_TO_DEPTH,
            Kind.SPLIT_V,
            Kind.SQUARED_DIFFERENCE,
            Kind.SUM,
        ),
        _INT8,
    ),
    **dict.fromkeys(
        (
            Kind.AVERAGE_POOL_2D,
            Kind.GREATER_EQUAL,
            Kind.LESS,
            Kind.LOGISTIC,
            Kind.MAX_POOL_2D,
            Kind.MEAN,
            Kind.MIRROR_PAD,
            Kind.REDUCE_MAX,
            Kind.REDUCE_MIN,
            Kind.RELU6,
            Kind.RSQRT,
            Kind.TANH,
            Kind.TOPK_V2,
        ),
        _INT8_INT16,
    ),
    **dict.fromkeys((Kind.EXP, Kind.LOG, Kind.REDUCE_PROD, Kind.SQRT), _by_type(int8=2, int16=2)),
    **dict.fromkeys((Kind.MAXIMUM, Kind.MINIMUM), _by_type(int8=2, int16=4)),
    **dict.fromkeys((Kind.RESIZE_BILINEAR, Kind.RESIZE_NEAREST_NEIGHBOR), _by_type(int8=2, int16=4)),
    **dict.fromkeys((Kind.SPACE_TO_BATCH_ND, Kind.BATCH_TO_SPACE_ND), _by_type(int8=2, int16=4)),
    **dict.fromkeys((Kind.PAD, Kind.PADV2), _by_type(int8=2, int16=3, bool=5)),
    **dict.fromkeys((Kind.ARG_MAX, Kind.ARG_MIN), _by_type(int8=2, bool=3)),
    **dict.fromkeys((Kind.SIN, Kind.COS), _by_type(float16=2)),
    Kind.ABS: _by_type(int8=2, uint8=2, int16=3, int32=5),
    Kind.ADD: _by_type(int8=2, int64=4, float16=6),
    Kind.BATCH_MATMUL: _INT8_INT16,
    Kind.BROADCAST_TO: _by_type(int8=3, int16=3),
    Kind.CONCATENATION: _by_type(int8=2, int16=3, uint32=4, int4=5, float16=6),
    Kind.CONV_2D: _by_type(int8=3, int16=4),
    Kind.DEPTHWISE_CONV_2D: _by_type(int8=3, int16=5),
    Kind.DEQUANTIZE: _by_type(int8=2, int16=3, float16=3, int4=6, int2=7, uint4=8),
    Kind.EMBEDDING_LOOKUP: _by_type(int4=4, int2=5),
    Kind.EQUAL: _by_type(int8=2, string=3, int16=5),
    Kind.FILL: _by_type(bool=2, string=2, int8=3, int16=3, float16=4),
    Kind.FLOOR_DIV: _by_type(float32=2, int8=3, int16=3),
    Kind.FLOOR_MOD: _by_type(int8=2, int16=2),
    Kind.FULLY_CONNECTED: _by_type(int8=4, int16=7),
    Kind.GATHER: _by_type(int8=2, bool=3, int16=4, int4=7),
    Kind.GATHER_ND: _by_type(string=2, int16=3, bool=5),
    Kind.GELU: _by_type(int8=2, uint8=2, float16=3),
    Kind.LEAKY_RELU: _by_type(int16=2),
    Kind.MUL: _by_type(int8=2, int16=4, int64=5, complex64=6, uint32=7, float16=8),
    Kind.NOT_EQUAL: _by_type(int8=2, string=3, int16=4),
    Kind.PACK: _by_type(int8=2, int16=3, uint32=4),
    Kind.RANGE: _by_type(int64=2),
    Kind.RELU: _by_type(int8=2, uint8=2, int16=3),
    Kind.REVERSE_V2: _by_type(bool=2, int8=3),
    Kind.SELECT_V2: _by_type(uint32=2),
    Kind.SIGN: _by_type(int32=2),
    Kind.SLICE: _by_type(int8=2, string=3, int16=4, uint32=6, int4=7, float16=8),
    Kind.SOFTMAX: _by_type(int8=2, int16=3, float16=4),
    Kind.SPLIT: _by_type(int8=2, int32=3, int16=4),
    Kind.STRIDED_SLICE: _by_type(int8=2, bool=3, string=5, uint32=7),
    Kind.SUB: _by_type(int8=2, int64=4),
    Kind.TILE: _by_type(string=2, int8=3),
    Kind.TRANSPOSE: _by_type(int8=2, bool=3, int16=5, int4=7, bfloat16=8, float16=9),
    Kind.UNPACK: _by_type(int8=2, uint8=2, bool=3, int16=4, float16=5, bfloat16=5),
}
_CAST = _by_type(uint32=2, int8=3, uint16=4, float16=5, float64=5, int4=6, bfloat16=7, int2=8, uint4=8)


def _option(*names: str) -> _Test:
    return lambda op: any(op.options[name] for name in names)


def _rank_over(rank: int) -> _Test:
    return lambda op: op.input.rank > rank


def _weights(dtype: DType) -> _Test:
    return lambda op: op.inputs[1].dtype is dtype


def _both(first: _Test, second: _Test) -> _Test:
    return lambda op: first(op) and second(op)


def _int16(op: Op) -> bool:
    return op.input.dtype is DType.INT16


def _bare_int16(op: Op) -> bool:
    return _int16(op) and op.input.quant is None


def _general_int16(op: Op) -> bool:
    return _int16(op) and not op.options["pot_scale_int16"]


def _hybrid(op: Op) -> bool:
    return op.input.dtype is DType.FLOAT32 and op.inputs[1].dtype is DType.INT8


def _per_axis(op: Op) -> bool:
    return any(value.quant is not None and value.quant.per_axis for value in op.inputs + op.outputs)


def _broadcasts_over_rank_4(op: Op) -> bool:
    return op.output.rank > 4 and op.inputs[0].shape != op.inputs[1].shape


def _scales_up(op: Op) -> bool:
    scales = [value.quant.scales[0] for value in op.inputs + op.outputs if value.quant]
    return len(scales) == 3 and scales[0] * scales[1] >= scales[2]


def _dilated(op: Op) -> bool:
    return (op.options["dilation_h_factor"], op.options["dilation_w_factor"]) != (1, 1)


def _grouped(op: Op) -> bool:
    return isinstance(op.input.shape[3], int) and op.input.shape[3] != op.inputs[1].shape[3]


_typed_bias = _both(_int16, _option("quantized_bias_type"))
_asymmetric = _both(_hybrid, _option("asymmetric_quantize_inputs"))
_BY_FEATURE: dict[Kind, dict[int, _Test]] = {
    Kind.ABS: {4: _bare_int16},
    Kind.ADD: {3: _general_int16, 5: _bare_int16},
    Kind.BATCH_MATMUL: {4: _asymmetric},
    Kind.BATCH_TO_SPACE_ND: {3: lambda op: op.input.rank != 4},
    Kind.BROADCAST_TO: {2: lambda op: True},
    Kind.CONV_2D: {2: _hybrid, 5: _both(_hybrid, _per_axis), 6: _grouped, 7: _weights(DType.INT4), 8: _typed_bias},
    Kind.DEPTHWISE_CONV_2D: {2: _dilated, 4: _hybrid, 6: _both(_hybrid, _per_axis), 7: _weights(DType.INT4)},
    Kind.DEQUANTIZE: {5: _per_axis},
    Kind.DIV: {2: _broadcasts_over_rank_4},
    Kind.EMBEDDING_LOOKUP: {4: _per_axis},
    Kind.FAKE_QUANT: {2: _option("narrow_range")},
    Kind.FULLY_CONNECTED: {
        2: _option("weights_format"),
        3: _hybrid,
        5: _option("keep_num_dims"),
        6: lambda op: len(op.inputs) == 2,
        9: _asymmetric,
        10: _weights(DType.INT4),
        11: _typed_bias,
        12: _both(_hybrid, _per_axis),
        13: _both(_int16, _weights(DType.INT4)),
        14: _weights(DType.INT2),
    },
    Kind.GATHER: {5: _option("batch_dims"), 6: lambda op: op.inputs[1].dtype is DType.INT16},
    Kind.MAXIMUM: {3: _broadcasts_over_rank_4},
    Kind.MINIMUM: {3: _broadcasts_over_rank_4},
    Kind.MUL: {3: _scales_up, 7: _bare_int16},
    Kind.PAD: {4: _rank_over(4)},
    Kind.PADV2: {4: _rank_over(4)},
    Kind.QUANTIZE: {2: lambda op: op.output.dtype is DType.INT16, 3: _per_axis},
    Kind.RESIZE_BILINEAR: {3: _option("half_pixel_centers")},
    Kind.RESIZE_NEAREST_NEIGHBOR: {3: _option("half_pixel_centers", "align_corners")},
    Kind.SELECT: {3: _rank_over(4)},
    Kind.SLICE: {5: _rank_over(4)},
    Kind.SPACE_TO_BATCH_ND: {3: lambda op: op.input.rank != 4},
    Kind.STRIDED_SLICE: {4: _rank_over(4), 6: _option("ellipsis_mask", "new_axis_mask"), 8: _option("offset")},
    Kind.SUB: {3: _broadcasts_over_rank_4, 5: _general_int16},
    Kind.TRANSPOSE: {4: _rank_over(4), 6: _rank_over(5), 8: _rank_over(6)},
    Kind.TRANSPOSE_CONV: {
        2: _weights(DType.INT8),
        3: lambda op: op.optional(3),
        4: _option("fused_activation_function"),
        5: _typed_bias,
    },
}


def lowest_version(op: Op) -> int:
    if op.kind is Kind.CAST:
        return max(_CAST.get(value.dtype, 1) for value in (op.input, op.output))
    by_type = _BY_TYPE[op.kind].get(op.input.dtype, 1) if op.kind in _BY_TYPE else 1
    return max([by_type, *(version for version, needs in _BY_FEATURE.get(op.kind, {}).items() if needs(op))])
