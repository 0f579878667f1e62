"""Choosing boxes, and sampling at computed places."""

import itertools

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    INT64,
    absolute,
    add,
    cast,
    clip,
    equal,
    maximum,
    minimum,
    mul,
    op,
    product,
    several,
    sub,
    tensor,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.shaping import cut, reshape, scalar, squeeze
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

_MOST_SUPPRESSIONS = 4096


def _item(x: Value, index: int) -> Value:
    return squeeze(cut(x, 0, index, index + 1), [0])


@translates("NonMaxSuppression")
def non_max_suppression(node: Node) -> Value:
    """LiteRT's op takes one class of one image."""
    boxes, scores = node.x, node.input(1)
    images, classes = shaping.fixed(scores.shape[:2], "its batch and its classes")
    if images * classes > _MOST_SUPPRESSIONS:
        raise CannotBuild(f"its batch times its classes is over {_MOST_SUPPRESSIONS}")
    if node["center_point_box"]:
        centres, extents = shaping.split(boxes, -1, [2, 2])
        boxes = shaping.concatenate([sub(centres, mul(extents, 0.5)), add(centres, mul(extents, 0.5))], -1)
    [asked] = shaping.entries(node.optional(2) or tensor(0), are_limits=True)
    most = minimum(maximum(asked, 0), shaping.size(scores, 2))
    # LiteRT suppresses at the threshold, and ONNX only above it.
    overlap = minimum(add(mul(node.optional(3) or tensor(0, FLOAT), 1 + 2**-22), 1e-30), 1)
    limits = [scalar(most), reshape(overlap, []), reshape(node.optional(4) or tensor(-np.inf, FLOAT), [])]
    rows = []
    for image, label in itertools.product(range(images), range(classes)):
        operands = [_item(boxes, image), _item(_item(scores, image), label), *limits]
        like = [Value(INT32, shaping.as_shape([most])), Value(INT32)]
        chosen, count = several(Kind.NON_MAX_SUPPRESSION_V4, operands, like)
        row = add(mul(shaping.unsqueeze(chosen, [1]), tensor([0, 0, 1])), tensor([image, label, 0]))
        rows.append(op(Kind.SLICE, row, [0, 0], shaping.vector([reshape(count, [1]), 3]), shape=(dims.unknown(), 3)))
    return cast(shaping.concatenate(rows, 0), INT64)


def _neighbours(node: Node, grid: Value, size: shaping.Size) -> list[tuple[Value, Value | int]]:
    """Along one axis: the index and the weight of each element that a sample reads."""
    length, aligned = cast(scalar(size), FLOAT), node["align_corners"]
    span, low = sub(length, aligned), 0 if aligned else -0.5
    places = add(mul(add(grid, 1), mul(span, 0.5)), low)
    if node["padding_mode"] == "reflection":
        turn = op(Kind.FLOOR_MOD, absolute(sub(places, low)), maximum(mul(span, 2), 1e-30))
        places = add(minimum(turn, sub(mul(span, 2), turn)), low)
    if node["padding_mode"] != "zeros":
        places = clip(places, 0, sub(length, 1))
    below = op(Kind.FLOOR, places)
    taps: list[tuple[Value, Value | int]] = [(below, sub(add(below, 1), places)), (add(below, 1), sub(places, below))]
    found = []
    for index, weight in [(op(Kind.ROUND, places), 1)] if node["mode"] == "nearest" else taps:
        inside = clip(index, 0, sub(length, 1))
        found.append((cast(inside, INT32), mul(cast(equal(index, inside), FLOAT), weight)))
    return found


@translates("GridSample")
def grid_sample(node: Node) -> Value:
    if "cubic" in node["mode"]:
        raise CannotBuild("it samples cubically")
    x, grid = shaping.move_axis(node.x, 1, -1), node.input(1)
    (batch, *space, channels), count = shaping.sizes(x), x.rank - 2
    coordinates = shaping.split(shaping.merged(grid, 1, count, 1), -1, [1] * count)[::-1]
    table, total = shaping.merged(x, count + 1, 1), None
    for corner in itertools.product(*map(lambda own, size: _neighbours(node, own, size), coordinates, space)):
        rows = shaping.along(shaping.iota(batch), 0, 3)
        for (index, _), size in zip(corner, space, strict=True):
            rows = add(mul(rows, size), index)
        term = mul(shaping.gather(table, squeeze(rows, [2]), 0), product([weight for _, weight in corner]))
        total = term if total is None else add(total, term)
    assert total is not None
    return shaping.move_axis(reshape(total, [*shaping.sizes(grid)[:-1], channels]), -1, 1)
