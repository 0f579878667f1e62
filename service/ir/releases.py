"""Which LiteRT (TensorFlow Lite) release first ran each version of each op, and what versions do not tell."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from service.ir.graph import Op, Value
from service.ir.kernel_gaps import gaps
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

Release = tuple[int, int, int]
DEFAULT_RUNTIME: Release = (2, 9, 0)

# The first entry is for op version 1. The figures are those of LiteRT's converter (runtime_version.cc).
_FIRST_RELEASES = {
    Kind.ABS: "1.13 2.4 2.5 2.6 2.12",
    Kind.ADD: "1.5 1.14 2.4 2.6 2.13 2.23",
    Kind.ADD_N: "1.14",
    Kind.ARG_MAX: "1.9 1.14 2.9",
    Kind.ARG_MIN: "1.9 1.14 2.9",
    Kind.ASSIGN_VARIABLE: "2.6",
    Kind.ATAN2: "2.10",
    Kind.AVERAGE_POOL_2D: "1.5 1.14 2.3",
    Kind.BATCH_MATMUL: "2.3 2.3 2.4 2.5",
    Kind.BATCH_TO_SPACE_ND: "1.6 1.14 2.3 2.12",
    Kind.BIDIRECTIONAL_SEQUENCE_LSTM: "1.14 1.14 1.14",
    Kind.BIDIRECTIONAL_SEQUENCE_RNN: "1.14 1.14 2.3",
    Kind.BITCAST: "2.13",
    Kind.BITWISE_XOR: "2.13",
    Kind.BROADCAST_ARGS: "2.6",
    Kind.BROADCAST_TO: "2.5 2.5 2.5 2.23",
    Kind.BUCKETIZE: "2.8",
    Kind.CALL_ONCE: "2.5",
    Kind.CAST: "1.5 2.7 2.8 2.9 2.12 2.15 2.17 2.21 2.23",
    Kind.CEIL: "1.14",
    Kind.COMPLEX_ABS: "2.5",
    Kind.CONCATENATION: "1.5 1.14 2.3 2.14 2.21 2.23 2.23",
    Kind.CONV_2D: "1.5 1.14 1.14 2.3 2.4 2.9 2.11 2.15",
    Kind.CONV_3D: "2.5",
    Kind.CONV_3D_TRANSPOSE: "2.6",
    Kind.COS: "1.14 2.23",
    Kind.CUMSUM: "2.4",
    Kind.DENSIFY: "2.2",
    Kind.DEPTHWISE_CONV_2D: "1.5 1.12 1.14 2.2 2.3 2.3 2.11",
    Kind.DEPTH_TO_SPACE: "2.1 2.5",
    Kind.DEQUANTIZE: "1.13.1 1.14 1.15 2.2 2.7 2.18 2.21 2.22 2.23",
    Kind.DILATE: "2.15",
    Kind.DIV: "1.6 2.3",
    Kind.DYNAMIC_UPDATE_SLICE: "2.9 2.17 2.19 2.20 2.21 2.22",
    Kind.ELU: "1.14",
    Kind.EMBEDDING_LOOKUP: "1.13 1.14 1.14 2.18 2.21",
    Kind.EMBEDDING_LOOKUP_SPARSE: "1.5",
    Kind.EQUAL: "1.14 1.14 2.3 2.13 2.21",
    Kind.EXP: "1.7 2.12",
    Kind.EXPAND_DIMS: "1.10",
    Kind.FAKE_QUANT: "1.5 1.10",
    Kind.FILL: "1.13 2.3 2.5 2.12 2.23",
    Kind.FLOOR: "1.9",
    Kind.FLOOR_DIV: "1.14 1.14 2.13",
    Kind.FLOOR_MOD: "1.13 2.13",
    Kind.FULLY_CONNECTED: "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18 2.21",
    Kind.GATHER: "1.6 1.14 1.15 2.4 2.5 2.13 2.15 2.23",
    Kind.GATHER_ND: "1.14 2.3 2.5 2.13 2.16 2.23",
    Kind.GELU: "2.9 2.9 2.23",
    Kind.GREATER: "1.14 1.14",
    Kind.GREATER_EQUAL: "1.14 1.14 2.13",
    Kind.HARD_SWISH: "1.15",
    Kind.HASHTABLE: "2.5",
    Kind.HASHTABLE_FIND: "2.5",
    Kind.HASHTABLE_IMPORT: "2.5",
    Kind.HASHTABLE_LOOKUP: "1.5",
    Kind.HASHTABLE_SIZE: "2.5",
    Kind.IF: "1.15",
    Kind.IMAG: "2.5",
    Kind.L2_NORMALIZATION: "1.5 1.14",
    Kind.L2_POOL_2D: "1.5",
    Kind.LEAKY_RELU: "1.13.1 2.3",
    Kind.LESS: "1.14 1.14 2.13",
    Kind.LESS_EQUAL: "1.14 1.14",
    Kind.LOCAL_RESPONSE_NORMALIZATION: "1.5",
    Kind.LOG: "1.14 2.15",
    Kind.LOGICAL_AND: "1.11",
    Kind.LOGICAL_NOT: "1.11",
    Kind.LOGICAL_OR: "1.11",
    Kind.LOGISTIC: "1.14 1.14 2.3",
    Kind.LOG_SOFTMAX: "1.14 1.14",
    Kind.LSH_PROJECTION: "1.5",
    Kind.LSTM: "1.7 1.10 1.14 2.3",
    Kind.MATRIX_DIAG: "1.14",
    Kind.MATRIX_SET_DIAG: "1.14",
    Kind.MAXIMUM: "1.14 1.14 2.3 2.3",
    Kind.MAX_POOL_2D: "1.5 1.14 2.3",
    Kind.MEAN: "1.6 1.14 2.4",
    Kind.MINIMUM: "1.14 1.14 2.3 2.3",
    Kind.MIRROR_PAD: "1.13.1 2.3 2.12",
    Kind.MUL: "1.5 1.14 1.15 2.3 2.6 2.11 2.13 2.23",
    Kind.MULTINOMIAL: "2.8",
    Kind.NEG: "1.9",
    Kind.NON_MAX_SUPPRESSION_V4: "2.1",
    Kind.NON_MAX_SUPPRESSION_V5: "2.1",
    Kind.NOT_EQUAL: "1.14 1.14 2.3 2.21",
    Kind.ONE_HOT: "1.11",
    Kind.PACK: "1.11 1.14 2.3 2.13 2.23",
    Kind.PAD: "1.5 1.14 2.4 2.6 2.20 2.23",
    Kind.PADV2: "1.9 1.14 2.4 2.6 2.20 2.23",
    Kind.POW: "1.10",
    Kind.PRELU: "1.8",
    Kind.QUANTIZE: "1.14 1.15 2.7 2.21 2.21 2.21",
    Kind.RANDOM_STANDARD_NORMAL: "2.8",
    Kind.RANDOM_UNIFORM: "2.8",
    Kind.RANGE: "1.13 2.14",
    Kind.RANK: "1.14",
    Kind.READ_VARIABLE: "2.6",
    Kind.REAL: "2.5",
    Kind.REDUCE_ALL: "2.6",
    Kind.REDUCE_ANY: "1.11",
    Kind.REDUCE_MAX: "1.11 1.14 2.5",
    Kind.REDUCE_MIN: "1.11 1.14 2.5",
    Kind.REDUCE_PROD: "1.11 2.6",
    Kind.REDUCE_WINDOW: "2.15",
    Kind.RELU: "1.5 2.1 2.5",
    Kind.RELU6: "1.5 1.14 2.5",
    Kind.RELU_0_TO_1: "2.10",
    Kind.RELU_N1_TO_1: "1.5",
    Kind.RESHAPE: "1.5",
    Kind.RESIZE_BILINEAR: "1.7 1.14 2.2 2.5",
    Kind.RESIZE_NEAREST_NEIGHBOR: "1.13.1 1.14 2.3 2.4",
    Kind.REVERSE_SEQUENCE: "1.14",
    Kind.REVERSE_V2: "1.14 2.2 2.5 2.23",
    Kind.RFFT2D: "2.5",
    Kind.RIGHT_SHIFT: "2.13",
    Kind.RNN: "1.5 1.14 2.3",
    Kind.ROUND: "1.14",
    Kind.RSQRT: "1.10 2.5 2.15",
    Kind.SCATTER_ND: "2.1",
    Kind.SEGMENT_SUM: "2.2",
    Kind.SELECT: "1.14 1.14 2.12 2.12",
    Kind.SELECT_V2: "2.2 2.12",
    Kind.SHAPE: "1.10",
    Kind.SIGN: "2.11 2.12",
    Kind.SIN: "1.9 2.23",
    Kind.SKIP_GRAM: "1.5",
    Kind.SLICE: "1.14 1.14 1.14 2.4 2.5 2.14 2.21 2.23",
    Kind.SOFTMAX: "1.5 1.14 2.3 2.23",
    Kind.SPACE_TO_BATCH_ND: "1.6 1.14 2.3 2.12",
    Kind.SPACE_TO_DEPTH: "1.5 1.14",
    Kind.SPARSE_TO_DENSE: "1.9 1.14 1.15",
    Kind.SPLIT: "1.5 1.14 1.14 2.3 2.23",
    Kind.SPLIT_V: "1.13.1 2.3 2.23",
    Kind.SQRT: "1.10 2.21",
    Kind.SQUARE: "1.12",
    Kind.SQUARED_DIFFERENCE: "1.13.1 2.5",
    Kind.SQUEEZE: "1.6 2.5",
    Kind.STABLEHLO_ADD: "2.16",
    Kind.STABLEHLO_AND: "2.17",
    Kind.STABLEHLO_CASE: "2.17",
    Kind.STABLEHLO_CBRT: "2.17",
    Kind.STABLEHLO_COMPOSITE: "2.17",
    Kind.STABLEHLO_GATHER: "2.16",
    Kind.STABLEHLO_MAXIMUM: "2.16",
    Kind.STABLEHLO_MINIMUM: "2.16",
    Kind.STABLEHLO_MULTIPLY: "2.16",
    Kind.STABLEHLO_PAD: "2.16",
    Kind.STABLEHLO_REDUCE_WINDOW: "2.16",
    Kind.STABLEHLO_RNG_BIT_GENERATOR: "2.15",
    Kind.STABLEHLO_SCATTER: "2.15",
    Kind.STABLEHLO_SHIFT_LEFT: "2.17",
    Kind.STRIDED_SLICE: "1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14",
    Kind.SUB: "1.6 1.14 2.3 2.4 2.4",
    Kind.SUM: "1.10 1.15",
    Kind.SVDF: "1.5 1.14 2.2 2.3",
    Kind.TANH: "1.14 1.14 2.3",
    Kind.TILE: "1.10.1 2.2 2.8",
    Kind.TOPK_V2: "1.7 1.14 2.13",
    Kind.TRANSPOSE: "1.6 1.14 1.15 2.3 2.4 2.12 2.14.4 2.22 2.23",
    Kind.TRANSPOSE_CONV: "1.9 2.2 2.3 2.13 2.15",
    Kind.UNIDIRECTIONAL_SEQUENCE_LSTM: "1.13.1 1.14 2.3 2.12",
    Kind.UNIDIRECTIONAL_SEQUENCE_RNN: "1.14 1.14 2.3",
    Kind.UNIQUE: "1.14",
    Kind.UNPACK: "1.11 1.14 2.2 2.3 2.22 2.23",
    Kind.UNSORTED_SEGMENT_MAX: "2.10",
    Kind.UNSORTED_SEGMENT_MIN: "2.11",
    Kind.UNSORTED_SEGMENT_PROD: "2.10",
    Kind.UNSORTED_SEGMENT_SUM: "2.10",
    Kind.VAR_HANDLE: "2.6",
    Kind.WHERE: "1.14 2.8",
    Kind.WHILE: "1.15",
    Kind.ZEROS_LIKE: "1.12",
}


def parse_release(text: str) -> Release:
    major, minor, patch = (*map(int, text.split(".")), 0, 0)[:3]
    return major, minor, patch


def release_text(release: Release) -> str:
    return ".".join(map(str, release))


_RELEASES = {kind: [parse_release(text) for text in texts.split()] for kind, texts in _FIRST_RELEASES.items()}
OLDEST = min(min(releases) for releases in _RELEASES.values())
LATEST = max(max(releases) for releases in _RELEASES.values())


def first_release(kind: Kind, version: int) -> Release:
    if kind is Kind.CUSTOM:
        return OLDEST
    releases = _RELEASES.get(kind, [])
    return releases[max(version, 1) - 1] if max(version, 1) <= len(releases) else LATEST


_READS_INT4 = (Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL, Kind.CONV_2D, Kind.EMBEDDING_LOOKUP)
FIRST_TO_KEEP_UNPACKED = (2, 19, 0)


class Need(NamedTuple):
    release: Release
    feature: str


def _features(op: Op, also_read: Container[Value]) -> Iterator[Need]:
    """Older releases load these without a word, and then fail or give wrong numbers."""
    if op.kind is Kind.SPLIT and not all(each.users or each.is_output or each in also_read for each in op.outputs):
        yield Need((2, 12, 0), "an output that nothing reads")
    weights = op.optional(1) if op.kind in (Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL) else None
    if weights and weights.quant and weights.quant.per_axis:
        yield Need((2, 11, 0) if op.kind is Kind.FULLY_CONNECTED else (2, 17, 0), "a scale for each channel")
    if op.kind in _READS_INT4 and len(op.inputs) > 1 and op.inputs[1].dtype in (DType.INT4, DType.INT2):
        yield from _four_bit_features(op, op.inputs[1])


def _four_bit_features(op: Op, weights: Value) -> Iterator[Need]:
    """Each release is the oldest that was seen to give the right numbers, both with XNNPACK and without."""
    if weights.exotic:
        yield Need((2, 20, 0), "blockwise weights")
    elif op.kind in (Kind.CONV_2D, Kind.FULLY_CONNECTED) and op.input.dtype is DType.FLOAT32:
        yield Need((2, 19, 0) if op.kind is Kind.CONV_2D else (2, 14, 0), "int4 weights and float inputs")


def _known_need(op: Op, also_read: Container[Value] = ()) -> Need:
    closed = (Need((2, 14, 0), gap.feature) for gap in gaps(op) if not gap.is_in_2_14)
    return max((Need(first_release(op.kind, op.version), f"version {op.version}"), *_features(op, also_read), *closed))


def need_of(op: Op, also_read: Container[Value] = ()) -> Need:
    """The newest thing about the op. An op that is in no graph yet has no readers, so `also_read` stands for them.

    What fails on 2.14 too was seen to work only on the latest release.
    """
    return max((_known_need(op, also_read), *(Need(LATEST, gap.feature) for gap in gaps(op) if gap.is_in_2_14)))


def reads_in_place(op: Op) -> bool:
    """Whether XNNPACK may read this op's constants where the delegate unpacked them. A layer's weights are copied.

    Before `FIRST_TO_KEEP_UNPACKED`, the next subgraph's constants are unpacked over them.
    """
    is_copied = op.kind in (Kind.PRELU, Kind.GATHER, Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP)
    return not is_copied and (op.has(Trait.ELEMENTWISE) or op.has(Trait.MOVES) or op.kind is Kind.BATCH_MATMUL)


def implied_runtime(ops: Iterable[Op]) -> Release:
    """The release that an app which runs these ops surely has. It may be older than `oldest_runtime`."""
    return max((_known_need(op).release for op in ops), default=OLDEST)


def oldest_runtime(ops: Iterable[Op]) -> Release:
    return max((need_of(op).release for op in ops), default=OLDEST)
