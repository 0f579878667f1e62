"""Custom convolutions, pools and patches as builtin ops."""

from typing import Any

import numpy as np

from service.formats.tflite.custom_options import flex_attributes, transposed_window
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import DType, Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, translation
from service.rules.lower.flex import require_type
from service.rules.lower.rank import transposed


class _Window:
    """A TensorFlow op's attributes for its spatial axes, and its operand with the channels last."""

    def __init__(self, op: Op, build: RuleBuilder) -> None:
        self._attributes, self._build, x = flex_attributes(op), build, require_type(op.inputs[0])
        is_first = self._attributes.get("data_format", b"").startswith(b"NC")
        self._order = [0, *range(2, x.rank), 1] if is_first else list(range(x.rank))
        self.padding = Padding.SAME if self._attributes.get("padding") == b"SAME" else Padding.VALID
        self.input = build.transpose(x, self._order)
        if widths := self._attributes.get("explicit_paddings"):
            self.input = build.pad(self.input, [(widths[2 * axis], widths[2 * axis + 1]) for axis in self._order])

    def spatial(self, name: str) -> list[int]:
        given = self._attributes.get(name) or [1] * len(self._order)
        batch, *sizes, channels = (given[axis] for axis in self._order)
        if (batch, channels) != (1, 1):
            raise CannotBuild(f"its {name} reach across the batch or the channels")
        return sizes

    def restored(self, result: Value) -> Value:
        return self._build.transpose(result, np.argsort(self._order).tolist())


@translation("FlexConv2D", "FlexDepthwiseConv2dNative")
def flex_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """A Flex convolution, also a grouped one or one with its channels first, becomes the builtin op."""
    window, filters = _Window(op, build), require_type(op.inputs[1])
    if not filters.is_static:
        return Refusal("the size of its filters is not known")
    height, width, depth, count = dims.example(filters.shape)
    names = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
    options: dict[str, Any] = dict(zip(names, window.spatial("strides") + window.spatial("dilations"), strict=True))
    if op.custom_name == "FlexConv2D":
        kind, filters = Kind.CONV_2D, build.transpose(filters, (3, 0, 1, 2))
    else:
        options["depth_multiplier"], count = count, depth * count
        kind, filters = Kind.DEPTHWISE_CONV_2D, build.reshape(filters, (1, height, width, count))
    bias = build.constant(np.zeros(count), DType.FLOAT32)
    return window.restored(build.op(kind, window.input, filters, bias, padding=window.padding, **options))


@translation("FlexMaxPool3D", "FlexAvgPool3D")
def flex_pool(op: Op, build: RuleBuilder) -> Outcome:
    """A pool in three dimensions pools each frame, and then across the frames."""
    window, kind = _Window(op, build), Kind.MAX_POOL_2D if "Max" in op.custom_name else Kind.AVERAGE_POOL_2D
    (batch, frames, *frame), sizes, strides = window.input.shape, window.spatial("ksize"), window.spatial("strides")

    def pooled(images: Value, *numbers: int) -> Value:
        options: dict[str, Any] = dict(
            zip(("filter_height", "filter_width", "stride_h", "stride_w"), numbers, strict=True)
        )
        return build.op(kind, images, padding=window.padding, **options)

    within = pooled(build.reshape(window.input, (dims.product((batch, frames)), *frame)), *sizes[1:], *strides[1:])
    columns = build.reshape(within, (batch, frames, dims.product(within.shape[1:3]), frame[2]))
    across = pooled(columns, sizes[0], 1, strides[0], 1)
    return window.restored(build.reshape(across, (*across.shape[:2], *within.shape[1:])))


@translation("FlexExtractImagePatches")
def flex_patches(op: Op, build: RuleBuilder) -> Outcome:
    """ExtractImagePatches gathers the rows of all windows, and then their columns."""
    window = _Window(op, build)
    x, counts, taps = window.input, [], window.spatial("ksizes")
    for axis, size, stride, rate in zip((1, 2), taps, window.spatial("strides"), window.spatial("rates"), strict=True):
        length, reach = x.shape[axis], (size - 1) * rate + 1
        if not isinstance(length, int):
            return Refusal("the image's size is dynamic, which shape= can fix")
        counts.append(-(-(length if window.padding == Padding.SAME else length - reach + 1) // stride))
        spare = max((counts[-1] - 1) * stride + reach - length, 0)
        x = build.pad(x, [(spare // 2, spare - spare // 2) if each == axis else (0, 0) for each in range(4)])
        places = np.add.outer(np.arange(counts[-1]) * stride, np.arange(size) * rate)
        x = build.op(Kind.GATHER, x, build.ints(places.ravel()), axis=axis)
    batch, row = x.shape[0], dims.product((taps[1], x.shape[3]))
    viewed = (batch, counts[0], taps[0], counts[1], row)
    return transposed(build, x, viewed, (0, 1, 3, 2, 4), (batch, *counts, dims.product((taps[0], row))))


@translation("Convolution2DTransposeBias")
def mediapipe_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """With custom_ops=builtin, MediaPipe's Convolution2DTransposeBias becomes a TRANSPOSE_CONV."""
    (x, filters, bias), window = map(require_type, op.inputs), transposed_window(op)
    shape, taps = dims.static(x.shape), dims.static(filters.shape)
    if shape is None or taps is None:
        return Refusal("its sizes are dynamic, which shape= can fix")
    if not build.context.replaces_registered_ops:
        return Refusal("an app that registers the op may count on it", "custom_ops=builtin")
    full, kept = [], {}
    for axis, stride in zip((1, 2), window.strides, strict=True):
        full.append((shape[axis] - 1) * stride + taps[axis])
        spare = max(taps[axis] - (shape[axis] - 1) % stride - 1, 0) * window.is_same
        kept[axis] = range(spare // 2, spare // 2 + full[-1] - spare)
    strides: dict[str, Any] = dict(zip(("stride_h", "stride_w"), window.strides, strict=True))
    sizes = build.ints([shape[0], *full, taps[0]])
    return build.slice(build.op(Kind.TRANSPOSE_CONV, sizes, filters, x, bias, padding=Padding.VALID, **strides), kept)
