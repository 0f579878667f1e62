"""Shapes, and ops that only move elements."""

import math

import numpy as np

from service.convert.onnx import selections, shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    INT64,
    LARGEST_INT32,
    add,
    build,
    cast,
    clip,
    equal,
    fits_int32,
    floor_div,
    greater,
    is_count,
    maximum,
    minimum,
    mul,
    op,
    product,
    several,
    sub,
    tensor,
    unknown_shape,
    where,
)
from service.convert.onnx.node import Node, translates, working_type
from service.convert.onnx.ops.elementwise import quotient
from service.convert.onnx.shaping import Size, cut, entries, reshape, size, sizes, transpose, vector
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind


@translates("Constant")
def constant(node: Node) -> Value:
    [(name, given)] = node.attributes.items()
    if name not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise CannotBuild(f"LiteRT has no form of its {name}")
    return tensor(given, FLOAT if "float" in name else INT64)


@translates("ConstantOfShape")
def constant_of_shape(node: Node) -> Value:
    return shaping.broadcast_to(reshape(node["value"] or tensor(0, FLOAT), []), entries(node.x))


@translates("Shape")
def shape(node: Node) -> Value:
    return cast(vector(sizes(node.x)[node["start"] : node["end"]]), INT64)


@translates("Size")
def element_count(node: Node) -> Value:
    return cast(shaping.scalar(product(sizes(node.x))), INT64)


@translates("Range")
def arange(node: Node) -> Value:
    limits = [reshape(node.input(index), []) for index in range(3)]
    numbers = [limit.data for limit in limits if limit.data is not None]
    if len(numbers) == len(limits):
        first, end, spacing = numbers
        if first.dtype.kind == "f":
            count = max(math.ceil((float(end) - first) / spacing), 0)
        else:
            count = len(range(first, end, spacing))
        return tensor(first + np.arange(count, dtype=first.dtype) * spacing, node.x.dtype)
    start, stop, step = limits
    if start.dtype is INT64 and not all(map(fits_int32, limits)):
        return _wide_range(start, stop, step)
    # LiteRT refuses steps that lead away from the end.
    if step.data is None:
        stop = where(greater(step, 0), maximum(stop, start), minimum(stop, start))
    elif step.data < 0:
        stop = minimum(stop, start)
    elif not _is_at_most(start, stop):
        stop = maximum(stop, start)
    narrow = (cast(limit, INT32) if limit.dtype is INT64 else limit for limit in (start, stop, step))
    return cast(op(Kind.RANGE, *narrow, shape=unknown_shape(1)), node.x.dtype)


def _is_at_most(start: Value, stop: Value) -> bool:
    """Whether that is so at all sizes, as from 0 to a size or from `past` to `past + size`."""
    if start.data is not None and start.data <= 0 and is_count(stop):
        return True
    total = cast(stop, INT32).made_by(Kind.ADD) if stop.known is not None else None
    if total is None or start.contents is None:
        return False
    orders = total.inputs, total.inputs[::-1]
    return any(a.contents is not None and a.contents.item() == start.contents.item() and is_count(b) for a, b in orders)


def _wide_range(start: Value, stop: Value, step: Value) -> Value:
    """The numbers may need int64, which LiteRT's RANGE lacks. Their count does not."""
    count = stop if start.data == 0 else sub(stop, start)
    if step.data != 1:
        count = quotient(add(count, sub(step, clip(step, -1, 1))), step)
    turns = shaping.iota(reshape(cast(count if is_count(count) else maximum(count, 0), INT32), [1]))
    steps = cast(turns, INT64) if step.data == 1 else mul(cast(turns, INT64), step)
    return steps if start.data == 0 else op(Kind.ADD, steps, start)


@translates("Reshape")
def reshaped(node: Node) -> Value:
    def copying_zero(axis: int, part: Size) -> Size:
        if node["allowzero"] or axis >= node.x.rank or (isinstance(part, Value) and part.known is not None):
            return part
        own = size(node.x, axis)
        return (part or own) if isinstance(part, int) else where(equal(part, 0), own, part)

    return reshape(node.x, [copying_zero(*each) for each in enumerate(entries(node.input(1)))])


@translates("Flatten")
def flatten(node: Node) -> Value:
    axis = node["axis"] + node.x.rank * (node["axis"] < 0)
    return shaping.merged(node.x, axis, node.x.rank - axis)


@translates("Squeeze")
def squeeze(node: Node) -> Value:
    axes = node.numbers(1, "axes")
    if axes is None:
        axes = [axis for axis, dim in enumerate(node.x.shape) if dim == 1]
        if not node.x.is_static:
            node.shared.notes.append(f"The Squeeze {node.title} keeps its dynamic axes, also where they have size 1.")
    x = node.x
    for axis in (axis for axis in axes if node.shared.open_branches and not isinstance(x.shape[axis], int)):
        # LiteRT prepares both branches, so the one that is not taken must fit any size.
        x = shaping.gather(x, [0], axis)
    return shaping.squeeze(x, axes)


@translates("Unsqueeze")
def unsqueeze(node: Node) -> Value:
    return shaping.unsqueeze(node.x, node.numbers(1, "axes") or [])


@translates("Transpose")
def permuted(node: Node) -> Value:
    return transpose(node.x, node["perm"] or range(node.x.rank)[::-1])


@translates("Concat")
def concat(node: Node) -> Value:
    return shaping.concatenate(list(filter(None, node.inputs)), node.axis)


@translates("Split")
def split(node: Node) -> list[Value]:
    whole, count = size(node.x, node.axis), len(node.outputs)
    part = floor_div(add(whole, count - 1), count)
    evenly = [*[part] * (count - 1), sub(whole, mul(part, count - 1))]
    return shaping.split(node.x, node.axis, node.listed(1, "split") or evenly)


@translates("Slice")
def sliced(node: Node) -> Value:
    x, starts, stops = node.x, entries(node.input(1), are_limits=True), entries(node.input(2), are_limits=True)
    axes, steps = node.numbers(3, "axes") or range(len(starts)), node.numbers(4, "steps") or [1] * len(starts)
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        # Going backwards from before the first element, ONNX still takes that element.
        may_be_before = step < 0 and not (isinstance(start, int) and start >= -1)
        first = maximum(start, sub(0, size(x, axis))) if may_be_before else start
        x = cut(x, axis, first, stop, max(min(step, LARGEST_INT32), -LARGEST_INT32))
    return x


@translates("Expand")
def expand(node: Node) -> Value:
    own, asked = sizes(node.x), entries(node.input(1))
    padded = ([*[1] * (max(len(own), len(asked)) - len(each)), *each] for each in (own, asked))
    return shaping.broadcast_to(node.x, list(map(shaping.broadcast_size, *padded)))


@translates("Tile")
def tile(node: Node) -> Value:
    counts = entries(node.input(1))
    return op(Kind.TILE, node.x, vector(counts), shape=shaping.as_shape(list(map(mul, sizes(node.x), counts))))


@translates("Pad")
def pad(node: Node) -> Value:
    x, flat = node.x, entries(node.input(1))
    axes = [shapes.from_front(axis, x.rank) for axis in node.numbers(3, "axes") or range(x.rank)]
    given = dict(zip(axes, zip(flat[: len(axes)], flat[len(axes) :], strict=True), strict=True))
    signed = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    widths = [(maximum(before, 0), maximum(after, 0)) for before, after in signed]

    def cropped(x: Value) -> Value:
        for axis, (before, after) in given.items():
            if any(not isinstance(width, int) or width < 0 for width in (before, after)):
                x = cut(x, axis, maximum(sub(0, before), 0), add(size(x, axis), minimum(after, 0)))
        return x

    if node["mode"] == "constant":
        return cropped(shaping.pad(x, widths, node.optional(2) or 0))
    x = cropped(x)
    if all(pair == (0, 0) for pair in widths):
        return x
    limits = ((width, dim) for dim, pair in zip(x.shape, widths, strict=True) for width in pair)
    is_short = all(isinstance(width, int) and (not isinstance(dim, int) or width < dim) for width, dim in limits)
    if node["mode"] == "reflect" and is_short and x.dtype is FLOAT:
        paddings = reshape(vector([width for pair in widths for width in pair]), [x.rank, 2])
        if widths[0] != (0, 0):
            return op(Kind.MIRROR_PAD, x, paddings)
        return selections.along(node, x, 0, lambda images: op(Kind.MIRROR_PAD, images, paddings))
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (0, 0):
            count = size(x, axis)
            places = sub(shaping.iota(add(count, add(before, after))), before)
            x = shaping.gather(x, _inside(places, count, node["mode"]), axis)
    return x


def _inside(places: Value, count: Size, mode: str) -> Value:
    if mode == "edge":
        return clip(places, 0, sub(count, 1))
    if mode == "wrap":
        return op(Kind.FLOOR_MOD, places, maximum(count, 1))
    period = maximum(mul(sub(count, 1), 2), 1)
    turn = op(Kind.FLOOR_MOD, places, period)
    return op(Kind.MINIMUM, turn, sub(period, turn))


@translates("DepthToSpace")
@selections.by_image
def depth_to_space(node: Node) -> Value:
    x, block = shaping.move_axis(node.x, 1, -1), node["blocksize"]
    if node["mode"] == "CRD":
        [depth] = shaping.fixed(x.shape[-1:], "its channels")
        x = shaping.gather(x, np.arange(depth).reshape(-1, block * block).T.ravel(), -1)
    return shaping.move_axis(op(Kind.DEPTH_TO_SPACE, x, block_size=block), -1, 1)


@translates("SpaceToDepth")
@selections.by_image
def space_to_depth(node: Node) -> Value:
    x = op(Kind.SPACE_TO_DEPTH, shaping.move_axis(node.x, 1, -1), block_size=node["blocksize"])
    if node["mode"] == "CRD":
        [depth] = shaping.fixed(x.shape[-1:], "its channels")
        x = shaping.gather(x, np.arange(depth).reshape(node["blocksize"] ** 2, -1).T.ravel(), -1)
    return shaping.move_axis(x, -1, 1)


def _diagonals(x: Value) -> Value:
    """For each element of the last two axes, its column less its row."""
    return op(Kind.SUB, shaping.iota(size(x, -1)), shaping.unsqueeze(shaping.iota(size(x, -2)), [1]))


@translates("Trilu")
def triangle(node: Node) -> Value:
    [offset] = entries(node.optional(1) or tensor(0), are_limits=True)
    kept = op(Kind.GREATER_EQUAL if node["upper"] else Kind.LESS_EQUAL, _diagonals(node.x), offset)
    return where(kept, node.x, 0)


@translates("EyeLike")
def eye(node: Node) -> Value:
    return cast(equal(_diagonals(node.x), node["k"]), working_type(node["dtype"]) if node["dtype"] else node.x.dtype)


@translates("ReverseSequence")
def reverse_sequence(node: Node) -> Value:
    axes = {"seq_dim": node["time_axis"], "batch_dim": node["batch_axis"]}
    return several(Kind.REVERSE_SEQUENCE, [node.x, node.input(1)], [node.x], **axes)[0]


@translates("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(node: Node) -> Value:
    parts = sizes(node.x) if node.inputs else node["shape"]
    if "low" in node.attributes:
        kind, offset, spread = Kind.RANDOM_UNIFORM, node["low"], node["high"] - node["low"]
    else:
        kind, offset, spread = Kind.RANDOM_STANDARD_NORMAL, node["mean"], node["scale"]
    drawn = build.several(kind, [vector(parts)], [Value(FLOAT, shaping.as_shape(parts))], {}).output
    return cast(add(mul(drawn, spread), offset), working_type(node["dtype"] or 1))
