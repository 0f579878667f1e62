"""Seeded random graphs: single ops, and the patterns that rules look for with their details left to chance."""

import math
from contextlib import suppress

import numpy as np

from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.types import DType, Quant
from tests.graphs import BOOL, FLOAT, INT, GraphMaker, int8, typed

LARGEST = 6000
UNARY = "abs neg relu relu6 relu_n1_to_1 relu_0_to_1 logistic tanh square hard_swish gelu elu sin cos"
STEPS = []


class Unfit(Exception):
    """The step does not suit the tensor that it was given."""


def need(condition):
    if not condition:
        raise Unfit


def step(weight=1, quantized=False):
    """Register a way to make new tensors from one. With `quantized`, that one may be int8."""

    def register(function):
        STEPS.extend([(function, quantized)] * weight)
        return function

    return register


class RandomGraph(GraphMaker):
    def __init__(self, seed, control_flow=True):
        super().__init__(seed)
        self.control_flow = control_flow
        self.pool = []

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def among(self, options):
        options = options.split() if isinstance(options, str) else list(options)
        need(options)
        return options[self.random.integers(len(options))]

    def between(self, low, high):
        need(low <= high)
        return int(self.random.integers(low, high + 1))

    def spelled(self, axis, rank):
        return axis - rank if self.chance(0.3) else axis

    def fixed_axis(self, x):
        return self.among(axis for axis, dim in enumerate(x.shape) if isinstance(dim, int))

    def activation(self):
        return {"fused_activation_function": self.among([0, 0, 0, 0, 1, 2, 3])}

    def scale_near(self, x):
        """An element type for a result about as large as `x`."""
        if x.quant is None or self.chance(0.3):
            return x
        return int8(x.quant.scales[0] * self.random.uniform(1, 2), self.between(-20, 20))

    def numbers_for(self, x, positive=False):
        """A constant that broadcasts against `x`."""
        shape = [dim if isinstance(dim, int) and self.chance(0.4) else 1 for dim in x.shape]
        shape = shape[self.between(0, x.rank) :]
        if self.chance(0.4) and x.rank and isinstance(x.shape[-1], int):
            shape = [x.shape[-1]]
        numbers = self.random.uniform(0.5, 1.5, shape) * (1 if positive else self.random.choice([-1, 1], shape))
        if self.chance(0.2):
            numbers = np.full(shape, self.among([1.0, 2.0, 0.5] if positive else [0.0, 1.0, -1.0, 6.0]))
        if x.quant is not None:
            return self.build.constant(np.round(numbers / 0.05), DType.INT8, Quant.of(0.05))
        if self.chance(0.1):
            return self.dequantize(self.constant(numbers, DType.FLOAT16), like=FLOAT)
        return self.constant(numbers)

    def partner(self, x, fits):
        """Another computed tensor of the same type, or `x` again."""
        return self.among(value for value in (*self.pool, x) if value.dtype is x.dtype and fits(value))

    def to_shape(self, x, shape):
        target = [dim if isinstance(dim, int) else -1 for dim in shape]
        need(target.count(-1) <= 1)
        return self.reshape(x, self.constant(target, DType.INT32))

    def layer_constants(self, x, shape, axis):
        """Weights in some storage type, a bias, and the result's element type."""
        count = shape[axis]
        gain = 1 / math.sqrt(math.prod(shape) / count)
        if x.quant is not None:
            scales = self.random.uniform(0.7, 1, count if len(shape) == 4 else 1) * gain / 100
            weights = self.build.constant(self.random.integers(-127, 128, shape), DType.INT8, Quant.of(scales, 0, axis))
            return weights, self.int_bias(x, weights, count), self.scale_near(x)
        numbers = self.random.standard_normal(shape) * gain
        if self.chance(0.2):
            return self.dequantize(self.constant(numbers, DType.FLOAT16), like=FLOAT), self.weights(count), x
        return self.constant(numbers), self.weights(count), x

    def grow(self, count):
        for _ in range(20 * count):
            if len(self.ops) >= count:
                return
            function, takes_quantized = self.among(STEPS)
            x = self.pool[-1] if self.chance(0.7) else self.among(self.pool)
            marks = len(self.ops), len(self.inputs), len(self.callees)
            with suppress(Unfit, CannotBuild, ShapeError, Unknown):
                need(x.quant is None or takes_quantized)
                made = function(self, x)
                made = [made] if isinstance(made, Value) else list(made)
                results = [value for op in self.ops[marks[0] :] for value in op.outputs]
                need(all(0 < v.size <= LARGEST and v.rank <= 6 and v.ranked for v in results))
                # Other ops may read a pattern's inner tensors, which is where rules go wrong.
                inner = [v for v in results if v.dtype is DType.FLOAT32 and v not in made and not v.is_weight]
                self.pool += [value for value in inner if self.chance(0.08)] + made
                continue
            del self.ops[marks[0] :], self.inputs[marks[1] :], self.callees[marks[2] :]


def random_model(seed, control_flow=True, dynamic=True):
    """A model's bytes."""
    g = RandomGraph(seed, control_flow)
    rank = g.among([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5, 6])
    shape = [g.among([1, 2, 3, 4, 4, 6, 8, 12] if rank <= 4 else [1, 2, 2, 3, 4]) for _ in range(rank)]
    while math.prod(shape) > LARGEST // 4:
        shape[int(np.argmax(shape))] //= 2
    if dynamic and rank and g.chance(0.25):
        for axis in (0, g.between(0, rank - 1))[: g.between(1, 2)]:
            shape[axis] = None
    like = int8(0.04, g.between(-20, 20)) if g.chance(0.25) else FLOAT
    g.pool.append(g.input(*shape, like=like))
    g.grow(g.between(3, 18))
    read = {value for op in g.ops for value in op.inputs}
    computed = [value for value in dict.fromkeys(g.pool) if value.producer]
    outputs = [value for value in computed if g.chance(0.1 if value in read else 0.9)]
    return g.file(*(outputs or computed[-1:] or g.pool))


@step(4)
def unary(g, x):
    return getattr(g, g.among(UNARY))(x)


@step(2, quantized=True)
def quantized_unary(g, x):
    need(x.quant)
    name = g.among("relu relu6 logistic tanh hard_swish abs")
    fixed = {"logistic": int8(1 / 256, -128), "tanh": int8(1 / 128)}
    return getattr(g, name)(x, like=fixed.get(name) or g.scale_near(x))


@step(7, quantized=True)
def with_constant(g, x):
    name = g.among("add sub mul" if x.quant else "add add sub mul mul div maximum minimum")
    operands = [x, g.numbers_for(x, positive=name == "div")]
    if name != "div" and g.chance(0.3):
        operands.reverse()
    options = {} if name in ("maximum", "minimum") else g.activation()
    return getattr(g, name)(*operands, like=g.scale_near(x), **options)


@step(4, quantized=True)
def binary(g, x):
    other = g.partner(
        x, lambda v: all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], v.shape[::-1], strict=False))
    )
    if x.is_static and g.chance(0.2):
        other = g.input(*(dim if g.chance(0.7) else 1 for dim in x.shape[g.between(0, x.rank) :]), like=x)
    name = g.among("add sub" if x.quant else "add sub mul maximum minimum squared_difference")
    options = g.activation() if name in ("add", "sub", "mul") else {}
    return getattr(g, name)(
        x, other, like=g.scale_near(max(x, other, key=lambda v: v.quant.scales if v.quant else 0)), **options
    )


@step(6, quantized=True)
def transpose(g, x):
    need(x.rank > 1)
    order = g.among([(0, 3, 1, 2), (0, 2, 3, 1)]) if x.rank == 4 and g.chance() else g.random.permutation(x.rank)
    return g.transpose(x, [g.spelled(int(axis), x.rank) for axis in order])


@step(3, quantized=True)
def there_and_back(g, x):
    need(x.rank > 1)
    order = g.random.permutation(x.rank)
    y = g.transpose(x, order)
    for _ in range(g.between(1, 3)):
        y = g.among([with_constant, with_constant, pad, slice_of, concatenation, reduction])(g, y)
    need(y.rank == x.rank)
    return g.transpose(y, np.argsort(order))


@step(6, quantized=True)
def reshape(g, x):
    shape = list(x.shape)
    for _ in range(g.between(1, 2)):
        at = g.between(0, len(shape))
        factors = [n for n in (2, 3, 4) if at < len(shape) and isinstance(shape[at], int) and shape[at] % n == 0]
        if factors and g.chance():
            factor = g.among(factors)
            shape[at : at + 1] = factor, shape[at] // factor
        elif at + 1 < len(shape) and g.chance(0.8):
            shape[at : at + 2] = [shape[at] * shape[at + 1]]
        else:
            shape.insert(at, 1)
    return g.to_shape(x, shape)


@step(quantized=True)
def unit_axis(g, x):
    units = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    if units and g.chance():
        return g.squeeze(x, squeeze_dims=(g.spelled(g.among(units), x.rank),))
    return g.expand_dims(x, g.spelled(g.between(0, x.rank), x.rank + 1))


@step(quantized=True)
def computed_reshape(g, x):
    need(x.rank > 1)
    first = g.strided_slice(g.shape(x, like=INT, out_type=2), [0], [1], [1], shrink_axis_mask=1)
    return g.reshape(x, g.pack([first, -1] if g.chance() else [first, 1, -1], axis=0))


@step(3, quantized=True)
def slice_of(g, x):
    need(0 < x.rank <= 5)
    begin, size = [0] * x.rank, [-1] * x.rank
    for axis in {g.fixed_axis(x) for _ in range(2)}:
        begin[axis] = g.between(0, x.shape[axis] - 1)
        size[axis] = g.between(1, x.shape[axis] - begin[axis])
    return g.slice(x, begin, size)


@step(2, quantized=True)
def strided_slice(g, x):
    need(0 < x.rank <= 5)
    axis = g.fixed_axis(x)
    begin, end, steps, size = [0] * x.rank, [0] * x.rank, [1] * x.rank, x.shape[axis]
    shrinks = g.chance(0.3)
    start = g.between(0, size - 1)
    steps[axis] = 1 if shrinks else g.among([1, 1, 2, -1, -2])
    begin[axis], end[axis] = g.spelled(start, size), start + 1 if shrinks else g.between(0, size)
    others = (1 << x.rank) - 1 - (1 << axis)
    open_end = (not shrinks and g.chance(0.6)) << axis
    return g.strided_slice(
        x, begin, end, steps, begin_mask=others, end_mask=others | open_end, shrink_axis_mask=shrinks << axis
    )


@step(3, quantized=True)
def cut_and_join(g, x):
    axis = g.fixed_axis(x)
    size, said = x.shape[axis], g.spelled(axis, x.rank)
    how = g.among("split split_v unpack slices")
    cuts = sorted({0, size, g.between(1, size - 1), g.between(1, size - 1)})
    if how == "split":
        parts = g.split(x, g.among(n for n in (2, 3, 4, 6) if size % n == 0), said)
    elif how == "split_v":
        parts = g.split_v(x, np.diff(cuts), said)
    elif how == "unpack":
        need(size <= 8)
        parts = g.unpack(x, said)
    else:
        need(x.rank <= 5)
        along = np.arange(x.rank) == axis
        parts = [g.slice(x, along * a, np.where(along, n, -1)) for a, n in zip(cuts, np.diff(cuts), strict=False)]
    parts = list(parts)
    if g.chance(0.3):
        parts = list(map(getattr(g, "relu" if x.quant else g.among(UNARY)), parts))
    if g.chance(0.2):
        parts.reverse()
    if g.chance(0.4):
        return parts
    if how == "unpack":
        return g.pack(parts, axis=g.between(-x.rank, x.rank - 1))
    return g.concatenation(*parts[g.between(0, 1) :], axis=said)


@step(3, quantized=True)
def concatenation(g, x):
    axis = g.between(0, x.rank - 1)

    def fits(v):
        return (
            v.same_elements(x)
            and v.rank == x.rank
            and all(a == axis or v.shape[a] == x.shape[a] for a in range(x.rank))
        )

    return g.concatenation(x, *(g.partner(x, fits) for _ in range(g.among([1, 1, 2, 6]))), axis=g.spelled(axis, x.rank))


@step(quantized=True)
def pack(g, x):
    others = [g.partner(x, lambda v: v.same_elements(x) and v.shape == x.shape) for _ in range(g.between(0, 2))]
    return g.pack([x, *others], axis=g.between(-x.rank - 1, x.rank))


@step(2, quantized=True)
def pad(g, x):
    need(0 < x.rank <= 5)
    widths = g.random.integers(0, 3, (x.rank, 2)) * (g.random.random((x.rank, 1)) < 0.4)
    if x.quant is None and g.chance(0.25):
        return g.padv2(x, widths, g.among([0.0, -1.0, 2.0]))
    if x.is_static and g.chance(0.15):
        return g.mirror_pad(x, np.minimum(widths, np.array(x.shape)[:, None] - 1), mode=g.between(0, 1))
    return g.pad(x, widths)


@step(2, quantized=True)
def repeat(g, x):
    need(x.rank)
    if x.is_static and g.chance():
        y = g.broadcast_to(x, [*([2] * g.between(0, 1)), *(g.among([1, 3, 7]) if d == 1 else d for d in x.shape)])
    else:
        y = g.tile(x, [g.among([1, 3, 7]) if dim == 1 else g.among([1, 1, 1, 2]) for dim in x.shape])
    return g.add(y, g.input(*y.shape, like=y), like=g.scale_near(y)) if y.is_static and g.chance() else y


@step(2, quantized=True)
def gather(g, x):
    axis = g.fixed_axis(x)
    size = x.shape[axis]
    indices = g.among(
        [
            np.arange(g.between(0, size - 1), size, g.between(1, 2)),
            np.array(g.between(0, size - 1)),
            g.random.integers(0, size, (2, 2)),
            np.argsort(np.arange(size) % 2, kind="stable"),
        ]
    )
    if axis == 0 and g.chance():
        return g.gather_nd(x, indices[..., None])
    return g.gather(x, indices, axis=g.spelled(axis, x.rank))


@step()
def along_an_axis(g, x):
    axis = g.spelled(g.between(0, x.rank - 1), x.rank)
    return g.reverse_v2(x, [axis]) if g.chance() else g.cumsum(x, axis)


@step(3, quantized=True)
def reduction(g, x):
    axes = [g.spelled(axis, x.rank) for axis in sorted({g.between(0, x.rank - 1) for _ in range(g.between(1, 2))})]
    name = g.among("mean reduce_max" if x.quant else "mean mean sum reduce_max reduce_min")
    return getattr(g, name)(x, axes, keep_dims=g.chance(0.6))


@step(5, quantized=True)
def convolution(g, x):
    need(x.rank == 4 and isinstance(x.shape[3], int))
    size = (g.among([1, 3, 3, 2, 7]), g.among([1, 3, 3, 2, 7]))
    options = {"padding": g.between(0, 1), **g.activation()}
    factor = g.among(["stride_{}", "stride_{}", "dilation_{}_factor"])
    options |= dict.fromkeys((factor.format("h"), factor.format("w")), g.among([1, 1, 2]))
    if g.chance(0.3):
        x = g.pad(x, [(0, 0), *(((n - 1) // 2, n // 2) for n in size), (0, 0)])
        options["padding"] = 1
    # A window must fit at every size of a dynamic dimension.
    need(options["padding"] == 0 or all(d >= 2 * n - 1 for d, n in zip(dims.example(x.shape)[1:3], size, strict=False)))
    if g.chance(0.4):
        multiplier = g.among([1, 1, 2])
        weights, bias, like = g.layer_constants(x, (1, *size, x.shape[3] * multiplier), 3)
        return g.depthwise_conv_2d(x, weights, bias, like=like, depth_multiplier=multiplier, **options)
    weights, bias, like = g.layer_constants(x, (g.among([1, 2, 4, 16]), *size, x.shape[3]), 0)
    return g.conv_2d(x, weights, bias, like=like, **options)


@step()
def dilated_by_batches(g, x):
    need(x.rank == 4 and x.is_static)
    extra = [-size % 2 for size in x.shape[1:3]]
    y = g.space_to_batch_nd(x, [2, 2], [(2, 2 + more) for more in extra])
    weights, bias, _ = g.layer_constants(y, (3, 3, 3, x.shape[3]), 0)
    y = g.conv_2d(y, weights, bias, padding=1, **g.activation())
    return g.batch_to_space_nd(y, [2, 2], [(0, more) for more in extra])


@step(2, quantized=True)
def image_op(g, x):
    need(x.rank == 4 and x.is_static)
    batch, height, width, depth = x.shape
    how = g.among("pool pool resize shuffle upsample")
    if how == "pool":
        if g.chance():
            widths = [(0, 0), (1, 1), (1, 1), (0, 0)]
            x = g.pad(x, widths) if x.quant or g.chance() else g.padv2(x, widths, g.among([-3.4028235e38, -1.0]))
            return (
                g.max_pool_2d(x, padding=1)
                if x.producer.kind is Kind.PADV2 or g.chance()
                else g.average_pool_2d(x, padding=1)
            )
        return getattr(g, g.among("max_pool_2d average_pool_2d"))(x, stride_h=2, stride_w=2)
    if how == "resize":
        resize = g.resize_nearest_neighbor if x.quant or g.chance() else g.resize_bilinear
        return resize(x, [height * g.between(1, 3), width * 2], half_pixel_centers=g.chance())
    if how == "shuffle":
        need(depth % 4 == 0)
        y = g.transpose(
            g.reshape(x, [batch, height, width, 2, 2, -1]), g.among([(0, 1, 3, 2, 4, 5), (0, 1, 4, 2, 3, 5)])
        )
        return g.reshape(y, [batch, height * 2, width * 2, -1])
    taps = g.between(1, 3)
    weights, bias, like = g.layer_constants(x, (2, taps, taps, depth), 0)
    return g.transpose_conv([batch, height * 2, width * 2, 2], weights, x, bias, like=like, stride_h=2, stride_w=2)


@step(5, quantized=True)
def dense(g, x):
    need(x.rank and isinstance(x.shape[-1], int))
    units, options = g.among([1, 2, 4, 6]), {"keep_num_dims": g.chance(), **g.activation()}
    results = []
    for _ in range(g.among([1, 1, 1, 3])):
        weights, bias, like = g.layer_constants(x, (units, x.shape[-1]), 0)
        results.append(g.fully_connected(x, weights, bias if g.chance(0.7) else None, like=like, **options))
    return [g.to_shape(y, (*x.shape[:-1], units)) if g.chance() else y for y in results]


@step(3)
def product(g, x):
    need(2 <= x.rank <= 5)
    flags = {"adj_x": g.chance(0.2), "adj_y": g.chance()}
    depth = x.shape[-2 if flags["adj_x"] else -1]
    if g.chance():
        need(isinstance(depth, int))
        other = g.constant(g.random.standard_normal((3, depth) if flags["adj_y"] else (depth, 3)) / depth)
    elif flags["adj_x"] != flags["adj_y"]:
        other = g.mul(g.partner(x, lambda v: v.shape == x.shape), 0.25)
    else:
        other = g.transpose(g.tanh(x), [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g.batch_matmul(x, other, **flags)


@step(3)
def spelled_function(g, x):
    how = g.among("swish leaky prelu gelu power difference root")
    if how == "swish":
        return g.mul(g.mul(x, g.relu6(g.add(x, g.among([3.0, 3.0, 2.9])))), 1 / 6)
    if how == "leaky":
        return g.maximum(x, g.mul(x, g.among([0.2, 0.01, 1.5, -1.0])))
    if how == "prelu":
        return g.sub(g.relu(x), g.mul(g.relu(g.neg(x)), g.numbers_for(x)))
    if how == "gelu":
        inner = g.mul(g.add(x, g.mul(g.pow(x, 3.0), 0.044715)), 0.7978845608)
        return g.mul(g.mul(x, 0.5), g.add(g.tanh(inner), 1.0))
    if how == "power":
        return g.pow(g.add(g.abs(x), 0.5), g.among([0.5, 2.0, -1.0, 1.0]))
    if how == "difference":
        return g.square(g.sub(x, g.numbers_for(x)))
    return g.div(1.0, g.sqrt(g.add(g.square(x), 0.5)))


@step(3)
def normalization(g, x):
    axis = [g.spelled(g.among([x.rank - 1, g.between(0, x.rank - 1)]), x.rank)]
    how = g.among("softmax spelled log layer length")
    if how == "softmax":
        return g.softmax(x, beta=g.among([1.0, 1.0, 0.5])) if g.chance(0.7) else g.log_softmax(x)
    if how in ("spelled", "log"):
        shifted = g.sub(x, g.reduce_max(x, axis, keep_dims=True))
        total = g.sum(powers := g.exp(shifted), axis, keep_dims=True)
        return g.div(powers, total) if how == "spelled" else g.sub(shifted, g.log(total))
    if how == "length":
        return g.mul(x, g.rsqrt(g.maximum(g.sum(g.square(x), axis, keep_dims=True), g.among([1e-12, 0.1]))))
    mean = g.mean(x, axis, keep_dims=True)
    variance = g.mean(g.squared_difference(x, mean), axis, keep_dims=True)
    scale = g.mul(g.rsqrt(g.add(variance, 0.1)), g.numbers_for(x))
    return g.add(g.mul(x, scale), g.sub(g.numbers_for(x), g.mul(mean, scale)))


@step(2)
def selection(g, x):
    """Comparisons read the graph's inputs, where rounding cannot tip them."""
    fresh = g.input(*x.shape) if x.is_static else None
    need(fresh)
    condition = getattr(g, g.among("less greater_equal equal"))(fresh, g.numbers_for(x))
    for _ in range(g.between(0, 2)):
        condition = g.logical_not(condition) if g.chance() else g.logical_and(condition, g.chance(0.7), like=BOOL)
    if g.chance(0.3):
        return g.mul(x, g.cast(g.cast(condition, like=typed(g.among("int32 int64"))), like=FLOAT))
    return g.select_v2(condition, x, g.numbers_for(x))


@step()
def lookup(g, x):
    axis = g.fixed_axis(x)
    need(x.shape[axis] > 2)
    indices = g.input(*g.among([(2,), (1, 3), (2, 2)]), like=typed(g.among("int32 int32 int64")))
    if g.chance(0.3):
        indices = g.add(indices, g.constant(1, indices.dtype))
    return g.gather(x, indices, axis=axis)


@step(3)
def rarely_accelerated(g, x):
    how = g.among("add_n pick l2 slope fill blocks update composite power rows")
    if how == "add_n":
        return g.add_n(x, *(g.partner(x, lambda v: v.shape == x.shape) for _ in range(2)))
    if how == "l2":
        need(0 < x.rank <= 4)
        return g.l2_normalization(g.add(g.abs(x), 0.1))
    if how == "slope":
        return g.leaky_relu(x, alpha=g.among([0.2, 1.5, -0.5])) if g.chance() else g.prelu(x, g.numbers_for(x))
    if how == "power":
        return g.pow(g.tanh(x), 5.0) if g.chance() else g.pow(2.0, g.tanh(x))
    need(x.rank and x.is_static)
    if how == "pick":
        pick = g.among([g.arg_max, g.arg_min])(g.input(3, x.shape[-1]), -1, like=typed("int64"), output_type=4)
        return g.gather(x, g.mul(pick, g.constant(1, DType.INT64)), axis=-1)
    if how == "fill":
        return g.concatenation(x, g.fill(x.shape, g.input()) if g.chance() else g.zeros_like(x), axis=0)
    if how == "blocks":
        need(x.rank == 4)
        y = g.space_to_batch_nd(x, [2, 3], [(0, x.shape[1] % 2), (-x.shape[2] % 3, 0)])
        return g.batch_to_space_nd(g.cumsum(y, 1, reverse=g.chance(), exclusive=g.chance()), [2, 3], [(1, 0), (0, 1)])
    if how == "update":
        return g.dynamic_update_slice(x, g.input(*(g.between(1, n) for n in x.shape)), g.random.integers(0, 3, x.rank))
    if how == "composite":
        return g.composite("gate", lambda inner, y: [inner.mul(y, inner.logistic(y))], x)
    need(x.rank > 1 and min(x.shape[:2]) > 1)
    if g.chance():
        return g.gather_nd(x, g.input(3, 2, like=INT))
    return g.gather(x, g.input(x.shape[0], 3, like=INT), axis=1, batch_dims=1)


@step(5, quantized=True)
def partly_read(g, x):
    """Enough work for a slice to pay, and then any ops, whether or not they mix the axis that is cut."""
    need(x.rank and isinstance(x.shape[-1], int))
    units = g.among(count for count in (12, 48, 96) if count * x.size // x.shape[-1] <= LARGEST // 2)
    weights, bias, like = g.layer_constants(x, (units, x.shape[-1]), 0)
    y = g.fully_connected(x, weights, bias, like=like, keep_num_dims=True)
    steps = [
        with_constant,
        binary,
        transpose,
        reshape,
        reduction,
        convolution,
        pad,
        repeat,
        concatenation,
        pack,
        gather,
    ]
    steps += [slice_of, strided_slice, image_op, unit_axis] + (
        [] if x.quant else [product, normalization, along_an_axis]
    )
    for _ in range(g.between(0, 4)):
        y = g.among(steps)(g, y)
        need(y.size)
    if not y.is_static and y.rank <= 5 and g.chance():
        last = np.array([not isinstance(dim, int) for dim in y.shape])
        every = (1 << y.rank) - 1
        return g.strided_slice(y, -1 * last, 0 * last, [1] * y.rank, end_mask=every)
    return g.among([slice_of, strided_slice, gather] + ([] if x.quant else [lookup]))(g, y)


@step(2)
def spare_multiply_adds(g, x):
    how = g.among("layers lookup volume groups table")
    if how == "layers":
        first = convolution(g, x) if x.rank == 4 and g.chance() else dense(g, x)[0]
        return g.among([convolution, dense])(g, first)
    need(x.rank and isinstance(x.shape[-1], int))
    if how == "lookup":
        indices = g.sub(g.input(*[1] * g.between(0, 2), like=INT), g.between(-2, 1))
        return g.add(
            x, g.reshape(g.dense(g.one_hot(indices, 600, 1.0, g.among([0.0, 0.0, 0.1]), axis=-1), x.shape[-1]), [-1])
        )
    if how == "table":
        taps = g.gather(g.weights(4, x.shape[-1]), g.random.integers(0, 4, 300), axis=0)
        return g.add(x, g.mean(with_constant(g, taps), [0], keep_dims=False))
    if how == "volume":
        x = x if x.rank == 5 else g.expand_dims(x, g.between(1, 3))
        need(x.rank == 5 and dims.static(x.shape[1:]))
        options = {"padding": g.between(0, 1), **g.activation()}
        for letter in "dhw":
            options |= {f"stride_{letter}": g.among([1, 1, 2]), f"dilation_{letter}_factor": 1}
        weights, bias, _ = g.layer_constants(x, (*(g.between(1, min(n, 3)) for n in x.shape[1:4]), x.shape[4], 3), 4)
        return g.conv_3d(x, weights, bias, **options)
    need(x.rank == 4 and x.is_static and x.shape[3] >= 4)
    taps, count = g.between(2, 4), g.among(n for n in (4, 6, 8, 12) if x.shape[3] % n == 0)
    shape, options = [x.shape[0], 2 * x.shape[1], 2 * x.shape[2], 1], {"stride_h": 2, "stride_w": 2}
    parts = [(g.weights(1, taps, taps, part.shape[3]), part) for part in g.split(x, count, 3)]
    return g.concatenation(*(g.transpose_conv(shape, *part, **options) for part in parts), axis=3)


@step(2, quantized=True)
def conversion(g, x):
    if x.quant is None:
        return g.quantize(x, like=int8(0.05, g.between(-20, 20)))
    if g.chance(0.3):
        return g.quantize(x, like=g.scale_near(x))
    y = g.dequantize(x, like=FLOAT)
    if g.chance(0.4):
        return y
    return g.quantize(g.among([transpose, reshape, pad, unary, lambda g, y: g.add(y, y)])(g, y), like=g.scale_near(x))


@step()
def control_flow(g, x):
    need(g.control_flow and x.is_static)
    turns, varies = g.between(0, 3), g.among("counter fixed constant twin")

    def body(inner, count, state, fixed, extra):
        state = inner.tanh(inner.add(state, inner.mul(inner.cos(fixed), extra)))
        last = {"counter": lambda: inner.neg(extra), "fixed": lambda: extra, "twin": lambda: inner.abs(state)}
        return inner.add(count, 1), state, fixed, last.get(varies, lambda: inner.add(inner.weights(*x.shape), 1.0))()

    if g.chance():
        results = g.loop(lambda inner, count, *_: [inner.less(count, turns)], body, 0, x, g.sin(x), g.neg(x))
        return results[1 : g.between(2, 4)]
    condition = g.constant([g.chance()]) if g.chance() else g.less(g.input(1), 0.0)
    return g.branch(condition, lambda inner, y: [inner.relu(inner.add(y, 1.0))], lambda inner, y: [inner.neg(y)], x)


@step()
def guarded(g, x):
    """A loop whose trips an input counts, around an op that fails on some inputs."""
    need(g.control_flow and x.rank)
    risky = g.among(
        [
            lambda inner, y, at: inner.several(Kind.TOPK_V2, [y, 1], [y, INT])[0],
            lambda inner, y, at: inner.cast(inner.pow([2], at), like=FLOAT),
            lambda inner, y, at: inner.cast(inner.floor_mod([7], at), like=FLOAT),
            lambda inner, y, at: inner.gather(y, at, axis=0),
            lambda inner, y, at: inner.tanh(inner.reshape(y, [y.size])),
        ]
    )

    def body(inner, count, trips, total, y, at):
        term = risky(inner, y, inner.add(inner.mul(at, 2), 1))
        return inner.add(count, 1), trips, inner.add(total, inner.sum(term, np.arange(term.rank))), y, at

    need(dims.example(x.shape)[0] > 3)
    operands = 0, g.input(like=INT), 0.0, x, g.input(1, like=INT)
    return g.add(x, g.loop(lambda inner, count, trips, *_: [inner.less(count, trips)], body, *operands)[2])


@step(2)
def other_sizes(g, x):
    """Sizes that may be 0, or 1 on one side of a broadcast."""
    need(0 < x.rank <= 4)
    how = g.among("unequal clamped rest matches")
    if how == "unequal":
        need(not x.is_static)
        other = g.input(*(dim if isinstance(dim, int) else None for dim in x.shape))
        if g.chance(0.6):
            other = g.zeros_like(other) if g.chance() else g.broadcast_to(other, g.shape(x, like=INT, out_type=2))
        return getattr(g, g.among("add mul maximum"))(x, other)
    if how == "clamped":
        reduce = getattr(g, g.among("reduce_max reduce_min mean sum"))
        return g.relu6(reduce(g.logistic(x), [g.between(0, x.rank - 1)], keep_dims=g.chance()))
    if how == "rest":
        return g.strided_slice(x, [g.among([-2, 0, 1])], [0], [1], end_mask=1)
    indices = g.input(2, like=typed(g.among("int32 int64")))
    matches = g.equal(g.reshape(indices, [2, 1]), g.constant([0, 1, 2], indices.dtype))
    return g.add(x, g.sum(g.cast(matches, like=FLOAT), [0, 1]))
