"""LiteRT's GPU accelerator."""

from api_schemas import DeviceCosts
from service.ir.graph import Op
from service.rules.lower import copies, gather, integers, kernels, operands, rank, spell, volumes
from service.rules.simplify import cleanup, fold
from service.targets.gpu import faults, support
from service.targets.gpu.backend import Accelerator
from service.targets.pipelines import FOR_OLD_RUNTIMES, LAST, SIMPLIFY
from service.targets.target import Target

# An op's alternatives, the cheapest first.
LOWERINGS = [
    cleanup.settled_sizes,
    fold.store_densely,
    fold.fold_at_any_size,
    integers.narrow_integers,
    integers.narrow_first,
    operands.count_from_the_front,
    operands.distinct_operands,
    operands.constant_of_full_rank,
    rank.in_four_dimensions,
    rank.transpose_by_blocks,
    operands.fill_up_channels,
    kernels.dense_as_convolution,
    rank.flat_rows,
    rank.flat_batch,
    copies.pack_by_concatenation,
    copies.plain_slices,
    copies.broadcast_by_tile,
    copies.blocks_by_transpose,
    copies.pad_apart,
    copies.update_by_concatenation,
    gather.flat_gather,
    spell.spell_clamp,
    spell.spell_softmax,
    spell.spell_l2_normalization,
    spell.spell_slope,
    spell.spell_power,
    spell.spell_arg_min,
    spell.spell_add_n,
    spell.spell_cumsum,
    rank.axis_by_axis,
    rank.explicit_broadcast,
    gather.movement_by_gather,
    copies.pad_by_concatenation,
    volumes.frames_into_channels,
    kernels.crop_afterwards,
    kernels.upsample_by_depth,
    kernels.depthwise_of_one_channel,
    kernels.repeat_channels_first,
    kernels.separate_groups,
    *FOR_OLD_RUNTIMES,
    spell.compute_in_float,
    fold.unpack_weights,
]


def _rejects(op: Op) -> str | None:
    return support.refuses(op) or faults.miscomputes(op)


GPU = Target(
    "gpu",
    "LiteRT's GPU accelerator: static shapes, rank 4 at most, and only ops that it computes correctly.",
    [SIMPLIFY, [*SIMPLIFY, *LOWERINGS], LAST],
    support.refuses,
    rejects=_rejects,
    is_accelerator=True,
    unrolls=True,
    max_rank=rank.RANK,
    max_partitions=1,
    costs=DeviceCosts(op_us=3, multiply_adds_per_us=150_000, bytes_per_us=25_000, requantized_per_us=2_000),
    backend=Accelerator(),
)
