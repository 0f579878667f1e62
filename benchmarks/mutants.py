"""Ten kinds of wrong rewrite. Each takes an op, and gives a wrong replacement or None where it does not apply."""

import numpy as np

from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Activation, Quant

LAYERS = (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.FULLY_CONNECTED)
LOOKALIKES = {
    Kind.RELU6: Kind.RELU,
    Kind.HARD_SWISH: Kind.RELU,
    Kind.GELU: Kind.RELU,
    Kind.MEAN: Kind.REDUCE_MAX,
    Kind.MAX_POOL_2D: Kind.AVERAGE_POOL_2D,
    Kind.AVERAGE_POOL_2D: Kind.MAX_POOL_2D,
    Kind.RSQRT: Kind.SQRT,
    Kind.ADD: Kind.SUB,
}


def stored(value):
    unpack = value.made_by(Kind.DEQUANTIZE)
    return (unpack.input if unpack else value).data


def edited(build, op, index, edit):
    """The op with one constant operand changed in place by `edit(array, zero)`, in whatever type it is stored."""
    value = op.optional(index)
    if value is None or stored(value) is None:
        return None
    unpack = value.made_by(Kind.DEQUANTIZE)
    constant = unpack.input if unpack else value
    data = constant.data.copy()
    edit(data, constant.quant.zero_points[0] if constant.quant else 0)
    if np.array_equal(data, constant.data):
        return None
    changed = build.constant(data, quant=constant.quant)
    operands = list(op.inputs)
    operands[index] = build.copy(unpack, [changed]) if unpack else changed
    return build.copy(op, operands)


def by_channel(op, weights):
    return np.moveaxis(weights, -1 if op.kind is Kind.DEPTHWISE_CONV_2D else 0, 0)


def channel_zeroed(op, build, random):
    def edit(weights, zero):
        channels = by_channel(op, weights)
        channels[random.integers(len(channels))] = zero

    return edited(build, op, 1, edit) if op.kind in LAYERS else None


def channels_swapped(op, build, random):
    def edit(weights, zero):
        channels = by_channel(op, weights)
        pair = random.integers(len(channels), size=2)
        channels[pair] = channels[pair[::-1]]

    return edited(build, op, 1, edit) if op.kind in LAYERS else None


def kernel_flipped(op, build, random):
    def edit(weights, zero):
        weights[:] = weights[:, ::-1, ::-1].copy()

    return edited(build, op, 1, edit) if op.kind in (*LAYERS[:2], Kind.TRANSPOSE_CONV) else None


def bias_dropped(op, build, random):
    return edited(build, op, 2, lambda bias, zero: bias.fill(0)) if op.kind in LAYERS else None


def operands_swapped(op, build, random):
    is_ordered = op.kind in (Kind.SUB, Kind.DIV, Kind.CONCATENATION, Kind.PACK, Kind.LESS, Kind.GREATER)
    return build.copy(op, op.inputs[::-1]) if is_ordered and op.inputs[0] is not op.inputs[-1] else None


def epsilon_dropped(op, build, random):
    def edit(numbers, zero):
        if numbers.dtype.kind == "f" and numbers.size == 1 and 0 < numbers.flat[0] <= 0.01:
            numbers.fill(0)

    return edited(build, op, 1, edit) if op.kind in (Kind.ADD, Kind.MAXIMUM) else None


def activation_dropped(op, build, random):
    if op.has(Trait.CLAMPS) and op.activation:
        weaker = Activation.RELU if op.activation == Activation.RELU6 and random.random() < 0.5 else Activation.NONE
        return build.copy(op, fused_activation_function=weaker)
    is_activation = op.kind in (Kind.RELU, Kind.LEAKY_RELU, Kind.PRELU, Kind.TANH)
    return op.input if is_activation and op.input.same_elements(op.output) else None


def constant_off_by_5_percent(op, build, random):
    def edit(numbers, zero):
        numbers *= 1.05

    if op.kind not in (Kind.MUL, Kind.ADD, Kind.SUB, Kind.DIV) or stored(constant := op.inputs[1]) is None:
        return None
    if constant.quant is not None:
        quant = Quant.of(np.multiply(constant.quant.scales, 1.05), constant.quant.zero_points)
        return build.copy(op, [op.input, build.constant(constant.data, quant=quant)])
    return edited(build, op, 1, edit) if stored(constant).dtype.kind == "f" else None


def window_shifted(op, build, random):
    def shift_padding(widths, zero):
        for axis in np.flatnonzero(widths[:, 0])[:1]:
            widths[axis] += -1, 1

    def shift_start(begin, zero):
        for axis in np.flatnonzero(begin > 0)[:1]:
            begin[axis] -= 1

    if op.kind in (Kind.PAD, Kind.PADV2):
        return edited(build, op, 1, shift_padding)
    return edited(build, op, 1, shift_start) if op.kind is Kind.SLICE else None


def function_confused(op, build, random):
    if op.kind not in LOOKALIKES or op.output.quant:
        return None
    return build.op(LOOKALIKES[op.kind], *op.inputs, **({} if op.kind is Kind.GELU else op.options))


KINDS = [
    channel_zeroed,
    channels_swapped,
    kernel_flipped,
    bias_dropped,
    operands_swapped,
    epsilon_dropped,
    activation_dropped,
    constant_off_by_5_percent,
    window_shifted,
    function_confused,
]
