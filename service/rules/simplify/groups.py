"""Grouped layers that converters split into an op for each group."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import is_float, stored
from service.analysis.windows import is_kept_whole, window_of
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType, Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_CHANNELS = 3
# Kernels make this many channels at once, so a group with as many wastes nothing.
_WIDE_GROUP = 16
_UNIT_WINDOW = {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1, "padding": Padding.VALID}


def _is_like(layer: Op, first: Op) -> bool:
    weights, other = stored(layer.inputs[1]), stored(first.inputs[1])
    is_plain = weights.data is not None and weights.quant is None and is_float(layer.input) and layer.output.is_static
    return is_plain and (layer.options, weights.dtype, weights.shape) == (first.options, other.dtype, other.shape)


def _split_source(layers: Sequence[Op]) -> Value | None:
    """The tensor whose channels the layers share out among themselves, in order."""
    windows = [window for layer in layers if is_kept_whole(window := window_of(layer.input), layer.input)]
    width = dims.example(layers[0].input.shape)[_CHANNELS]
    wanted = [{_CHANNELS: range(at, at + width)} for at in range(0, width * len(layers), width)]
    if [window.ranges for window in windows] != wanted or len({window.source for window in windows}) > 1:
        return None
    source = windows[0].source
    return source if source.is_static and source.shape[_CHANNELS] == width * len(layers) else None


def _cropped_rows(layer: Op, axis: int) -> int | None:
    """How many of the first rows that its windows reach it leaves out, or None if its sizes do not fit each other."""
    size, taps, result = (dims.example(value.shape)[axis] for value in (layer.input, layer.inputs[1], layer.output))
    stride, is_same = int(layer.options["stride_h"]), layer.options["padding"] == Padding.SAME
    if size != (-(-result // stride) if is_same else (result - taps) // stride + 1) or taps < stride:
        return None
    return max((size - 1) * stride + taps - result, 0) // 2


def _grouped_convolution(build: RuleBuilder, like: Op, image: Value, filters: Array, bias: Value) -> Value:
    options: dict[str, Any] = {**_UNIT_WINDOW, "fused_activation_function": like.activation}
    kind = Kind.CONV_2D
    if filters.shape[_CHANNELS] == 1:
        kind, filters = Kind.DEPTHWISE_CONV_2D, filters.transpose(3, 1, 2, 0)
        options["depth_multiplier"] = linear_layers.channels(like)
    return build.op(
        kind, image, linear_layers.restored(build, like.inputs[1], build.constant(filters)), bias, **options
    )


@rule(Kind.CONCATENATION)
def join_groups(op: Op, build: RuleBuilder) -> Outcome:
    """A TRANSPOSE_CONV that was split into an op for each group of channels is computed for all groups at once.

    LiteRT has no grouped TRANSPOSE_CONV. But the pixels at one offset within the stride's square meet the same taps,
    so each offset is a grouped convolution, and a DEPTH_TO_SPACE interleaves them.
    """
    layers = [layer for value in op.inputs if (layer := value.made_only_for_its_user_by(Kind.TRANSPOSE_CONV))]
    if len(layers) < max(len(op.inputs), 2) or op.axis != _CHANNELS or op.activation:
        return None
    first = layers[0]
    source = _split_source(layers) if all(_is_like(layer, first) for layer in layers) else None
    stride = first.options["stride_h"]
    if source is None or stride != first.options["stride_w"]:
        return None
    if linear_layers.channels(first) >= _WIDE_GROUP or len(layers) < stride**2:
        return Refusal("the groups are so few or so wide that they are fast as they are")
    starts = {axis: start for axis in (1, 2) if (start := _cropped_rows(first, axis)) is not None}
    if len(starts) < 2:
        return Refusal("its windows do not cover its result")
    filters = np.concatenate([data for layer in layers if (data := stored(layer.inputs[1]).data) is not None])
    bias = build.constant(np.concatenate([linear_layers.real_bias(layer) for layer in layers]), DType.FLOAT32)
    sizes, result = dims.example(source.shape), dims.example(op.output.shape)
    most_taps = {axis: -(-filters.shape[axis] // stride) for axis in starts}
    margins = [
        (most_taps[axis] - 1, -(-(start + result[axis]) // stride) - sizes[axis]) for axis, start in starts.items()
    ]
    padded, offsets = build.pad(source, [(0, 0), *margins, (0, 0)]), []
    for row, column in product(range(stride), repeat=2):
        taps = filters[:, row::stride, column::stride][:, ::-1, ::-1]
        reach = {axis: range(most_taps[axis] - taps.shape[axis], dims.example(padded.shape)[axis]) for axis in starts}
        offsets.append(_grouped_convolution(build, first, build.cropped(padded, reach), taps, bias))
    whole = build.concatenate(offsets, _CHANNELS)
    whole = build.op(Kind.DEPTH_TO_SPACE, whole, block_size=stride) if stride > 1 else whole
    return build.cropped(whole, {axis: range(start, start + result[axis]) for axis, start in starts.items()})
