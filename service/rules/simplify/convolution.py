"""Padding and dilation that converters spell out around convolutions."""

import numpy as np

from service.analysis.bounds import bounds
from service.analysis.matching import before_reshapes, uniform
from service.ir import dims, shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.types import Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_CONVOLUTIONS = (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D)


def _taps(op: Op) -> dict[str, int]:
    if op.kind is Kind.MAX_POOL_2D:
        return {"h": op.options["filter_height"], "w": op.options["filter_width"]}
    kernel = dims.example(op.inputs[1].shape)
    return dict(zip("dhw", kernel, strict=False)) if op.kind is Kind.CONV_3D else {"h": kernel[1], "w": kernel[2]}


def _is_same_padding(op: Op, letter: str, size: dims.Dim, before: int, after: int) -> bool:
    taps = _taps(op)[letter]
    stride, extent = op.options[f"stride_{letter}"], shapes.window_extent(op, letter, taps)
    if isinstance(size, dims.Dynamic):
        return (stride == 1 or extent == 1) and (before, after) == ((extent - 1) // 2, extent // 2)
    count = -(-size // stride)
    needed, _ = shapes.same_padding(op, letter, size, taps)
    return before == needed and (size + before + after - extent) // stride + 1 == count


def _fills_harmlessly(pad: Op, op: Op) -> bool:
    filler = 0.0 if pad.optional(2) is None else uniform(pad.inputs[2])
    if op.kind is not Kind.MAX_POOL_2D:
        return filler == 0
    return filler is not None and filler <= max(bounds(pad.input)[0], float(np.finfo(np.float32).min))


@rule(*_CONVOLUTIONS, Kind.CONV_3D, Kind.MAX_POOL_2D)
def pad_into_same(op: Op, build: RuleBuilder) -> Outcome:
    """A PAD that adds just what SAME padding would is done by the convolution or pool itself."""
    pad = op.input.made_by(Kind.PAD, Kind.PADV2)
    if pad is None or op.options["padding"] != Padding.VALID or not all(v.is_static for v in op.inputs[1:2]):
        return None
    batch, *space, channels = shapes.pairs(pad.inputs[1], pad.input.rank)
    if any(batch + channels):
        return None
    if not _fills_harmlessly(pad, op):
        return Refusal("the value that it pads with would change the result")
    for letter, size, (before, after) in zip(_taps(op), pad.input.shape[1:], space, strict=False):
        if not _is_same_padding(op, letter, size, before, after):
            return Refusal("SAME padding would place the windows elsewhere")
    return build.copy(op, [pad.input, *op.inputs[1:]], padding=Padding.SAME)


def _spatial_axes(outer: dims.Shape, inner: dims.Shape) -> tuple[int, ...] | None:
    """Where the spatial axes of a 1-D or 2-D tensor are in the 4-D one that the convolution works on."""
    if outer == inner:
        return 1, 2
    for unit, axis in ((1, 2), (2, 1)):
        if inner[unit] == 1 and shapes.spliced(inner, unit) == outer:
            return (axis,)
    return None


@rule(Kind.BATCH_TO_SPACE_ND)
def dilated_convolution(last: Op, build: RuleBuilder) -> Outcome:
    """SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND are one dilated convolution, in 1-D too."""
    conv = before_reshapes(last.input).made_by(*_CONVOLUTIONS)
    first = before_reshapes(conv.input).made_by(Kind.SPACE_TO_BATCH_ND) if conv else None
    if conv is None or first is None:
        return None
    if any(value.contents is None or value.contents.dtype == object for value in first.inputs[1:] + last.inputs[1:]):
        return Refusal("its paddings are computed from dynamic sizes; pin them with shape=")
    block = shapes.numbers(first.inputs[1])
    axes = _spatial_axes(first.output.shape, conv.input.shape)
    if axes is None or len(axes) != len(block) or block != shapes.numbers(last.inputs[1]):
        return Refusal("the blocks before and after the convolution differ")
    if (conv.output.shape if len(axes) == 2 else shapes.spliced(conv.output.shape, 3 - axes[0])) != last.input.shape:
        return None
    if (conv.options["stride_h"], conv.options["stride_w"]) != (1, 1) or conv.options["padding"] != Padding.VALID:
        return Refusal("the convolution has a stride or padding of its own")
    source = first.input
    if len(axes) == 1:
        source = build.expand_dims(source, 3 - axes[0])
    # Cropping the result is the same as padding the input less.
    margins = np.subtract(shapes.pairs(first.inputs[2], len(block)), shapes.pairs(last.inputs[2], len(block)))
    if margins.min() < 0:
        return Refusal("it crops more than it pads")
    paddings, dilations = [(0, 0)] * 4, {}
    for axis, step, margin in zip(axes, block, margins.tolist(), strict=True):
        paddings[axis] = tuple(margin)
        name = f"dilation_{'hw'[axis - 1]}_factor"
        dilations[name] = conv.options[name] * step
    operands = [build.pad(source, paddings), *conv.inputs[1:]]
    dilated = build.copy(conv, operands, None, **dilations)
    return dilated if len(axes) == 2 else build.squeeze(dilated, 3 - axes[0])
