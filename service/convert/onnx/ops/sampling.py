"""Reading an image between its pixels, at places that are computed."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from service.convert.onnx import selections, shaping, windows
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    absolute,
    add,
    cast,
    clip,
    div,
    equal,
    less,
    maximum,
    minimum,
    mul,
    op,
    product,
    reduced,
    sub,
    tensor,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.ops.convolutions import convolution
from service.convert.onnx.shaping import Size, along, move_axis, reshape, scalar, sizes, squeeze, unsqueeze
from service.ir.graph import Value
from service.ir.kinds import Kind

_Taps = Sequence[tuple[Value, Value | float]]
"""Along one axis: the index and the weight of each element that a sample reads."""
_CUBIC = -0.75


def _linear(places: Value) -> _Taps:
    below = op(Kind.FLOOR, places)
    return [(below, sub(add(below, 1), places)), (add(below, 1), sub(places, below))]


def _cubic(places: Value) -> _Taps:
    below, taps = op(Kind.FLOOR, places), []
    for offset in (-1, 0, 1, 2):
        far = absolute(sub(index := add(below, offset), places))
        factors = (_CUBIC + 2, -_CUBIC - 3, 0, 1) if offset in (0, 1) else _CUBIC * np.array([1, -5, 8, -4])
        weight = float(factors[0])
        for factor in factors[1:]:
            weight = add(mul(far, weight), float(factor))
        taps.append((index, weight))
    return taps


def _zero_outside(taps: _Taps, last: Value) -> _Taps:
    inside = [clip(index, 0, last) for index, _ in taps]
    return [
        (own, mul(cast(equal(index, own), FLOAT), weight)) for own, (index, weight) in zip(inside, taps, strict=True)
    ]


def _sampled(x: Value, images: Value, taps: Sequence[_Taps], combine: Callable[[Value, Value], Value] = add) -> Value:
    """`x` has its channels last, and so has the result. The images' indices and all taps broadcast together."""
    table, terms = shaping.merged(x, x.rank - 1, 1), list[Value]()
    for corner in itertools.product(*taps):
        rows = images
        for (index, _), size in zip(corner, sizes(x)[1:], strict=False):
            rows = add(mul(rows, size), cast(index, INT32))
        weight = product([weight for _, weight in corner])
        terms.append(
            mul(shaping.gather(table, rows, 0), unsqueeze(weight, [-1]) if isinstance(weight, Value) else weight)
        )
    return reduce(combine, terms)


def _length(size: Size) -> Value:
    return cast(scalar(size), FLOAT)


def _grid_taps(node: Node, grid: Value, size: Size) -> _Taps:
    length, aligned, padding = _length(size), node["align_corners"], node["padding_mode"]
    span, low, last = sub(length, aligned), 0 if aligned else -0.5, sub(length, 1)

    def within(places: Value) -> Value:
        if padding == "reflection":
            turn = op(Kind.FLOOR_MOD, absolute(sub(places, low)), maximum(mul(span, 2), 1e-30))
            places = add(minimum(turn, sub(mul(span, 2), turn)), low)
        return places if padding == "zeros" else clip(places, 0, last)

    places = add(mul(add(grid, 1), mul(span, 0.5)), low)
    if "cubic" in node["mode"]:
        return _zero_outside([(within(index), weight) for index, weight in _cubic(places)], last)
    places = within(places)
    return _zero_outside([(op(Kind.ROUND, places), 1)] if node["mode"] == "nearest" else _linear(places), last)


@translates("GridSample")
def grid_sample(node: Node) -> Value:
    x, grid = move_axis(node.x, 1, -1), node.input(1)
    (batch, *space, channels), count = sizes(x), x.rank - 2
    coordinates = shaping.split(shaping.merged(grid, 1, count, 1), -1, [1] * count)[::-1]
    taps = [_grid_taps(node, squeeze(own, [2]), size) for own, size in zip(coordinates, space, strict=True)]
    total = _sampled(x, along(shaping.iota(batch), 0, 2), taps)
    return move_axis(reshape(total, [*sizes(grid)[:-1], channels]), -1, 1)


def _bin_taps(node: Node, start: Value, end: Value, bins: int, size: Size) -> tuple[_Taps, Size]:
    """As [regions, bins * samples], and the samples in a bin. A region that needs fewer repeats its last."""
    is_centred = node["coordinate_transformation_mode"] == "half_pixel"
    start, end = (sub(mul(each, node["spatial_scale"]), 0.5 * is_centred) for each in (start, end))
    width = unsqueeze(div(sub(end, start) if is_centred else maximum(sub(end, start), 1), bins), [2])
    most: Size = node["sampling_ratio"]
    count = tensor(most, FLOAT) if most else op(Kind.CEIL, width)
    if not most:
        [most] = shaping.entries(cast(maximum(reduced(Kind.REDUCE_MAX, count, [0, 1, 2]), 1), INT32))
    turns, some = cast(shaping.iota(most), FLOAT), maximum(count, 1)
    offsets = add(div(add(minimum(turns, sub(some, 1)), 0.5), some), np.arange(bins)[:, None])
    places, length = add(unsqueeze(start, [2]), mul(offsets, width)), _length(size)
    share = cast(less(0, count), FLOAT) if node["mode"] == "max" else div(cast(less(turns, count), FLOAT), some)
    weight = mul(cast(equal(places, clip(places, -1, length)), FLOAT), share)
    places, weight = (shaping.merged(each, 1, 2) for each in (clip(places, 0, sub(length, 1)), weight))
    return [(minimum(index, sub(length, 1)), mul(own, weight)) for index, own in _linear(places)], most


@translates("RoiAlign")
def align_regions(node: Node) -> Value:
    x, (height, width) = move_axis(node.x, 1, -1), (node["output_height"], node["output_width"])
    boxes, images = (selections.filled(node.input(index), [0]) for index in (1, 2))
    left, top, right, bottom = shaping.split(boxes, 1, [1] * 4)
    rows, down = _bin_taps(node, top, bottom, height, shaping.size(x, 1))
    columns, across = _bin_taps(node, left, right, width, shaping.size(x, 2))
    taps = [
        [(unsqueeze(index, [axis]), unsqueeze(tensor(weight), [axis])) for index, weight in own]
        for own, axis in ((rows, 2), (columns, 1))
    ]
    combine, kind = (maximum, Kind.REDUCE_MAX) if node["mode"] == "max" else (add, Kind.SUM)
    y, count, channels = (
        _sampled(x, along(cast(images, INT32), 0, 3), taps, combine),
        shaping.size(boxes, 0),
        sizes(x)[3],
    )
    y = reduced(kind, reshape(y, [mul(count, height), down, product([width, across, channels])]), [1])
    y = reduced(kind, reshape(y, [mul(count, height * width), across, channels]), [1])
    y = move_axis(reshape(y, [count, height, width, channels]), -1, 1)
    return selections.trimmed(y, {0: shaping.size(node.input(1), 0)})


@translates("DeformConv")
def deformable_convolution(node: Node) -> Value:
    """Each tap is sampled where its offset says. What is left is a convolution with one tap."""
    units, depth, *shape = shaping.fixed(node.input(1).shape, "its filters")
    spans, count, groups = windows.given(node, shape), math.prod(shape), node["offset_group"]
    (batch, channels, *space), (_, _, *result) = sizes(node.x), sizes(node.input(2))
    images, pixels, own = mul(batch, groups), product(result), depth * node["group"] // groups
    x = move_axis(reshape(node.x, [images, own, *space]), 1, -1)
    offsets = shaping.split(reshape(node.input(2), [images, count, len(shape), pixels]), 2, [1] * len(shape))
    taps = []
    for axis, (offset, span, size) in enumerate(zip(offsets, spans, space, strict=True)):
        at = op(Kind.FLOOR_MOD, op(Kind.FLOOR_DIV, shaping.iota(pixels), product(result[axis + 1 :])), result[axis])
        first = np.indices(shape)[axis].reshape(-1, 1) * span.dilation - span.before
        places = add(squeeze(offset, [2]), cast(add(mul(at, span.stride), first), FLOAT))
        taps.append(_zero_outside(_linear(places), sub(_length(size), 1)))
    y = _sampled(x, along(shaping.iota(images), 0, 3), taps)
    if mask := node.optional(4):
        y = mul(y, reshape(mask, [images, count, pixels, 1]))
    columns = reshape(move_axis(y, -1, 1), [batch, mul(channels, count), *result])
    filters = reshape(node.input(1), [units, depth * count, *[1] * len(shape)])
    return convolution(node.like([columns, filters, node.optional(3)], {"group": node["group"], "auto_pad": "NOTSET"}))
