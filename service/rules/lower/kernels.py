"""Convolutions that run slowly as they are, in forms that have fast kernels."""

from functools import reduce
from typing import Any

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import is_float, stored
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.releases import need_of
from service.ir.types import Array, DType, Padding, Quant
from service.rewrite import Outcome, RuleBuilder, lowering

MOST_DEPTHWISE_TAPS = 25
_MOST_PIECES = 6
_MOST_GROUPS = 64
# Integer kernels take input channels and make output channels this many at a time, however few there are.
_DEPTH_AT_ONCE, _OUTPUTS_AT_ONCE = 8, 16
POINTWISE: dict[str, Any] = {
    "padding": Padding.VALID,
    **dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1),
}


def _stored_weights(op: Op) -> tuple[Array, Quant | None]:
    source = stored(op.inputs[1])
    if source.data is None or not source.data.size:
        raise CannotBuild("the weights are not a plain constant")
    return source.data, source.quant


def _zeros(build: RuleBuilder, count: int) -> Value:
    return build.constant(np.zeros(count), DType.FLOAT32)


def _centred_parts(taps: range, most: int) -> list[range]:
    """Evenly spaced parts of at most `most` taps, all with the same centre, so that one padding rule suits them."""
    if len(taps) <= most:
        return [taps]
    ways = (
        [[taps[:: len(taps) - 1], *_centred_parts(taps[1:-1], most)]]
        if len(taps) < 2 * most + 2 or len(taps) % 2 == 0
        else []
    )
    if len(taps) % 2:
        ways.append(_centred_parts(taps[::2], most) + _centred_parts(taps[1::2], most))
    return min(ways, key=len)


def _pieces(height: int, width: int) -> list[tuple[range, range]]:
    def with_rows(most: int) -> list[tuple[range, range]]:
        rows = _centred_parts(range(height), most)
        return [(a, b) for a in rows for b in _centred_parts(range(width), MOST_DEPTHWISE_TAPS // len(a))]

    return min(map(with_rows, (2, 3, 5, 12) if width > 1 else (MOST_DEPTHWISE_TAPS,)), key=len)


@lowering(Kind.DEPTHWISE_CONV_2D)
def depthwise_in_pieces(op: Op, build: RuleBuilder) -> Outcome:
    """A depthwise convolution of over 25 taps becomes a sum of smaller ones, which have a kernel of their own."""
    if not (is_float(op.input) and is_float(op.inputs[1])) or op.inputs[1].shape[3] != op.input.shape[3]:
        return None
    weights, quant = _stored_weights(op)
    same = op.options["padding"] == Padding.SAME
    if (same and (op.options["stride_h"], op.options["stride_w"]) != (1, 1)) or max(weights.shape[1:3]) > 128:
        return None
    pieces = _pieces(*weights.shape[1:3])
    if not 1 < len(pieces) <= _MOST_PIECES:
        return None
    bias = linear_layers.bias_operand(op)
    zeros = _zeros(build, weights.shape[3])
    sums: list[Value] = []
    for piece in pieces:
        changes, margins = {"fused_activation_function": 0}, {}
        for axis, letter, taps in zip((1, 2), "hw", piece, strict=True):
            dilation = op.options.get(f"dilation_{letter}_factor", 1)
            changes[f"dilation_{letter}_factor"] = dilation * taps.step if len(taps) > 1 else 1
            if taps.start and not same:
                size = op.input.shape[axis]
                if not isinstance(size, int):
                    return None
                margins[axis] = range(taps.start * dilation, size - taps.start * dilation)
        part = linear_layers.restored(
            build, op.inputs[1], build.constant(weights[:, piece[0]][:, :, piece[1]], quant=quant)
        )
        operands = [build.slice(op.input, margins), part, zeros if sums or bias is None else bias]
        sums.append(build.copy(op, operands, None, **changes))
    rest = reduce(lambda a, b: build.op(Kind.ADD, a, b), sums[:-1])
    return build.op(Kind.ADD, rest, sums[-1], fused_activation_function=op.activation)


@lowering(Kind.DEPTHWISE_CONV_2D)
def depthwise_of_one_channel(op: Op, build: RuleBuilder) -> Outcome:
    """A depthwise convolution of a single channel is an ordinary one."""
    if op.input.shape[3] != 1 or stored(op.inputs[1]).data is None:
        return None
    options = {name: setting for name, setting in op.options.items() if name != "depth_multiplier"}
    return build.op(
        Kind.CONV_2D, op.input, build.transpose(op.inputs[1], (3, 1, 2, 0)), *op.inputs[2:], like=op.output, **options
    )


def _integer_work(taps: int, depth: int, outputs: int) -> int:
    return taps * -(-depth // _DEPTH_AT_ONCE) * -(-outputs // _OUTPUTS_AT_ONCE)


def axis_to_gather(op: Op) -> int | None:
    """The axis whose taps are better made channels first, if that at least halves an integer kernel's work."""
    outputs, *taps, depth = dims.example(op.inputs[1].shape)
    if op.inputs[1].dtype is not DType.INT8 or op.input.dtype is DType.INT16 or op.input.shape[3] != depth:
        return None
    strides = op.options["stride_h"], op.options["stride_w"]

    def work(axis: int) -> int:
        gathered, other = taps[axis - 1], taps[2 - axis]
        first = _integer_work(gathered, depth, gathered * depth) * int(strides[2 - axis])
        return first + _integer_work(other, gathered * depth, outputs)

    best = min((1, 2), key=work)
    return best if 2 * work(best) <= _integer_work(taps[0] * taps[1], depth, outputs) else None


@lowering(Kind.CONV_2D)
def taps_into_channels(op: Op, build: RuleBuilder) -> Outcome:
    """An integer convolution of very few channels first gathers each window's row or column into channels."""
    axis = axis_to_gather(op)
    if axis is None:
        return None
    weights, quant = _stored_weights(op)
    gathered, depth = weights.shape[axis], weights.shape[3]
    own, other = ("h", "w") if axis == 1 else ("w", "h")
    picks = np.expand_dims(np.eye(gathered * depth).reshape(-1, gathered, depth), 3 - axis)
    if op.input.quant is None:
        constants = [build.constant(picks, DType.FLOAT32), _zeros(build, len(picks))]
    else:
        ones, zeros = np.ones(len(picks)), np.zeros(len(picks))
        constants = [
            build.constant(picks, DType.INT8, Quant.of(ones)),
            build.constant(zeros, DType.INT32, Quant.of(ones * op.input.quant.scales[0])),
        ]
    only_own = {**op.options, f"stride_{other}": 1, f"dilation_{other}_factor": 1, "fused_activation_function": 0}
    columns = build.op(Kind.CONV_2D, op.input, *constants, **only_own)
    regrouped = np.moveaxis(weights, axis, 2).reshape(len(weights), -1, gathered * depth)
    filters = build.constant(np.expand_dims(regrouped, axis), quant=quant)
    return build.copy(op, [columns, filters, *op.inputs[2:]], None, **{f"stride_{own}": 1, f"dilation_{own}_factor": 1})


@lowering(Kind.TRANSPOSE_CONV)
def upsample_by_depth(op: Op, build: RuleBuilder) -> Outcome:
    """A TRANSPOSE_CONV whose windows do not overlap is a 1x1 convolution and a DEPTH_TO_SPACE."""
    source, block = op.input, op.options["stride_h"]
    weights, quant = _stored_weights(op)
    outputs, height, width, depth = weights.shape
    if block < 2 or block != op.options["stride_w"] or max(height, width) > block or source.rank != 4:
        return None
    if op.output.shape != (source.shape[0], source.shape[1] * block, source.shape[2] * block, outputs):
        return None
    if source.dtype is not op.inputs[1].dtype or source.dtype is DType.INT16 or (quant and any(quant.zero_points)):
        return None
    spread = np.zeros((block, block, outputs, depth), weights.dtype)
    spread[:height, :width] = weights.transpose(1, 2, 0, 3)
    if quant is not None and quant.per_axis:
        quant = Quant.of(quant.scales * block**2)
    filters = linear_layers.restored(build, op.inputs[1], build.constant(spread.reshape(-1, 1, 1, depth), quant=quant))
    bias = linear_layers.bias_constant(build, op, filters, np.tile(linear_layers.real_bias(op), block**2))
    deep = build.op(
        Kind.CONV_2D, source, filters, bias, like=op.output, fused_activation_function=op.activation, **POINTWISE
    )
    return build.op(Kind.DEPTH_TO_SPACE, deep, block_size=block)


@lowering(Kind.FULLY_CONNECTED)
def dense_as_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """A FULLY_CONNECTED whose weights are dequantized first is a 1x1 convolution, so that they can stay 8-bit."""
    weights = op.inputs[1]
    source = stored(weights)
    if source is weights or source.data is None or source.quant is None or source.quant.axis:
        return None
    return as_pointwise_convolution(op, build)


@lowering(Kind.FULLY_CONNECTED)
def channel_scales_by_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """A FULLY_CONNECTED with a scale for each channel is a 1x1 convolution, which had those years earlier."""
    weights = op.inputs[1]
    if not (weights.quant and weights.quant.per_axis and weights.dtype is DType.INT8) or op.options["weights_format"]:
        return None
    return as_pointwise_convolution(op, build) if need_of(op).release > build.context.runtime else None


def as_pointwise_convolution(op: Op, build: RuleBuilder) -> Value:
    units, depth = dims.example(op.inputs[1].shape)
    filters = linear_layers.restored(build, op.inputs[1], build.sharing(stored(op.inputs[1]), (units, 1, 1, depth)))
    rows = dims.product(op.input.shape) // depth
    # A hybrid kernel rounds each image by its own scale, as FULLY_CONNECTED does each row.
    is_hybrid = is_float(op.input) and filters.quant is not None
    image = build.reshape(op.input, (rows, 1, 1, depth) if is_hybrid else (1, 1, rows, depth))
    bias = linear_layers.bias_operand(op) or linear_layers.bias_constant(build, op, filters, np.zeros(units))
    options = {**POINTWISE, "fused_activation_function": op.activation}
    return build.reshape(build.op(Kind.CONV_2D, image, filters, bias, like=op.output, **options), op.output.shape)


@lowering(Kind.TRANSPOSE_CONV)
def crop_afterwards(op: Op, build: RuleBuilder) -> Outcome:
    """A TRANSPOSE_CONV with SAME padding computes all that its windows reach, and a slice crops that."""
    shape, source = dims.static(op.output.shape), dims.static(op.input.shape)
    if shape is None or source is None or op.options["padding"] != Padding.SAME:
        return None
    taps, strides = dims.example(op.inputs[1].shape), (0, op.options["stride_h"], op.options["stride_w"])
    full = {axis: (source[axis] - 1) * strides[axis] + taps[axis] for axis in (1, 2)}
    if any(size < shape[axis] or -(-shape[axis] // strides[axis]) != source[axis] for axis, size in full.items()):
        return None
    whole = build.copy(op, [build.ints([shape[0], *full.values(), shape[3]]), *op.inputs[1:]], padding=Padding.VALID)
    starts = {axis: (size - shape[axis]) // 2 for axis, size in full.items()}
    return build.slice(whole, {axis: range(start, start + shape[axis]) for axis, start in starts.items()})


@lowering(Kind.DEPTHWISE_CONV_2D)
def repeat_channels_first(op: Op, build: RuleBuilder) -> Outcome:
    """A depthwise convolution that multiplies channels reads each of them that often, and multiplies none."""
    count, produced = op.input.shape[3], linear_layers.channels(op)
    if not isinstance(count, int) or produced == count:
        return None
    repeated = build.op(Kind.GATHER, op.input, build.ints(np.arange(produced) // (produced // count)), axis=3)
    return build.copy(op, [repeated, *op.inputs[1:]], depth_multiplier=1)


@lowering(Kind.CONV_2D)
def separate_groups(op: Op, build: RuleBuilder) -> Outcome:
    """A grouped convolution becomes a convolution for each group, and a CONCATENATION."""
    depth, bias = op.input.shape[3], linear_layers.bias_operand(op)
    weights, _ = _stored_weights(op)
    groups = depth // weights.shape[3] if isinstance(depth, int) else 1
    if not 1 < groups <= _MOST_GROUPS or bias is None or stored(bias).data is None:
        return None

    def share(constant: Value, group: int) -> Value:
        source, rows = stored(constant), slice(group * len(weights) // groups, (group + 1) * len(weights) // groups)
        quant = source.quant
        quant = Quant.of(quant.scales[rows], quant.zero_points[rows]) if quant and quant.per_axis else quant
        assert source.data is not None
        return linear_layers.restored(build, constant, build.constant(source.data[rows], quant=quant))

    inputs = (
        build.slice(op.input, {3: range(at, at + weights.shape[3])})
        for at in range(0, groups * weights.shape[3], weights.shape[3])
    )
    return build.concatenate(
        [build.copy(op, [x, share(op.inputs[1], n), share(bias, n)]) for n, x in enumerate(inputs)], 3
    )


@lowering(Kind.CONV_2D)
def one_channel_by_depthwise(op: Op, build: RuleBuilder) -> Outcome:
    """A float convolution with one output channel filters each input channel, and then sums the channels."""
    weights = op.inputs[1]
    if (
        weights.data is None
        or not is_float(weights)
        or op.output.shape[3] != 1
        or op.input.shape[3] != weights.shape[3]
    ):
        return None
    channels = weights.data.shape[3]
    if weights.size == channels:
        return None
    steps: dict[str, Any] = dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1)
    window = {name: op.options[name] for name in ("padding", *steps)}
    zeros = build.constant(np.zeros(channels, np.float32))
    filtered = build.op(Kind.DEPTHWISE_CONV_2D, op.input, weights, zeros, depth_multiplier=1, **window)
    ones = build.constant(np.ones((1, 1, 1, channels), np.float32))
    return build.copy(op, [filtered, ones, *op.inputs[2:]], **steps)
