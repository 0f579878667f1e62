"""Convolutions in one to three dimensions."""

import math
from collections.abc import Callable

import numpy as np

from service.analysis.matching import real
from service.convert.onnx import selections, shaping, windows
from service.convert.onnx.emit import FLOAT, LARGEST_INT32, add, floor_div, mul, several, tensor
from service.convert.onnx.node import Node, translates
from service.convert.onnx.shaping import cut, transpose
from service.convert.onnx.windows import Window
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Padding

_Layer = Callable[[Value, Value, Value], Value]


def _filters(node: Node) -> tuple[Value, list[int]]:
    """With two spatial axes at least, and the sizes that they came with."""
    filters = node.input(1)
    if filters.rank not in (3, 4, 5) or node.x.dtype is not FLOAT:
        raise CannotBuild("LiteRT convolves floats in one to three dimensions")
    sizes = shaping.fixed(filters.shape, "its filters")
    return shaping.unsqueeze(filters, [2]) if filters.rank == 3 else filters, sizes


def _by_group(layer: _Layer, count: int, x: Value, filters: Value, bias: Value) -> Value:
    def parts(value: Value, axis: int) -> list[Value]:
        [whole] = shaping.fixed([value.shape[axis]], "its channels")
        numbers = real(value) if count > 1 else None
        return shaping.split(value if numbers is None else tensor(numbers, FLOAT), axis, [whole // count] * count)

    return shaping.concatenate(list(map(layer, parts(x, -1), parts(filters, 0), parts(bias, 0))), -1)


def _dilations(spans: list[Window]) -> dict[str, int]:
    return {f"dilation_{letter}_factor": each.dilation for letter, each in zip("whd", spans[::-1], strict=False)}


@translates("Conv")
@selections.by_image
def convolution(node: Node) -> Value:
    filters, (units, depth, *taps) = _filters(node)
    bias, groups = node.optional(2) or tensor(np.zeros(units), FLOAT), node["group"]

    def compute(x: Value, spans: list[Window]) -> Value:
        is_same = all(each.is_same for each in spans) and any(each.extent > 1 for each in spans)
        x = x if is_same else windows.padded(x, spans)
        options = {"padding": Padding.SAME if is_same else Padding.VALID, **windows.strides(spans), **_dilations(spans)}

        def layer(kind: Kind, order: list[int], **more: int) -> _Layer:
            return lambda x, w, b: several(kind, [x, transpose(w, order), b], [Value(FLOAT)], **options, **more)[0]

        if len(spans) == 3:
            return _by_group(layer(Kind.CONV_3D, [2, 3, 4, 1, 0]), groups, x, filters, bias)
        if depth == 1 and groups > 1:
            return layer(Kind.DEPTHWISE_CONV_2D, [1, 2, 3, 0], depth_multiplier=units // groups)(x, filters, bias)
        return layer(Kind.CONV_2D, [0, 2, 3, 1])(x, filters, bias)

    return windows.channels_last(node.x, windows.of(node, taps), compute)


def _cropping(node: Node, taps: list[int]) -> list[Window]:
    """The widths that are cut from all that the windows reach. A negative one adds zeros."""
    spans, extra = windows.given(node, taps), node["output_padding"] or [0] * len(taps)
    for axis, span in enumerate(spans):
        total = None
        if node["output_shape"]:
            [size] = shaping.fixed([node.x.shape[2 + axis]], "with output_shape, its sizes")
            total = (size - 1) * span.stride + span.extent + extra[axis] - node["output_shape"][axis - len(taps)]
        elif node["auto_pad"].startswith("SAME"):
            total = span.extent + extra[axis] - span.stride
        if total is not None:
            before = max((total + (node["auto_pad"] != "SAME_UPPER")) // 2, 0)
            span = span._replace(before=before, after=total - before)
        spans[axis] = span._replace(after=span.after - extra[axis])
    return spans


def _spread(filters: Value, spans: list[Window]) -> Value:
    """LiteRT's transposed convolutions have no dilation, so zeros go between the taps."""
    for axis, span in enumerate(spans, 2):
        if span.dilation > 1:
            tap, is_between = np.divmod(np.arange(span.extent), span.dilation)
            places = np.where(is_between, span.taps, tap)
            widths = [(0, int(at == axis)) for at in range(filters.rank)]
            filters = shaping.gather(shaping.pad(filters, widths), places, axis)
    return filters


def _reach(size: shaping.Size, span: Window) -> shaping.Size:
    reached: shaping.Size = add(mul(size, span.stride), span.extent - span.stride)
    return reached


def _as_convolution(node: Node, spans: list[Window]) -> Value | None:
    """Without strides it is a convolution with mirrored filters, and LiteRT has groups and dilations for that."""
    filters, groups = node.input(1).data, node["group"]
    pads = [each.extent - 1 - each.before for each in spans] + [each.extent - 1 - each.after for each in spans]
    if filters is None or any(each.stride > 1 for each in spans) or min(pads) < 0:
        return None
    by_group = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(range(2, filters.ndim)))
    attributes = {"group": groups, "auto_pad": "NOTSET", "pads": pads, "dilations": node["dilations"]}
    return convolution(node.like([node.x, tensor(mirrored, FLOAT), node.optional(2)], attributes))


@translates("ConvTranspose")
@selections.by_image
def transposed_convolution(node: Node) -> Value:
    filters, (_, units, *taps) = _filters(node)
    cropping = _cropping(node, taps)
    if convolved := _as_convolution(node, cropping):
        return convolved
    zeros = tensor(np.zeros(units * node["group"]), FLOAT)
    bias = node.optional(2) or zeros

    def compute(x: Value, spans: list[Window]) -> Value:
        batch, *space, _ = shaping.sizes(x)
        parts = [batch, *map(_reach, space, spans), units]
        kind, order, options = Kind.TRANSPOSE_CONV, [1, 2, 3, 0], {"padding": Padding.VALID, **windows.strides(spans)}
        if len(spans) == 3:
            kind, order, options = Kind.CONV_3D_TRANSPOSE, [2, 3, 4, 1, 0], options | _dilations([Window()] * 3)

        def layer(x: Value, w: Value, b: Value) -> Value:
            operands = [shaping.vector(parts), transpose(w, order), x, b]
            return several(kind, operands, [Value(FLOAT, shaping.as_shape(parts))], **options)[0]

        grows = any(each.after < 0 for each in spans)
        y = _by_group(layer, node["group"], x, _spread(filters, spans), zeros if grows else bias)
        y = shaping.pad(y, [(0, 0), *((0, max(-each.after, 0)) for each in spans), (0, 0)])
        for axis, each in enumerate(spans, 1):
            if each.before or each.after > 0:
                y = cut(y, axis, each.before, -each.after if each.after > 0 else LARGEST_INT32)
        result: Value = add(y, bias) if grows else y
        return result

    return windows.channels_last(node.x, cropping, compute)


@translates("Col2Im")
def fold(node: Node) -> Value:
    """Each block is added to the image where it lies, which a transposed convolution does with one weight a tap."""
    image, taps = shaping.entries(node.input(1)), node.constant(2, "block_shape").tolist()
    spans, count = windows.given(node, taps), math.prod(taps)
    batch, [rows] = shaping.size(node.x, 0), shaping.fixed([node.x.shape[1]], "its channels")
    pairs = list(zip(image, spans, strict=True))
    blocks = [add(floor_div(add(size, each.before + each.after - each.extent), each.stride), 1) for size, each in pairs]
    columns = shaping.reshape(node.x, [mul(batch, rows // count), count, *blocks])
    attributes = {"group": 1, "auto_pad": "NOTSET", "strides": node["strides"], "dilations": node["dilations"]}
    y = transposed_convolution(node.like([columns, tensor(np.eye(count).reshape(count, 1, *taps), FLOAT)], attributes))
    y = shaping.pad(y, [(0, 0), (0, 0), *((0, each.stride - 1) for each in spans)])
    for axis, (size, each) in enumerate(pairs, 2):
        y = cut(y, axis, each.before, add(size, each.before))
    return shaping.reshape(y, [batch, rows // count, *image])
