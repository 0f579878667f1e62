"""Pools in any number of dimensions."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from service.convert.onnx import selections, shaping, windows
from service.convert.onnx.emit import (
    FLOAT,
    LARGEST_INT32,
    absolute,
    add,
    cast,
    clip,
    div,
    equal,
    maximum,
    mul,
    op,
    reduced,
    sub,
    tensor,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.windows import Window
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Padding


def _windows(node: Node) -> list[Window]:
    """With `ceil_mode`, a last window may reach beyond the padding, if it starts before that."""

    def extended(window: Window, size: object) -> Window:
        if not node["ceil_mode"] or window.stride == 1 or node["auto_pad"] != "NOTSET":
            return window
        if not isinstance(size, int):
            return window._replace(after=min(window.after + window.stride, window.extent) - 1, is_same=False)
        steps = -(-(size + window.before + window.after - window.extent) // window.stride)
        steps -= steps * window.stride >= size + window.before
        after = max(steps * window.stride + window.extent - size - window.before, 0)
        total = window.padding_to_keep(size) or 0
        return window._replace(after=after, is_same=(window.before, after) == (total // 2, total - total // 2))

    return list(map(extended, windows.of(node, node["kernel_shape"]), node.x.shape[2:]))


def _has_a_kernel(spans: list[Window]) -> bool:
    return len(spans) == 2 and all(each.dilation == 1 for each in spans)


def _pooled(kind: Kind, x: Value, spans: list[Window], padding: Padding) -> Value:
    sizes = {"filter_height": spans[0].taps, "filter_width": spans[1].taps}
    return op(kind, x, dtype=None, shape=(), padding=padding, **sizes, **windows.strides(spans))


def _axis_by_axis(combine: Callable[[Value, Value], Value], x: Value, spans: list[Window]) -> Value:
    """Each tap is a slice of the padded tensor."""
    for axis, span in enumerate(spans, 1):
        starts = range(0, span.extent, span.dilation)
        taps = [shaping.cut(x, axis, at, at + 1 - span.extent or LARGEST_INT32, span.stride) for at in starts]
        x = reduce(combine, taps)
    return x


@translates("MaxPool")
@selections.by_image
def max_pool(node: Node) -> Value:
    def compute(x: Value, spans: list[Window]) -> Value:
        is_same = all(each.is_same for each in spans) and any(each.is_padded for each in spans)
        if _has_a_kernel(spans) and (is_same or node["auto_pad"] == "SAME_UPPER"):
            return _pooled(Kind.MAX_POOL_2D, x, spans, Padding.SAME)
        x = windows.padded(x, spans, -np.inf)
        if _has_a_kernel(spans):
            return _pooled(Kind.MAX_POOL_2D, x, spans, Padding.VALID)
        return _axis_by_axis(partial(op, Kind.MAXIMUM), x, spans)

    if node.wants(1):
        raise CannotBuild("LiteRT's pool gives no indices")
    return cast(windows.channels_last(cast(node.x, FLOAT), _windows(node), compute), node.x.dtype)


def _mean_with_zeros(x: Value, spans: list[Window]) -> Value:
    if _has_a_kernel(spans):
        return _pooled(Kind.AVERAGE_POOL_2D, windows.padded(x, spans), spans, Padding.VALID)
    sums = _axis_by_axis(partial(op, Kind.ADD), windows.padded(x, spans), spans)
    return op(Kind.DIV, sums, float(np.prod([each.taps for each in spans])))


@translates("AveragePool")
@selections.by_image
def average_pool(node: Node) -> Value:
    declared = windows.of(node, node["kernel_shape"])

    def compute(x: Value, spans: list[Window]) -> Value:
        counted = [Window()] * len(spans)
        counted[-len(declared) :] = declared if node["count_include_pad"] else counted[-len(declared) :]
        counts_zeros = any(each.is_padded or each.is_same for each in counted)
        if _has_a_kernel(spans) and all(each.is_same for each in spans) and not counts_zeros:
            return _pooled(Kind.AVERAGE_POOL_2D, x, spans, Padding.SAME)
        y = _mean_with_zeros(x, spans)
        for axis, (span, own) in enumerate(zip(spans, counted, strict=True), 1):
            if span.before > own.before or span.after > own.after:
                starts = shaping.along(sub(mul(shaping.iota(shaping.size(y, axis)), span.stride), span.before), 0, 2)
                places = cast(add(starts, np.arange(0, span.extent, span.dilation)), FLOAT)
                inside = equal(
                    places, clip(places, -own.before, cast(tensor(add(shaping.size(x, axis), own.after - 1)), FLOAT))
                )
                count = maximum(reduced(Kind.SUM, cast(inside, FLOAT), [1], keep_dims=False), 1)
                y = mul(y, shaping.along(div(span.taps, count), axis, y.rank))
        return y

    return windows.channels_last(node.x, _windows(node), compute)


@translates("LpPool")
@selections.by_image
def lp_pool(node: Node) -> Value:
    means = windows.channels_last(op(Kind.POW, absolute(node.x), node["p"]), _windows(node), _mean_with_zeros)
    return op(Kind.POW, mul(means, float(np.prod(node["kernel_shape"]))), 1 / node["p"])
