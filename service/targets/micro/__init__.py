"""TFLite Micro. The facts come from its op resolver and its reference kernels; the interpreter has the last word."""

from api_schemas import DeviceCosts
from service.ir import cost
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rules.lower import (
    copies,
    gather,
    integers,
    kernels,
    operands,
    rank,
    scatter,
    spectra,
    spell,
    substitutes,
    volumes,
)
from service.rules.schedule import memory, stripes
from service.rules.simplify import cleanup, fold
from service.targets.micro.backend import CUSTOM_KERNELS, MicroBackend
from service.targets.pipelines import FOR_OLD_RUNTIMES, FUSED_LSTMS, LAST, SIMPLIFY
from service.targets.target import Advice, Target

_NAMES = """
ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO
CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV
DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER
GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND
LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2
PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
VAR_HANDLE WHILE ZEROS_LIKE
"""
KERNELS = {Kind[name] for name in _NAMES.split()}
_FLOAT_ONLY = (Kind.CEIL, Kind.COS, Kind.FLOOR, Kind.LOG, Kind.NEG, Kind.ROUND, Kind.SIN, Kind.SQRT, Kind.SQUARE)
_CAST_FROM = (DType.INT8, DType.INT16, DType.INT32, DType.UINT32, DType.FLOAT32, DType.BOOL)
_HIGHEST_RANK = 5

LOWERINGS = [
    *FUSED_LSTMS,
    cleanup.settled_sizes,
    fold.store_densely,
    fold.fold_at_any_size,
    integers.narrow_integers,
    integers.narrow_first,
    operands.count_from_the_front,
    rank.in_four_dimensions,
    rank.transpose_by_blocks,
    rank.flat_batch,
    copies.repeat_by_concatenation,
    copies.concatenation_in_steps,
    copies.blocks_by_transpose,
    gather.flat_gather,
    gather.gather_from_numbers,
    scatter.scatter_by_concatenation,
    spectra.fourier_by_products,
    gather.movement_by_gather,
    spell.spell_clamp,
    spell.spell_power,
    substitutes.lookup_table,
    rank.axis_by_axis,
    kernels.separate_groups,
    volumes.frames_into_channels,
    *FOR_OLD_RUNTIMES,
    spell.compute_in_float,
    fold.unpack_weights,
]


def _refuses(op: Op) -> str | None:
    if op.kind not in KERNELS and op.custom_name not in CUSTOM_KERNELS:
        return "TFLite Micro has no such op"
    if not op.plain or op.graphs:
        return None
    if cost.inference_type(op) == "hybrid" and op.kind is not Kind.EMBEDDING_LOOKUP:
        return "TFLite Micro has no hybrid kernels"
    if not _takes_type(op, op.input.dtype):
        return f"TFLite Micro does not take this op on {op.input.dtype.label} tensors"
    if max(op.input.rank, op.output.rank) > _HIGHEST_RANK and not op.has(Trait.RESHAPES):
        return f"TFLite Micro takes tensors of rank {_HIGHEST_RANK} at most"
    return None


def _takes_type(op: Op, dtype: DType) -> bool:
    if op.kind is Kind.CAST:
        return dtype in _CAST_FROM
    if op.kind is Kind.QUANTIZE and op.output.dtype is DType.UINT8:
        return dtype is DType.INT8
    if op.kind in (Kind.GATHER, Kind.GATHER_ND):
        return dtype in (DType.FLOAT32, DType.INT8)
    if op.kind in _FLOAT_ONLY:
        return dtype is DType.FLOAT32
    converts = op.kind in (Kind.QUANTIZE, Kind.DEQUANTIZE) or op.has(Trait.RESHAPES)
    return dtype is not DType.FLOAT16 and (dtype is not DType.UINT8 or converts)


def _advice(op: Op) -> Advice | None:
    if any(value.dtype is DType.UINT8 for value in op.inputs):
        return Advice("Export the model with int8 in place of uint8.")
    if op.kind is Kind.CUSTOM:
        return Advice("Register a kernel for it with AddCustom, or do this step in the app.")
    return None


MICRO = Target(
    "micro",
    "TFLite Micro: only its ops, static shapes, and an op order and memory plan for a small arena.",
    [SIMPLIFY, [*SIMPLIFY, *LOWERINGS], [memory.order_for_memory], LAST, [memory.plan_memory]],
    _refuses,
    rejects=_refuses,
    advice=_advice,
    is_accelerator=True,
    is_host=True,
    has_signatures=False,
    arena_rules=[stripes.compute_in_stripes],
    lowers_only_to_gain=True,
    max_rank=_HIGHEST_RANK,
    costs=DeviceCosts(op_us=10, multiply_adds_per_us=200, bytes_per_us=100, factors={"float": 4}),
    # Weights that are unpacked first would fill the arena.
    precisions=("int8",),
    backend=MicroBackend(),
)
