"""Android's NNAPI, with the limits that LiteRT's delegate for it checks (nnapi_delegate.cc)."""

from api_schemas import DeviceProfile
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.types import DType
from service.targets import profiles

# NNAPI 1.3, less PACK, SQUARED_DIFFERENCE and MEAN, which its drivers lack or run slowly.
_OPS = """
ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_TO_SPACE_ND CAST CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE
DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FULLY_CONNECTED GATHER GREATER GREATER_EQUAL
HARD_SWISH L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND
LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX LSTM MAXIMUM MAX_POOL_2D MINIMUM MUL NEG NOT_EQUAL PAD PADV2 POW PRELU
QUANTIZE REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR
RESIZE_NEAREST_NEIGHBOR RSQRT SELECT SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SQRT SQUARE SQUEEZE
STRIDED_SLICE SUB SUM SVDF TANH TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
"""
_USUAL_VERSION = 2
_NEWEST_VERSIONS = {
    kind: version
    for version, kinds in {
        1: """ABS CAST DIV ELU EMBEDDING_LOOKUP EXP EXPAND_DIMS FILL FLOOR L2_POOL_2D LEAKY_RELU
           LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX POW PRELU REDUCE_PROD RESHAPE
           SIN SQRT SQUEEZE SUM SVDF TILE""",
        3: "DEPTHWISE_CONV_2D LSTM MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT SUB",
        4: "TRANSPOSE_CONV",
        5: "CONV_2D FULLY_CONNECTED",
    }.items()
    for kind in kinds.split()
}
_ONLY_FLOAT = (Kind.ABS, Kind.EXP, Kind.LOG, Kind.POW, Kind.SIN, Kind.SQRT, Kind.L2_POOL_2D)
_FLOAT_OR_EIGHT_BIT = (
    *(Kind.AVERAGE_POOL_2D, Kind.MAX_POOL_2D, Kind.HARD_SWISH, Kind.SOFTMAX, Kind.LOGISTIC, Kind.STRIDED_SLICE),
    *(
        Kind.RESIZE_BILINEAR,
        Kind.RESIZE_NEAREST_NEIGHBOR,
        Kind.RELU,
        Kind.RELU6,
        Kind.RELU_N1_TO_1,
        Kind.PAD,
        Kind.PADV2,
    ),
)


def _limits(op: Op) -> str | None:
    if op.version > (newest := _NEWEST_VERSIONS.get(op.kind.name, _USUAL_VERSION)):
        return f"NNAPI's delegate takes this op up to version {newest}"
    types = [DType.FLOAT32, *((DType.INT8, DType.UINT8) if op.kind in _FLOAT_OR_EIGHT_BIT else ())]
    if op.kind in (*_ONLY_FLOAT, *_FLOAT_OR_EIGHT_BIT) and op.inputs and op.inputs[0].dtype not in types:
        return f"NNAPI does not take this op on {op.inputs[0].dtype.label} tensors"
    return None


NNAPI = profiles.target(
    "nnapi",
    "Android's NNAPI, by its list of ops and its delegate's limits. Not run on a device.",
    DeviceProfile(
        name="NNAPI",
        ops=_OPS.split(),
        types=["float32", "int8", "uint8", "int32", "bool"],
        explicit_bias=True,
        max_partitions=3,
    ),
    _limits,
)
