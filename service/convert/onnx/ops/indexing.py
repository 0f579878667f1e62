"""Gathers, scatters, and ops that find indices."""

import math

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
    fits_int32,
    greater,
    less,
    mul,
    negative,
    op,
    product,
    reduced,
    saturated,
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
from service.ir.types import DType

_MOST_COMPARED_IN_PAIRS = 256
"""So few places are compared each with each, in ops that a GPU has too."""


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


def _depth(places: Value) -> int:
    """How many axes each place indexes."""
    return shaping.fixed(places.shape[-1:], "the length of its indices")[0]


def _places(node: Node, batch_axes: int = 0) -> Value:
    indices = node.input(1)
    depth = _depth(indices)
    within = from_the_front(indices, vector(sizes(node.x)[batch_axes : batch_axes + depth]))
    batches = [_coordinates([*sizes(indices)[:-1], 1], axis) for axis in range(batch_axes)]
    return shaping.concatenate([*batches, within], -1)


def _row_numbers(places: Value, x: Value) -> Value:
    """Where each place lies once the axes that it indexes are merged into one."""
    depth = _depth(places)
    strides = [product(sizes(x)[axis + 1 : depth]) for axis in range(depth)]
    return reduced(Kind.SUM, mul(places, vector(strides)), [-1], False) if depth > 1 else shaping.squeeze(places, [-1])


@translates("GatherElements")
def gather_elements(node: Node) -> Value:
    return op(Kind.GATHER_ND, node.x, _element_places(node))


@translates("GatherND")
def gather_nd(node: Node) -> Value:
    x, places = node.x, _places(node, node["batch_dims"])
    depth = _depth(places)
    if all(isinstance(dim, int) and dim for dim in x.shape[depth:]):
        return op(Kind.GATHER_ND, x, places)
    # GATHER_ND refuses to take slices that are empty.
    return shaping.gather(shaping.merged(x, depth, *[1] * (x.rank - depth)), _row_numbers(places, x), 0)


def _is_last_write(places: Value, x: Value) -> Value:
    """For each place, whether no later one is the same."""
    if places.data is not None:
        listed = places.data.reshape(-1, places.data.shape[-1])
        _, from_the_end = np.unique(listed[::-1], axis=0, return_index=True)
        return tensor(np.isin(np.arange(len(listed))[::-1], from_the_end).reshape(places.data.shape[:-1]), BOOL)
    rows = shaping.merged(_row_numbers(places, x), places.rank - 1)
    turns = shaping.iota(size(rows, 0))
    if rows.is_static and 0 < rows.size <= _MOST_COMPARED_IN_PAIRS:
        turns, is_same = cast(turns, FLOAT), equal(shaping.unsqueeze(rows, [1]), rows)
        last = reduced(Kind.REDUCE_MAX, mul(cast(is_same, FLOAT), turns), [1], keep_dims=False)
    else:
        count = product(sizes(x)[: _depth(places)])
        like = Value(INT32, shaping.as_shape([count]))
        last = shaping.gather(several(Kind.UNSORTED_SEGMENT_MAX, [turns, rows, vector([count])], [like])[0], rows, 0)
    return shaping.reshape(equal(last, turns), sizes(places)[:-1])


def _box(places: Value, x: Value) -> list[range] | None:
    """The range of each indexed axis, if the places fill that box in order, as an assignment to a slice has them."""
    limits = dims.static(x.shape[: _depth(places)])
    if places.data is None or not limits:
        return None
    listed = places.data.reshape(-1, len(limits))
    box = list(map(range, listed[0], listed[-1] + 1))
    if math.prod(map(len, box)) != len(listed) or (listed[0] < 0).any() or (listed[-1] >= limits).any():
        return None
    in_order = np.indices(list(map(len, box))).reshape(len(box), -1).T + listed[0]
    return box if np.array_equal(listed, in_order) else None


def _with_box(x: Value, contents: Value, box: list[range], axis: int = 0) -> Value:
    """`x` has been cut to the box along the axes before this one."""
    if axis == len(box):
        return contents
    start, stop = box[axis].start, box[axis].stop
    inside = _with_box(shaping.cut(x, axis, start, stop), contents, box, axis + 1)
    before = [shaping.cut(x, axis, 0, start)] if start else []
    after = [shaping.cut(x, axis, stop)] if stop != x.shape[axis] else []
    return shaping.concatenate([*before, inside, *after], axis)


def _scattered(node: Node, places: Value, may_repeat: bool) -> Value:
    """LiteRT's SCATTER_ND adds into zeros. Without a reduction, the last write to a place is the one that stays."""
    x, updates = node.x, node.input(2)
    if node["reduction"] not in (None, "none", "add"):
        raise CannotBuild(f"LiteRT has no scatter with the reduction {node['reduction']}")
    if 0 in updates.shape:
        return x
    if x.data is not None and updates.data is not None and places.data is not None and node["reduction"] != "add":
        result = x.data.copy()
        result[tuple(np.moveaxis(places.data, -1, 0))] = updates.data
        return tensor(result, x.dtype)
    if node["reduction"] != "add" and (box := _box(places, x)):
        return _with_box(x, shaping.reshape(updates, [*map(len, box), *sizes(x)[len(box) :]]), box)
    if places.rank == 1:
        places, updates = shaping.unsqueeze(places, [0]), shaping.unsqueeze(updates, [0])
    if x.dtype in (BOOL, DType.INT16, DType.UINT16):
        updates = cast(updates, INT32)

    def summed(terms: Value) -> Value:
        return several(Kind.SCATTER_ND, [places, terms, vector(sizes(x))], [Value(terms.dtype, x.shape)])[0]

    if node["reduction"] == "add":
        return cast(op(Kind.ADD, cast(x, updates.dtype), summed(updates)), x.dtype)
    is_written = greater(summed(shaping.broadcast_to(tensor(1, FLOAT), sizes(updates))), 0)
    if may_repeat and ((stays := _is_last_write(places, x)).data is None or not stays.data.all()):
        updates = where(shaping.unsqueeze(stays, range(stays.rank, updates.rank)), updates, 0)
    return where(is_written, cast(summed(updates), x.dtype), x)


@translates("ScatterElements")
def scatter_elements(node: Node) -> Value:
    return _scattered(node, _element_places(node), may_repeat=node.input(1).shape[node.axis] != 1)


@translates("ScatterND")
def scatter_nd(node: Node) -> Value:
    return _scattered(node, _places(node), may_repeat=dims.product(node.input(1).shape[:-1]) != 1)


@translates("OneHot")
def one_hot(node: Node) -> Value:
    indices = saturated(node.x) if node.x.dtype is INT64 else cast(node.x, INT32)
    [depth] = shaping.entries(cast(node.input(1), INT32))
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
    if x.dtype is INT64 and fits_int32(x):
        x = cast(x, INT32)
    elif x.dtype in (INT64, DType.UINT32):
        # LiteRT finds the best int64, but not its index.
        best = reduced(Kind.REDUCE_MAX if kind is Kind.ARG_MAX else Kind.REDUCE_MIN, x, [node.axis])
        x, kind = cast(equal(x, best), INT32), Kind.ARG_MAX
    found = op(kind, shaping.backwards(x, node.axis) if is_last else x, node.axis, dtype=INT32, output_type=INT32)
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


def _in_reverse_order(x: Value) -> Value:
    """Larger numbers for smaller ones. The least integer has no negative."""
    return negative(x) if x.dtype is FLOAT else op(Kind.SUB, -1, x)


@translates("TopK")
def top_k(node: Node) -> list[Value]:
    x, [count] = move_axis(node.x, node.axis, -1), shaping.entries(node.input(1))
    if x.dtype not in (FLOAT, INT32, INT64):
        raise CannotBuild(f"LiteRT has no TOPK_V2 for {x.dtype.label}")
    shape = (*x.shape[:-1], *shaping.as_shape([count]))
    operands = [x if node["largest"] else _in_reverse_order(x), shaping.scalar(count)]
    values, indices = several(Kind.TOPK_V2, operands, [Value(x.dtype, shape), Value(INT32, shape)])
    values = values if node["largest"] else _in_reverse_order(values)
    return [move_axis(values, -1, node.axis), cast(move_axis(indices, -1, node.axis), INT64)]
