"""Choosing boxes."""

import itertools

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    INT64,
    add,
    cast,
    maximum,
    minimum,
    mul,
    op,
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
