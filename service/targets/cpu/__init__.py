"""LiteRT on a CPU, with XNNPACK and without. The thresholds come from timing ops alone, as an inspection does.

They decide for every processor at once. With `tune`, each of their choices is timed on the worker instead.
"""

from api_schemas import DeviceCosts
from api_schemas.options import PRECISIONS
from service.ir import dims, lstm
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rules.lower import copies, gather, kernels, products, spell, volumes, winograd
from service.rules.lower.lstm import fuse_lstm_loop
from service.rules.simplify import quantization
from service.targets.cpu import xnnpack
from service.targets.pipelines import FOR_OLD_RUNTIMES, LAST, SIMPLIFY
from service.targets.target import Target

# Below this many elements, the plain kernel costs less than the ops that would replace it.
_SMALL = 256
_CHEAP_TO_COPY = 4096
_MANY_ROWS, _MANY_TAPS, _MANY_CHANNELS = 512, 9, 16
_SMALL_STATE = 32
_SLOW_ANYWHERE = (Kind.BROADCAST_TO, Kind.CONV_3D, Kind.TRANSPOSE_CONV, Kind.PADV2, Kind.LOG_SOFTMAX, Kind.SOFTMAX)
_ONLY_WHEN_SMALL = (Kind.LOG_SOFTMAX, Kind.L2_NORMALIZATION)

FASTER_FORMS = [
    fuse_lstm_loop,
    quantization.int32_accumulator,
    kernels.depthwise_of_one_channel,
    kernels.depthwise_in_pieces,
    kernels.taps_into_channels,
    kernels.one_channel_by_depthwise,
    kernels.upsample_by_depth,
    volumes.frames_into_channels,
    spell.spell_softmax,
    spell.spell_clamp,
    spell.compute_in_float,
    copies.repeat_by_concatenation,
    copies.broadcast_by_tile,
    copies.pad_with_zeros,
    copies.pack_by_concatenation,
    copies.concatenation_in_steps,
    copies.unpack_by_split,
    copies.plain_slices,
]


def _refuses(op: Op) -> str | None:
    if op.kind is Kind.UNKNOWN:
        return "it is newer than the installed LiteRT"
    if op.kind is Kind.CUSTOM:
        flex = op.custom_name.startswith("Flex")
        return "it needs the Flex delegate" if flex else "it is a custom op, which the app must register"
    return None


def _splits_a_partition(op: Op) -> bool:
    """Whether XNNPACK could run on through this op, if it were a few ops that it takes."""
    makers = [value.producer for value in op.data_inputs]
    readers = [user for value in op.outputs for user in value.users]
    few = len(op.outputs) <= xnnpack.MOST_PARTS and len(op.data_inputs) <= 2 * copies.MOST_JOINED
    few = few and (len(op.data_inputs) <= copies.MOST_JOINED or op.output.size <= _CHEAP_TO_COPY)
    return few and all(maker and xnnpack.takes(maker) for maker in makers) and any(map(xnnpack.takes, readers))


def _slow_in_xnnpack(op: Op) -> str | None:
    if op.kind is Kind.DEPTHWISE_CONV_2D:
        _, height, width, channels = dims.example(op.inputs[1].shape)
        if op.input.shape[3] == 1 < channels:
            return "XNNPACK has no depthwise kernel that multiplies channels"
        if height * width > kernels.MOST_DEPTHWISE_TAPS:
            return "XNNPACK has no depthwise kernel for so many taps"
    if op.kind is Kind.CONV_2D and kernels.axis_to_gather(op):
        return "integer kernels waste most of their work on so few channels"
    if op.kind is Kind.CONV_2D and op.output.shape[3] == 1 and op.inputs[1].dtype is DType.FLOAT32:
        _, height, width, channels = dims.example(op.inputs[1].shape)
        if _MANY_TAPS <= height * width <= kernels.MOST_DEPTHWISE_TAPS and channels >= _MANY_CHANNELS:
            return "XNNPACK computes 8 to 32 output channels at once, and would discard all but one"
    if op.kind is Kind.SOFTMAX and op.input.rank:
        depth = op.input.shape[-1]
        if isinstance(depth, int) and 0 < depth <= spell.SHORT_ROW and op.input.size // depth >= _MANY_ROWS:
            return "XNNPACK is slow on so many short rows"
    return None


def _is_slow(op: Op) -> str | None:
    if not op.plain or op.graphs or not (op.output.dtype is DType.FLOAT32 or xnnpack.is_eight_bit(op.output)):
        return None
    if xnnpack.takes(op):
        return _slow_in_xnnpack(op) if op.output.size >= _SMALL or not op.output.is_static else None
    computes_integers = op.output.quant is not None and not op.has(Trait.MOVES)
    if op.output.size >= _SMALL and (computes_integers or op.kind in _SLOW_ANYWHERE):
        return "XNNPACK does not take it, and the plain kernel is slow"
    if op.kind not in _ONLY_WHEN_SMALL and op.id >= 0 and _splits_a_partition(op):
        return "XNNPACK does not take it, so it splits the graph"
    return None


def _is_undelegated(op: Op) -> str | None:
    if lstm.is_a_reset(op):
        return None
    if lstm.starts_from_zeros(op):
        is_small = op.inputs[lstm.STATES][0].size <= _SMALL_STATE
        return None if is_small else "for so many units, a loop over XNNPACK's kernels is faster"
    if op.graphs or (op.kind in _ONLY_WHEN_SMALL and op.output.size < _SMALL) or xnnpack.takes(op):
        return None
    # XNNPACK takes nothing of other types, so there is no partition to split.
    return "XNNPACK does not take it" if op.output.dtype is DType.FLOAT32 or xnnpack.is_eight_bit(op.output) else None


CPU = Target(
    "cpu",
    "LiteRT's CPU kernels and XNNPACK.",
    [SIMPLIFY, [*FOR_OLD_RUNTIMES, *SIMPLIFY, *FASTER_FORMS], LAST],
    _refuses,
    rejects=_is_slow,
    dislikes=_is_undelegated,
    is_host=True,
    precisions=PRECISIONS,
    alternatives=[
        winograd.winograd_convolution,
        products.explicit_transpose,
        products.merged_products,
        products.weights_on_the_left,
        gather.gather_as_movement,
        *(rule for rule in FASTER_FORMS if rule.lowers),
    ],
    costs=DeviceCosts(op_us=0.5, multiply_adds_per_us=15_000, bytes_per_us=8_000, factors={"int8": 0.5, "uint8": 0.5}),
)
