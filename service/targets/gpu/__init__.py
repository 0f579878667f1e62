"""LiteRT's GPU accelerator, and beside it the classic GPU delegate."""

from dataclasses import replace

from api_schemas import DeviceCosts
from service.ir.graph import Op
from service.rules.lower import (
    copies,
    floats,
    gather,
    integers,
    kernels,
    operands,
    precision,
    products,
    rank,
    scatter,
    spectra,
    spell,
    tables,
    volumes,
)
from service.rules.simplify import cleanup, control, fold
from service.targets.gpu import classic, faults, support
from service.targets.gpu.backend import Accelerator
from service.targets.pipelines import FOR_OLD_RUNTIMES, LAST, SIMPLIFY
from service.targets.target import Companion, Target

# These rules keep numbers inside the range of fp16, which is the default precision of both back ends.
_IN_RANGE = [precision.sum_as_mean, precision.factor_in_steps, integers.whole_division]
_SIMPLIFY = [*_IN_RANGE, floats.float_round_trip, *SIMPLIFY]
# An op's alternatives, the cheapest first.
LOWERINGS = [
    cleanup.settled_sizes,
    fold.store_densely,
    fold.fold_at_any_size,
    control.branch_by_selection,
    tables.table_in_blocks,
    integers.narrow_integers,
    integers.narrow_first,
    integers.cast_past_int64,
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
    scatter.scatter_by_concatenation,
    scatter.scatter_by_product,
    spectra.fourier_by_products,
    spell.spell_clamp,
    spell.spell_softmax,
    spell.spell_l2_normalization,
    spell.spell_slope,
    spell.spell_power,
    spell.spell_arg_min,
    spell.spell_add_n,
    spell.spell_cumsum,
    floats.integers_in_float,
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


_FOR_CLASSIC = [
    products.constant_batch_as_layer,
    products.explicit_transpose,
    products.batch_of_one,
    operands.broadcasting_select,
    floats.computed_condition,
    floats.one_hot_by_comparison,
    operands.true_depth_multiplier,
    operands.computed_twin,
    operands.full_factor_first,
    operands.scalar_by_squeeze,
    floats.logic_in_float,
    floats.compare_in_float,
    floats.cast_through_float,
    floats.arg_max_by_comparison,
    gather.lookup_as_product,
    gather.gather_as_lookup,
    spell.spell_rounding,
]
CLASSIC = Companion(
    classic.TITLE,
    classic.refuses,
    classic.stops,
    classic.miscomputes,
    [
        ([*_SIMPLIFY, *_FOR_CLASSIC, *LOWERINGS], classic.rejects),
        # Other rules would undo these, so they come last.
        ([floats.cast_by_selection, floats.comparison_for_each_reader], classic.refuses_in_place),
    ],
)


def _rejects(op: Op) -> str | None:
    return support.refuses(op) or faults.miscomputes(op)


def miscomputations(op: Op) -> list[str]:
    """What each back end would take and then get wrong about the op."""
    found = (
        None if support.refuses(op) else faults.miscomputes(op),
        None if classic.refuses(op) or classic.stops(op) else classic.miscomputes(op),
    )
    return list(filter(None, found))


def _beyond_fp16(op: Op) -> str | None:
    return "its factor would be infinite in fp16" if precision.large_factor(op) else None


GPU = Target(
    "gpu",
    "LiteRT's GPU accelerator: static shapes, rank 4 at most, and only ops that it computes correctly.",
    [_SIMPLIFY, [*_SIMPLIFY, operands.own_tensor_for_each_output, *LOWERINGS], LAST],
    support.refuses,
    rejects=_rejects,
    dislikes=lambda op: _beyond_fp16(op) or classic.rejects(op),
    is_accelerator=True,
    unrolls=True,
    max_rank=rank.RANK,
    max_partitions=1,
    # Integer activations only add conversions on a GPU, and the classic delegate has no int4.
    precisions=("dynamic", "weights", "fp16"),
    costs=DeviceCosts(op_us=3, multiply_adds_per_us=150_000, bytes_per_us=25_000, requantized_per_us=2_000),
    fp16_repairs=[
        precision.rescaled_norm,
        precision.softmax_of_masked_rows,
        precision.mean_before_a_layer,
        precision.mean_in_steps,
    ],
    backend=Accelerator(),
    companion=CLASSIC,
)
FOR_BACKEND = {
    "both": GPU,
    "accelerator": replace(GPU, dislikes=_beyond_fp16, companion=replace(CLASSIC, stages=[])),
    "classic": replace(GPU, companion=replace(CLASSIC, leads=True)),
}
