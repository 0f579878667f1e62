"""Convolutions in three dimensions, for which only a plain kernel exists."""

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import stored
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import DType, Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering


def _frames_side_by_side(op: Op, build: RuleBuilder, frames: Value) -> Value:
    """From [batch, frames, pixels, channels], the frames of each window, joined along the channels."""
    _, count, pixels, channels = dims.example(frames.shape)
    taps, windows = dims.example(op.inputs[1].shape)[0], dims.example(op.output.shape)[1]
    stride, extent = op.options["stride_d"], shapes.window_extent(op, "d", taps)
    before = shapes.same_padding(op, "d", count, taps)[0] if op.options["padding"] == Padding.SAME else 0
    steps = (extent - 1) // stride + windows
    padded = build.pad(frames, [(0, 0), (before, max(steps * stride - before - count, 0)), (0, 0), (0, 0)])
    # With each stride's frames in one row, a tap's frames are a slice without steps, which every back end takes.
    rows = build.slice(padded, {1: range(steps * stride)})
    rows = build.reshape(rows, (frames.shape[0], steps, stride * pixels, channels))
    places = (divmod(at, stride) for at in range(0, extent, op.options["dilation_d_factor"]))
    parts = [
        build.slice(rows, {1: range(step, step + windows), 2: range(turn * pixels, (turn + 1) * pixels)})
        for step, turn in places
    ]
    return build.concatenate(parts, 3)


@lowering(Kind.CONV_3D)
def frames_into_channels(op: Op, build: RuleBuilder) -> Outcome:
    """A CONV_3D is one CONV_2D, with the frames of each window side by side as channels."""
    batch, sizes, weights = op.input.shape[0], dims.static(op.input.shape[1:]), op.inputs[1]
    if sizes is None:
        return Refusal("a size other than the batch is dynamic; pin it with shape=")
    if stored(weights).data is None or 0 in op.output.shape:
        return None
    count, height, width, channels = sizes
    taps, rows, columns, _, produced = dims.example(weights.shape)
    joined = _frames_side_by_side(op, build, build.reshape(op.input, (batch, count, height * width, channels)))
    images = build.reshape(joined, (batch * op.output.shape[1], height, width, taps * channels))
    filters = build.reshape(build.transpose(weights, (4, 1, 2, 0, 3)), (produced, rows, columns, taps * channels))
    bias = linear_layers.bias_operand(op) or build.constant(np.zeros(produced), DType.FLOAT32)
    options = {name: setting for name, setting in op.options.items() if name not in ("stride_d", "dilation_d_factor")}
    return build.reshape(build.op(Kind.CONV_2D, images, filters, bias, **options), op.output.shape)
