"""Seeded random ONNX models, with feeds on which their dynamic sizes are unequal, 0, 1, prime and large."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from tests.onnx.drafts import BOOLS, FLOATS, INTEGERS, NUMBERS, Draft, Misfit

FAR = 2**63 - 1
STEPS = {}
"""Each adds a few nodes to a draft, and gives the names of its results. The value says whether those are rounded."""


def exact(step):
    STEPS[step] = False
    return step


def rounding(step):
    STEPS[step] = True
    return step


def _shape(x):
    return [x.sizes(axis) for axis in range(x.rank)]


def _size(g, x, axis):
    """As a tensor of one element."""
    return g.op("Gather", g.op("Shape", x), [axis])


def _some_size(g):
    x = g.pick()
    return _size(g, x, g.axis(x.rank))


def _as_scalar(g, name):
    return g.op("Squeeze", name, axes=[0])


def _count(g, low, high):
    """One int64 in a list: a constant, an input, or arithmetic on a size."""
    return g.choice(
        lambda: g.constant([g.integer(low, high)]),
        lambda: g.input([1], np.int64, lambda *_: [g.integer(low, high)]).name,
        lambda: _some_size(g),
        lambda: g.op("Div", g.op("Mul", _some_size(g), [g.integer(1, 3)]), [g.integer(1, 4)]),
        lambda: g.op("Sub", _some_size(g), [g.integer(0, 3)]) if low < 0 else g.op("Add", _some_size(g), [low]),
    )()


def _list(g, parts):
    return g.op("Concat", *([part] if isinstance(part, int) else part for part in parts), axis=0)


def _operand(g, shape, dtype=np.float32, contents=None):
    """An input or, if all feeds agree on its shape, perhaps a constant."""
    sizes = [{dim} if isinstance(dim, int) else set(dim.values()) for dim in shape]
    if contents or any(len(each) > 1 for each in sizes) or g.chance():
        return g.input(shape, dtype, contents)
    return g.numbers([each.pop() for each in sizes], dtype)


def _partner(g, x, dtype=None):
    """What broadcasts with `x`. A dynamic size of it may be 1 on some feeds only."""

    def dim(own):
        sometimes_one = {feed: g.choice(1, size) for feed, size in own.items()}
        wider = {feed: g.integer(0, 3) if size == 1 else size for feed, size in own.items()}
        return g.choice(own, 1) if g.is_static else g.choice(own, own, 1, sometimes_one, wider)

    if g.chance(0.25):
        return g.pick((dtype or x.dtype,), range(5), exact=x.is_exact)
    return _operand(g, list(map(dim, _shape(x)))[g.integer(0, x.rank) :], dtype or x.dtype)


def _indices(g, shape, limits, dtype=np.int64):
    """Negative and repeated ones. There are none where a limit is 0. Several limits are for the last axis."""
    if shape and not g.is_static and isinstance(shape[0], dict):
        shape = [{feed: shape[0][feed] * all(each[feed] for each in limits) for feed in g.feeds}, *shape[1:]]
    else:
        g.avoid(*limits)

    def contents(feed, own):
        ends = np.maximum([each[feed] for each in limits], 1)
        ends = ends if len(limits) > 1 else ends[0]
        return g.random.integers(-ends, ends, own)

    if all(isinstance(dim, int) for dim in shape) and g.chance(0.4):
        least = min(g.feeds, key=lambda feed: min(each[feed] for each in limits) or np.inf)
        return np.asarray(contents(least, shape), dtype)
    return g.input(shape, dtype, contents)


def _with_channels(g, ranks=(3, 4), exact=False):
    x = g.pick(FLOATS, ranks, exact)
    if not x.is_fixed(1) or not x.example.shape[1]:
        x = g.input([g.dimension(), g.integer(1, 4), *(g.dimension() for _ in range(x.rank - 2))])
    return x, x.example.shape[1]


@rounding
def activation(g):
    kind = g.choice(
        *("Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softsign", "HardSigmoid", "HardSwish", "LeakyRelu"),
        *("Erf", "Gelu", "Mish", "Celu", "Atan"),
    )
    return g.op(kind, g.pick(FLOATS, range(5)))


@rounding
def steep_function(g):
    x = g.pick(FLOATS, exact=True)
    kind = g.choice("Sqrt", "Log", "Reciprocal", "Sin", "Cos", "Asinh", "Div", "Pow")
    positive = g.op("Add", g.op("Abs", x), 0.5)
    if kind == "Div":
        return g.op(kind, _partner(g, x), positive)
    return g.op(kind, positive, g.choice(2.0, 0.5, -1.0, 3.0)) if kind == "Pow" else g.op(kind, positive)


@exact
def unary(g):
    x = g.pick(NUMBERS, range(5), exact=True)
    kind = g.choice("Abs", "Neg", "Relu", "Sign", "Floor", "Ceil", "Round", "Clip", "ThresholdedRelu", "Shrink")
    if kind == "Shrink":
        # ONNX Runtime rounds large integers to floats here.
        return g.op(kind, g.pick(FLOATS, range(5), exact=True))
    return g.op(kind, x, *(np.asarray(end, x.dtype) for end in (-1, 2) if kind == "Clip"))


@exact
def arithmetic(g):
    x = g.pick(NUMBERS, range(5))
    if g.chance(0.1):
        return g.op("PRelu", x, _operand(g, _shape(x)[g.integer(0, x.rank) :], x.dtype))
    operands = g.choice(list, reversed)([x, _partner(g, x)])
    return g.op(g.choice("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum"), *operands)


@exact
def division(g):
    x = g.pick(INTEGERS, range(5))
    divisor = _partner(g, x)
    divisor = g.op("Add", g.op("Add", divisor, divisor), np.ones((), x.dtype))
    return g.op("Div", x, divisor) if g.chance() else g.op("Mod", x, divisor, fmod=g.integer(0, 1))


@exact
def comparison(g):
    x = g.pick(NUMBERS, range(5), exact=True)
    return g.op(g.choice("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"), x, _partner(g, x))


@exact
def logic(g):
    x = g.pick(BOOLS)
    return g.op("Not", x) if g.chance(0.2) else g.op(g.choice("And", "Or", "Xor"), x, _partner(g, x))


@exact
def where(g):
    x = g.pick(NUMBERS)
    return g.op("Where", _partner(g, x, np.bool_), *g.choice(list, reversed)([x, _partner(g, x)]))


@exact
def cast(g):
    types = (TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
    x = g.pick(exact=True)
    if any(np.abs(each.astype(float)).max(initial=0) > 1e6 for each in x.arrays.values()):
        raise Misfit
    return g.op("Cast", x, to=g.choice(*types))


@exact
def arithmetic_on_sizes(g):
    size = g.choice(_some_size, lambda g: g.op("Size", g.pick()), lambda g: g.op("Shape", g.pick()))(g)
    for _ in range(g.integer(1, 4)):
        number = g.choice(1, 2, 3, -2, 7, 16_000, 44_100, 30_000_000)
        kind = g.choice("Add", "Sub", "Mul", "Mul", "Div", "Div", "Mod", "Max", "Min")
        size = g.op(kind, size, _some_size(g) if kind not in ("Div", "Mod") and g.chance(0.3) else number)
        if abs(number) > 1e6 and kind == "Mul":
            return g.op(g.choice("Div", "Mod", "Max"), size, 44_100)
    return size


@exact
def sequence(g):
    start, stop = (_as_scalar(g, _count(g, -4, 9)) for _ in range(2))
    step = g.choice(1, 1, 2, -1, -3, g.input([], np.int64, lambda *_: g.choice(1, 2, -2)))
    limits = [g.choice(0, start), stop, step]
    if g.chance(0.25):
        limits = [g.op("Cast", each, to=TensorProto.FLOAT) for each in limits]
    return g.op("Range", *limits)


@exact
def reshape(g):
    x = g.pick()
    at, sizes = g.integer(0, x.rank - 1), [_size(g, x, axis) for axis in range(x.rank)]
    if g.chance(0.2):
        return g.op("Flatten", x, axis=g.integer(-x.rank, x.rank))
    parts = g.choice(
        [*[0] * at, -1],
        [-1, *sizes[at:]],
        [*sizes[:at], 1, *sizes[at:]],
        sizes[::-1],
        [*sizes[:at], -1, 2],
        [*sizes[:at], g.op("ReduceProd", _list(g, sizes[at:]))],
    )
    if g.chance(0.2):
        return g.op("Reshape", x, _list(g, parts), allowzero=1)
    # A computed size of 0 is taken as it is, as the docs say.
    g.avoid(*_shape(x)[at if parts[:at] in (sizes[:at], [0] * at) else 0 :])
    return g.op("Reshape", x, _list(g, parts))


@exact
def add_or_drop_axes(g):
    x = g.pick(ranks=range(4))
    ones = [axis for axis in range(x.rank) if set(x.sizes(axis).values()) == {1}]
    if ones and g.chance():
        return g.op("Squeeze", x, axes=[g.choice(*ones) - g.choice(0, x.rank)])
    count = g.integer(1, 2)
    return g.op("Unsqueeze", x, axes=g.random.permutation(x.rank + count)[:count].tolist())


@exact
def transpose(g):
    x = g.pick(ranks=range(2, 6))
    return g.op("Transpose", x, perm=g.random.permutation(x.rank).tolist())


@exact
def concatenation(g):
    x = g.pick()
    axis, shape = g.axis(x.rank), _shape(x)
    shape[axis] = g.dimension()
    return g.op("Concat", *g.choice(list, reversed)([x, _operand(g, shape, x.dtype), x][: g.integer(2, 3)]), axis=axis)


@exact
def split(g):
    x = g.pick()
    axis, count = g.axis(x.rank), g.integer(2, 3)
    if g.chance():
        return g.op("Split", x, axis=axis, results=count, **({"num_outputs": count} if g.opset >= 18 else {}))
    if x.is_fixed(axis):
        first = g.integer(0, x.example.shape[axis])
        return g.op("Split", x, axis=axis, results=2, split=[first, x.example.shape[axis] - first])
    if g.opset < 13:
        raise Misfit
    first = g.op("Min", _count(g, 0, 3), whole := _size(g, x, axis))
    return g.op("Split", x, axis=axis, results=2, split=_list(g, [first, g.op("Sub", whole, first)]))


@exact
def slices(g):
    x = g.pick()
    start, stop = (g.choice([g.choice(0, 1, -1, -2, FAR, -FAR)], _count(g, -5, 5)) for _ in range(2))
    step = g.choice(1, 1, 2, -1, -2)
    # ONNX Runtime takes the largest end for an open one even when going backwards, which the standard does not.
    stop = [-FAR] if step < 0 and stop == [FAR] else stop
    return g.op("Slice", x, start, stop, [g.axis(x.rank)], [step])


@exact
def repeat(g):
    x = g.pick(ranks=range(1, 4))
    kind = g.choice("Expand", "Expand", "Tile", "ConstantOfShape")
    if kind == "Tile":
        return g.op(kind, x, _list(g, [g.choice(1, 2, _count(g, 0, 2)) for _ in range(x.rank)]))
    shape = g.op("Shape", _partner(g, x))
    return (
        g.op(kind, x, _list(g, [_count(g, 0, 3), shape]) if g.chance(0.3) else shape)
        if kind == "Expand"
        else g.op(kind, shape)
    )


@exact
def pad(g):
    x, mode = g.pick(NUMBERS), g.choice("constant", "constant", "edge", "reflect", "wrap")
    widths = [g.choice(0, 0, 0, 1, 2, -1 if mode == "constant" else 1) for _ in range(2 * x.rank)]
    if g.chance(0.3):
        widths[g.axis(len(widths))] = g.input([1], np.int64, lambda *_: [g.integer(0, 2)])
    if mode == "reflect" and any(widths):
        # LiteRT's MIRROR_PAD refuses an empty tensor, as the docs say.
        g.avoid(*_shape(x))
    return g.op("Pad", x, _list(g, widths), g.numbers([], x.dtype) if g.chance() else "", mode=mode)


@exact
def triangle(g):
    return g.op("Trilu", g.pick(NUMBERS, (2, 3)), _as_scalar(g, _count(g, -2, 2)), upper=g.integer(0, 1))


@exact
def blocks(g):
    x, channels = _with_channels(g, (4,))
    if g.chance():
        return g.op("SpaceToDepth", g.op("Tile", x, [1, 1, 2, 2]), blocksize=2)
    wide = g.op("Conv", x, g.numbers([8, channels, 1, 1]))
    return g.op("DepthToSpace", wide, blocksize=2, mode=g.choice("DCR", "CRD"))


@exact
def gather(g):
    x = g.pick()
    axis = g.axis(x.rank)
    shape = [g.dimension() for _ in range(g.integer(0, 2))]
    return g.op("Gather", x, _indices(g, shape, [x.sizes(axis)], g.choice(*INTEGERS)), axis=axis)


@exact
def by_elements(g):
    x = g.pick()
    axis, shape = g.axis(x.rank), _shape(x)
    shape[axis] = g.dimension()
    indices = _indices(g, shape, [x.sizes(axis)])
    if g.chance(0.4):
        return g.op("GatherElements", x, indices, axis=axis)
    updates = _operand(g, shape if isinstance(indices, np.ndarray) else _shape(indices), x.dtype)
    return g.op("ScatterElements", x, indices, updates, axis=axis, **g.choice({}, {}, {"reduction": "add"}))


@exact
def by_places(g):
    x = g.pick()
    depth, outer = g.integer(1, x.rank), [g.dimension() for _ in range(g.integer(0, 2))]
    indices = _indices(g, [*outer, depth], _shape(x)[:depth])
    if g.chance(0.4):
        return g.op("GatherND", x, indices)
    updates = _operand(
        g, (outer if isinstance(indices, np.ndarray) else _shape(indices)[:-1]) + _shape(x)[depth:], x.dtype
    )
    return g.op("ScatterND", x, indices, updates, **g.choice({}, {}, {"reduction": "add"}))


@exact
def one_hot(g):
    x = g.pick((np.int64,), range(1, 4))
    return g.op("OneHot", x, _count(g, 1, 5), g.numbers([2]), axis=g.axis(x.rank + 1))


@exact
def selection(g):
    x = g.pick(FLOATS, exact=True)
    if g.chance(0.3):
        axis = g.axis(x.rank)
        return g.op("Compress", x, g.input([x.sizes(axis)], np.bool_), axis=axis)
    places = g.op("NonZero", g.op("Greater", x, g.choice(0.0, 1.75, 1e6)))
    return places if g.chance(0.3) else g.op("GatherND", x, g.op("Transpose", places))


@exact
def ranking(g):
    x = g.pick(NUMBERS, exact=True)
    axis, kind = g.axis(x.rank), g.choice("ArgMax", "ArgMin", "TopK", "TopK", "Hardmax")
    if kind == "TopK":
        count = g.op("Min", _count(g, 0, 3), _size(g, x, axis))
        return g.op(kind, x, count, axis=axis, largest=g.integer(0, 1), results=2)
    # The standard gives no best of nothing.
    g.avoid(*(_shape(x) if kind == "Hardmax" and g.opset < 13 else [x.sizes(axis)]))
    if kind == "Hardmax":
        return g.op(kind, x, axis=axis)
    return g.op(kind, x, axis=axis, keepdims=g.integer(0, 1), **g.choice({}, {"select_last_index": 1}))


@exact
def detection(g):
    count, classes = g.dimension(), g.integer(1, 2)
    boxes = g.input([1, count, 4], contents=lambda _, shape: np.add(g.random.random(shape), [0, 0, 1, 1]))
    scores = g.input([1, classes, count], contents=lambda _, shape: g.random.random(shape))
    boxes.is_exact = scores.is_exact = False
    limits = [g.choice(0, 3, FAR)], np.float32([0.5]), np.float32([g.choice(0, 0.7, 2)])
    return g.op("NonMaxSuppression", boxes, scores, *limits, center_point_box=g.integer(0, 1))


def _reduced(g, x, *kinds):
    axes = g.random.permutation(x.rank)[: g.integer(1, x.rank)].tolist()
    return g.op(g.choice(*kinds), x, keepdims=g.integer(0, 1), **g.choice({"axes": axes}, {"axes": axes}, {}))


@exact
def reduction(g):
    x = g.pick(NUMBERS)
    if g.chance(0.2):
        return g.op("CumSum", x, g.axis(x.rank), exclusive=g.integer(0, 1), reverse=g.integer(0, 1))
    # ONNX Runtime sums integers as doubles.
    if any(np.abs(each).max(initial=0) > 1e3 for each in x.arrays.values()):
        raise Misfit
    return _reduced(g, x, "ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare")


@rounding
def average(g):
    x = g.pick(FLOATS)
    axis = g.axis(x.rank)
    if g.chance():
        g.avoid(*(_shape(x) if g.opset < 13 else [x.sizes(axis)]))
        return g.op(g.choice("Softmax", "LogSoftmax"), x, axis=axis)
    # The standard gives no mean of nothing.
    g.avoid(*_shape(x))
    return _reduced(g, x, "ReduceMean", "ReduceL2", "ReduceLogSumExp")


@rounding
def normalization(g):
    x, channels = _with_channels(g, exact=True)
    vectors = [g.numbers([channels]) for _ in range(3)]
    return g.choice(
        lambda: g.op("InstanceNormalization", x, *vectors[:2], epsilon=0.1),
        lambda: g.op("BatchNormalization", x, *vectors, np.abs(vectors[0]) + 1),
        lambda: g.op("GroupNormalization", x, *vectors[:2], num_groups=g.choice(1, channels), epsilon=0.1),
        lambda: g.op("LayerNormalization", x, _operand(g, _shape(x)[-1:]), epsilon=0.1),
        lambda: g.op("LpNormalization", x, axis=g.axis(x.rank), p=g.integer(1, 2)),
        lambda: g.op("LRN", x, size=3),
        lambda: g.op(g.choice("GlobalAveragePool", "GlobalMaxPool"), x),
    )()


@exact
def product(g):
    x = g.pick(FLOATS)
    depth, columns = x.sizes(-1), g.dimension()
    if x.rank == 2 and g.chance():
        is_turned = g.integer(0, 1)
        other = _operand(g, [columns, depth] if is_turned else [depth, columns])
        return g.op("Gemm", x, other, _operand(g, [columns]), transB=is_turned, alpha=g.choice(1.0, 0.5))
    if x.rank == 3 and g.chance():
        other = _operand(g, [x.sizes(0), columns, depth])
        return g.op("Einsum", x, other, equation=g.choice("bik,bjk->bij", "bik,bjk->ij", "bik,bjk->jbki"))
    batch = [g.choice(dim, 1) for dim in _shape(x)[:-2]]
    return g.op("MatMul", x, _operand(g, g.choice([depth], [depth, columns], [*batch, depth, columns])))


def _windows(g, count):
    taps = [g.integer(1, 3) for _ in range(count)]
    settings = {"kernel_shape": taps, "strides": [g.integer(1, min(each, 2)) for each in taps]}
    if g.chance(0.25):
        return settings | {"auto_pad": g.choice("SAME_UPPER", "SAME_LOWER")}
    return settings | {"pads": [g.choice(each // 2, g.integer(0, each - 1)) for each in taps * 2]}


@exact
def convolution(g):
    x, channels = _with_channels(g, (3, 4, 4, 5))
    groups, settings = g.choice(1, 1, channels), _windows(g, x.rank - 2)
    each, taps = g.integer(1, 3), settings["kernel_shape"]
    if "pads" in settings and g.chance(0.2):
        settings["dilations"] = [2] * len(taps)
    bias = g.choice("", g.numbers([each * groups]))
    if g.chance(0.3):
        return g.op("ConvTranspose", x, g.numbers([channels, each, *taps]), bias, group=groups, **settings)
    return g.op("Conv", x, g.numbers([each * groups, channels // groups, *taps]), bias, group=groups, **settings)


@rounding
def pool(g):
    x = g.pick(FLOATS, (3, 4, 4, 5))
    settings = _windows(g, x.rank - 2)
    pads = np.reshape(settings.get("pads", [9] * 2 * (x.rank - 2)), (2, -1)).sum(0)
    # ONNX Runtime pools over a window that does not fit, where the standard has no result.
    if any(np.any(each.shape[2:] + pads < settings["kernel_shape"]) for each in x.arrays.values()):
        raise Misfit
    if g.chance():
        return g.op("MaxPool", x, ceil_mode=int("pads" in settings and g.chance(0.3)), **settings)
    return g.op("AveragePool", x, count_include_pad=g.integer(0, 1), **settings)


@rounding
def resize(g):
    x, mode = g.pick(FLOATS, (2, 3, 4, 4)), g.choice("nearest", "nearest", "linear")
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": g.choice("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"),
        "nearest_mode": g.choice("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    kept, nothing = g.choice(0, x.rank - 2) if mode == "nearest" else x.rank - 2, np.float32([])
    if g.chance(0.4):
        scales = [1] * kept + [g.choice(1, 2, 2, 3, 0.5, 1.5, 0.7) for _ in range(kept, x.rank)]
        return g.op("Resize", x, nothing, np.float32(scales), **settings)
    sizes = [_size(g, x, axis) if axis < kept or g.chance(0.3) else _count(g, 1, 45) for axis in range(x.rank)]
    return g.op("Resize", x, nothing, nothing if g.opset < 13 else "", _list(g, sizes), **settings)


@rounding
def sampling(g):
    x = g.pick(FLOATS, (4,), exact=True)
    grid = g.input([x.sizes(0), g.dimension(), g.integer(1, 3), 2])
    border = g.choice("zeros", "border", "reflection")
    return g.op("GridSample", x, grid, padding_mode=border, align_corners=g.integer(0, 1))


@rounding
def recurrence(g):
    x = g.pick(FLOATS, (3,))
    if not x.is_fixed(2) or not x.example.shape[2]:
        x = g.input([g.dimension(), g.dimension(), 2])
    (kind, gates), units = g.choice(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.integer(1, 3)
    direction = g.choice("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    weights = [g.numbers([count, gates * units, depth]) / 8 for depth in (x.example.shape[2], units)]
    steps = x.sizes(0)
    if kind != "RNN":
        # On these ONNX Runtime ends its process, or leaves the cell's state unwritten.
        g.avoid(steps, x.sizes(1))
    lengths = g.input([x.sizes(1)], np.int32, lambda feed, shape: g.random.integers(0, steps[feed] + 1, shape))
    first = _operand(g, [count, x.sizes(1), units])
    optional = [g.numbers([count, 2 * gates * units]), g.choice("", "", lengths), g.choice("", first)]
    return g.op(kind, x, *weights, *optional, hidden_size=units, direction=direction, results=2 + (kind == "LSTM"))


def _changed(g, x, axis):
    """Another tensor of the same type and rank, perhaps of another size along the axis."""
    return g.choice(
        lambda: g.op("Neg", x),
        lambda: g.op("Add", x, x),
        lambda: g.op("Slice", x, [1], [FAR], [axis]),
        lambda: g.op("Concat", x, g.op("Slice", x, [0], [1], [axis]), axis=axis),
        lambda: x,
    )()


@exact
def branch(g):
    x = g.pick(NUMBERS)
    axis = g.axis(x.rank)
    if g.chance(0.3):
        condition = g.op("Greater", _size(g, x, axis), [0])
        bodies = [lambda: [g.op("Gather", x, [-1], axis=axis)], lambda: [x]]
    else:
        condition = g.input([], np.bool_, lambda feed, _: feed % 2)
        bodies = [lambda: [_changed(g, x, axis)]] * 2
    return g.op("If", condition, then_branch=g.subgraph(bodies[0]), else_branch=g.subgraph(bodies[1]))


@exact
def loop(g):
    x = g.pick(NUMBERS, range(1, 4))
    axis, collects = g.axis(x.rank), g.chance()
    # ONNX Runtime does not know the sizes of what no turn has collected.
    trips = g.choice(g.integer(collects, 3), g.input([], np.int64, lambda feed, _: (feed + 2) % 3 + collects))

    def body(turn, going, state):
        going = g.choice(lambda: going, lambda: g.op("Less", turn, 1))()
        return [going, _changed(g, state, axis), *[g.choice(turn, x, state)] * collects]

    if collects:
        # Items must have one shape, but ONNX Runtime lets empty ones differ.
        g.avoid(*(sizes for at, sizes in enumerate(_shape(x)) if at != axis % x.rank))
    graph = g.subgraph(body, (np.int64, []), (np.bool_, []), (x.dtype, [None] * x.rank))
    begins = True if collects else g.choice(True, g.input([], np.bool_))
    return g.op("Loop", trips, begins, x, body=graph, results=1 + collects)


@exact
def scan(g):
    x = g.pick(NUMBERS, (2, 3))

    def body(total, item):
        return [total := g.op(g.choice("Add", "Max"), total, item), g.op("Sub", total, item)]

    graph = g.subgraph(body, *[(x.dtype, [None] * (x.rank - 1))] * 2)
    settings = {"num_scan_inputs": 1, "scan_input_directions": [g.integer(0, 1)]}
    return g.op("Scan", _operand(g, _shape(x)[1:], x.dtype), x, body=graph, results=2, **settings)


def _rounded(g, x, step, dtype):
    zero = dtype(g.integer(-20, 20) + 128 * (dtype == np.uint8))
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, step, zero), step, zero)


def quantized_layers(g):
    """A layer between pairs of QuantizeLinear and DequantizeLinear. Its weights may be -128, or have a zero point."""
    channels, units, dtype = g.choice(1, 3, 16, 32), g.integer(1, 5), g.choice(np.int8, np.uint8)
    is_image, step = g.chance(), 0.0131
    x = g.input([g.dimension(), channels, g.dimension(), 4] if is_image else [g.dimension(), channels])
    least = g.choice(-127, -127, -128)
    steps = g.random.integers(-170, 150, [units, channels, 3, 3] if is_image else [channels, units]).clip(least, 127)
    shape = [units] if g.opset >= 13 and g.chance() else []
    scales = np.float32(g.random.uniform(0.002, 0.004, shape))
    zeros = np.full(shape, g.choice(0, 0, 0, 3), np.int8)
    weights = g.op("DequantizeLinear", np.int8(steps), scales, zeros, **({"axis": int(not is_image)} if shape else {}))
    given = _rounded(g, x, step, dtype) if g.chance(0.8) else x
    y = g.op("Conv", given, weights, pads=[1] * 4) if is_image else g.op("MatMul", given, weights)
    step = 0.0097 * (steps.size / units) ** 0.5
    y = _rounded(g, g.choice(y, g.op("Relu", y)), step, dtype)
    after = g.choice(
        lambda: y,
        lambda: g.op("Add", y, g.op("Relu", y)),
        lambda: g.op("Concat", y, y, axis=1),
        lambda: g.op("Transpose", y),
        lambda: g.op("MaxPool", y, kernel_shape=[1, 2]) if is_image else g.op("Tanh", y),
    )()
    g.tolerance = 3.5 * step
    return _rounded(g, after, step * 1.37, dtype)


class Case(NamedTuple):
    model: bytes
    feeds: list
    tolerance: float
    steps: list
    """The names of the steps that it was made by."""


def random_case(seed, most_steps=None):
    """With `most_steps`, the beginning of the same model. Every tenth is quantized."""
    g, taken = Draft(seed), []
    choices, count = ({quantized_layers: True}, 1) if seed % 10 == 9 else (STEPS, g.integer(2, 7))
    while len(taken) < min(count, most_steps or count):
        step = g.choice(*choices)
        if g.take(step, choices[step]):
            taken.append(step.__name__)
    return Case(*g.finished(), g.tolerance, taken)
