"""Arm's Ethos-U NPUs. The facts come from Vela's report of supported operators; Vela has the last word."""

from functools import partial

from api_schemas import DeviceCosts
from service.ir import dims
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rules.lower import copies, gather, kernels, rank, substitutes
from service.rules.schedule import stripes
from service.rules.simplify import cleanup, fold
from service.targets.ethos_u.backend import Vela
from service.targets.pipelines import FOR_OLD_RUNTIMES, FUSED_LSTMS, LAST, SIMPLIFY
from service.targets.target import Advice, Target

_ON_EVERY_NPU = """
ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D ELU EXP EXPAND_DIMS FULLY_CONNECTED
GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG PACK PAD PADV2 PRELU
QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
REVERSE_V2 RSQRT SLICE SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE
TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
"""
_ON_U85 = """
CAST DIV EQUAL GATHER GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR NOT_EQUAL REDUCE_ALL
REDUCE_ANY SCATTER_ND SELECT SELECT_V2
"""
_RESIZE_FACTORS = (2, 4, 8)

LOWERINGS = [
    *FUSED_LSTMS,
    cleanup.settled_sizes,
    fold.store_densely,
    fold.fold_at_any_size,
    rank.in_four_dimensions,
    rank.transpose_by_blocks,
    copies.blocks_by_transpose,
    copies.repeat_by_concatenation,
    copies.broadcast_by_tile,
    copies.plain_slices,
    copies.update_by_concatenation,
    gather.gather_as_movement,
    substitutes.depth_by_transpose,
    substitutes.bilinear_by_convolution,
    rank.flat_rows,
    rank.flat_batch,
    rank.axis_by_axis,
    kernels.upsample_by_depth,
    kernels.separate_groups,
    *FOR_OLD_RUNTIMES,
]


def _resizes_evenly(op: Op) -> bool:
    old, new = (dims.example(value.shape[1:3]) for value in (op.input, op.output))
    less = int(op.options["align_corners"])
    return old == (1, 1) or any(
        all((a - less) * n == b - less for a, b in zip(old, new, strict=True)) for n in _RESIZE_FACTORS
    )


def _refuses(kinds: set[Kind], op: Op) -> str | None:
    if op.kind not in kinds:
        return "the NPU has no such op"
    if any(value.dtype.is_float for value in op.inputs + op.outputs):
        return "the NPU computes only integers"
    if not op.plain:
        return None
    if max(op.input.rank, op.output.rank) > rank.RANK and not op.has(Trait.RESHAPES):
        return "the NPU takes tensors of rank 4 at most"
    is_resize = op.kind in (Kind.RESIZE_BILINEAR, Kind.RESIZE_NEAREST_NEIGHBOR)
    if is_resize and Kind.GATHER not in kinds and not _resizes_evenly(op):
        return "the NPU resizes both axes by 2, 4 or 8"
    return None


def _advice(op: Op) -> Advice:
    if op.kind in (Kind.QUANTIZE, Kind.DEQUANTIZE) and (op.input.producer is None or op.output.is_output):
        return Advice("io=quantize makes float inputs and outputs integer.", "io=quantize")
    if any(value.dtype.is_float for value in op.inputs + op.outputs):
        return Advice("Quantize this step, as quantize=int8 does for a float model.", "quantize=int8")
    return Advice("Export this step with other ops, or leave it to the CPU.")


def for_npu(npu: str) -> Target:
    refuses = partial(_refuses, {Kind[name] for name in (_ON_EVERY_NPU + _ON_U85 * ("u85" in npu)).split()})
    return Target(
        "ethos-u",
        "Arm's Ethos-U NPUs: forms that Vela keeps off the CPU. The result is ready for Vela, not compiled by it.",
        [SIMPLIFY, [*SIMPLIFY, *LOWERINGS], LAST],
        refuses,
        rejects=refuses,
        advice=_advice,
        is_accelerator=True,
        has_signatures=False,
        arena_rules=[stripes.compute_in_stripes],
        precisions=("int8",),
        lowers_only_to_gain=True,
        max_rank=rank.RANK,
        costs=DeviceCosts(
            op_us=1,
            multiply_adds_per_us=200 * int(npu.rpartition("-")[2]),
            bytes_per_us=2_000,
            transfer_us=10,
            transfer_bytes_per_us=100_000,
        ),
        backend=Vela(npu),
    )
