"""Gathers, scatters, and ops that find indices."""

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    LARGEST_INT32,
    add,
    cast,
    equal,
    greater,
    less,
    negative,
    op,
    several,
    sub,
    tensor,
    where,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.shaping import from_the_front, move_axis, size, sizes, vector
from service.ir import dims, shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind


def _counted(indices: Value, x: Value, axis: int) -> Value:
    return from_the_front(indices, shaping.scalar(size(x, axis)))


@translates("Gather")
def gather(node: Node) -> Value:
    x, indices = node.x, node.input(1)
    if indices.data is not None and indices.rank == 0 and not x.is_weight:
        at = int(indices.data)
        if isinstance(x.shape[node.axis], int):
            return shaping.squeeze(shaping.cut(x, node.axis, at, at + 1 or LARGEST_INT32), [node.axis])
    return shaping.gather(x, _counted(indices, x, node.axis), node.axis)


def _coordinates(like: list[shaping.Size], axis: int) -> Value:
    """Each element's own index along the axis, in a tensor of these sizes."""
    return shaping.broadcast_to(shaping.along(shaping.iota(like[axis]), axis, len(like)), like)


def _element_places(node: Node) -> Value:
    indices = _counted(node.input(1), node.x, node.axis)
    own = sizes(indices)
    return shaping.stack([indices if axis == node.axis else _coordinates(own, axis) for axis in range(len(own))], -1)


def _places(node: Node, batch_axes: int = 0) -> Value:
    indices = node.input(1)
    [depth] = shaping.fixed(indices.shape[-1:], "the length of its indices")
    within = from_the_front(indices, vector(sizes(node.x)[batch_axes : batch_axes + depth]))
    batches = [_coordinates([*sizes(indices)[:-1], 1], axis) for axis in range(batch_axes)]
    return shaping.concatenate([*batches, within], -1)


@translates("GatherElements")
def gather_elements(node: Node) -> Value:
    return op(Kind.GATHER_ND, node.x, _element_places(node))


@translates("GatherND")
def gather_nd(node: Node) -> Value:
    return op(Kind.GATHER_ND, node.x, _places(node, node["batch_dims"]))


def _scattered(node: Node, places: Value) -> Value:
    x, updates = node.x, node.input(2)
    if node["reduction"] not in (None, "none", "add"):
        raise CannotBuild(f"LiteRT has no scatter with the reduction {node['reduction']}")
    if x.data is not None and updates.data is not None and places.data is not None and node["reduction"] != "add":
        result = x.data.copy()
        result[tuple(np.moveaxis(places.data, -1, 0))] = updates.data
        return tensor(result, x.dtype)

    def summed(terms: Value) -> Value:
        terms = cast(terms, INT32) if terms.dtype is BOOL else terms
        return several(Kind.SCATTER_ND, [places, terms, vector(sizes(x))], [Value(terms.dtype, x.shape)])[0]

    if node["reduction"] == "add":
        return op(Kind.ADD, x, summed(updates))
    is_written = greater(summed(shaping.broadcast_to(tensor(1, FLOAT), sizes(updates))), 0)
    return where(is_written, cast(summed(updates), x.dtype), x)


@translates("ScatterElements")
def scatter_elements(node: Node) -> Value:
    return _scattered(node, _element_places(node))


@translates("ScatterND")
def scatter_nd(node: Node) -> Value:
    return _scattered(node, _places(node))


@translates("OneHot")
def one_hot(node: Node) -> Value:
    indices, [depth] = cast(node.x, INT32), shaping.entries(cast(node.input(1), INT32))
    axis, (off, on) = shapes.from_front(node["axis"], indices.rank + 1), shaping.split(node.input(2), 0, [1, 1])
    wrapped = where(less(indices, 0), add(indices, shaping.scalar(depth)), indices)
    classes = shaping.along(shaping.iota(depth), axis, indices.rank + 1)
    return where(equal(shaping.unsqueeze(wrapped, [axis]), classes), on, off)


def _true_places(x: Value) -> Value:
    return several(Kind.WHERE, [cast(x, BOOL)], [Value(INT64, (dims.unknown(), x.rank))])[0]


@translates("NonZero")
def non_zero(node: Node) -> Value:
    return shaping.transpose(_true_places(node.x), [1, 0])


@translates("Compress")
def compress(node: Node) -> Value:
    x, axis = (shaping.reshape(node.x, [-1]), 0) if node["axis"] is None else (node.x, node.axis)
    return shaping.gather(x, shaping.reshape(_true_places(node.input(1)), [-1]), axis)


def _index_of(kind: Kind, node: Node) -> Value:
    x, is_last = node.x, node["select_last_index"]
    found = op(kind, op(Kind.REVERSE_V2, x, [node.axis]) if is_last else x, node.axis, dtype=INT32, output_type=INT32)
    return op(Kind.SUB, shaping.scalar(sub(size(x, node.axis), 1)), found) if is_last else found


def _arg_reduced(kind: Kind, node: Node) -> Value:
    found = _index_of(kind, node)
    return cast(shaping.unsqueeze(found, [node.axis]) if node["keepdims"] else found, INT64)


translates("ArgMax")(lambda node: _arg_reduced(Kind.ARG_MAX, node))
translates("ArgMin")(lambda node: _arg_reduced(Kind.ARG_MIN, node))


@translates("Hardmax")
def hardmax(node: Node) -> Value:
    best = shaping.unsqueeze(_index_of(Kind.ARG_MAX, node), [node.axis])
    return cast(equal(best, shaping.along(shaping.iota(size(node.x, node.axis)), node.axis, node.x.rank)), node.x.dtype)


@translates("TopK")
def top_k(node: Node) -> list[Value]:
    x, [count] = move_axis(node.x, node.axis, -1), shaping.entries(node.input(1))
    if x.dtype not in (FLOAT, INT32, INT64):
        raise CannotBuild(f"LiteRT has no TOPK_V2 for {x.dtype.label}")
    shape = (*x.shape[:-1], *shaping.as_shape([count]))
    operands = [x if node["largest"] else negative(x), shaping.scalar(count)]
    values, indices = several(Kind.TOPK_V2, operands, [Value(x.dtype, shape), Value(INT32, shape)])
    values = values if node["largest"] else negative(values)
    return [move_axis(values, -1, node.axis), cast(move_axis(indices, -1, node.axis), INT64)]
