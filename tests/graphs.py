"""Building small models in tests, and comparing them on LiteRT without the product's own checker."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from service import sandbox
from service.formats import tflite
from service.ir import dims
from service.ir.builder import Builder
from service.ir.graph import ABSENT, Declared, Graph, Model, Op, Signature, Value
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.ir.types import Buffer, DType, Options, Padding, Quant
from service.rewrite import Context, driver
from service.runtimes.litert import Cpu
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner

SECONDS, MEMORY_BYTES = 20, 4 << 30
_WINDOW = {"stride_h": 1, "stride_w": 1, "padding": Padding.SAME}
_FILTER = {**_WINDOW, "dilation_h_factor": 1, "dilation_w_factor": 1}
_DEFAULTS = {
    Kind.CONV_2D: _FILTER,
    Kind.DEPTHWISE_CONV_2D: {**_FILTER, "depth_multiplier": 1},
    Kind.TRANSPOSE_CONV: _WINDOW,
    Kind.MAX_POOL_2D: {**_WINDOW, "filter_height": 3, "filter_width": 3},
    Kind.AVERAGE_POOL_2D: {**_WINDOW, "filter_height": 3, "filter_width": 3},
    Kind.SOFTMAX: {"beta": 1.0},
}


def int8(scale=0.05, zero_point=0):
    """An element type, for `like=`."""
    return Value(DType.INT8, quant=Quant.of(scale, zero_point))


def typed(name, *shape):
    return Value(DType[name.upper()], shape)


FLOAT, INT, BOOL = typed("float32"), typed("int32"), typed("bool")


class GraphMaker:
    """`g.relu(g.add(x, 1.0))`: an op for each kind, with numbers and lists as constant operands."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.build = Builder()
        self.inputs = []
        self.ops = []
        self.callees = []

    def input(self, *shape, like=FLOAT):
        """None is a dynamic dimension."""
        value = Value(like.dtype, tuple(dims.unknown() if dim is None else dim for dim in shape), like.quant)
        self.inputs.append(value)
        return value

    def constant(self, data, dtype=None):
        if isinstance(data, Value):
            return data
        usual = {"f": DType.FLOAT32, "i": DType.INT32, "b": DType.BOOL}
        return self.build.constant(data, dtype or usual[np.asarray(data).dtype.kind])

    def weights(self, *shape):
        return self.constant(self.random.standard_normal(shape))

    def half_weights(self, *shape):
        return self.dequantize(self.constant(self.random.standard_normal(shape), DType.FLOAT16), like=FLOAT)

    def int8_weights(self, *shape, axis=None):
        scales = self.random.uniform(0.002, 0.004, 1 if axis is None else shape[axis])
        return self.build.constant(self.random.integers(-127, 128, shape), DType.INT8, Quant.of(scales, 0, axis or 0))

    def int_bias(self, source, weights, count, dtype=DType.INT32):
        scales = np.multiply(source.quant.scales[0], weights.quant.scales)
        return self.build.constant(self.random.integers(-2000, 2000, count), dtype, Quant.of(scales))

    def several(self, kind, operands, like, graphs=(), **options):
        operands = [ABSENT if each is None else self.constant(each) for each in operands]
        self.ops.append(self.build.several(kind, operands, like, _DEFAULTS.get(kind, {}) | options, graphs))
        return self.ops[-1].outputs

    def op(self, kind, *operands, like=None, **options):
        like = like or (BOOL if Trait.COMPARES in TABLE[kind].traits else self.constant(operands[TABLE[kind].data][0]))
        return self.several(kind, operands, [like], **options)[0]

    def __getattr__(self, name):
        if name.upper() not in Kind.__members__:
            raise AttributeError(name)
        return partial(self.op, Kind[name.upper()])

    def unchecked(self, kind, operands, like, custom_name="", **options):
        """An op as given, however wrong."""
        output = Value(like.dtype, like.shape, like.quant)
        self.ops.append(Op(kind, tuple(map(self.constant, operands)), (output,), Options(options), (), 1, custom_name))
        output.producer = self.ops[-1]
        return output

    def custom(self, name, x):
        return self.unchecked(Kind.CUSTOM, [x], x, name)

    def pack(self, values, axis):
        return self.op(Kind.PACK, *values, axis=axis, values_count=len(values))

    def unpack(self, x, axis):
        return self.several(Kind.UNPACK, [x], [x] * x.shape[axis], axis=axis, num=x.shape[axis])

    def split(self, x, count, axis):
        return self.several(Kind.SPLIT, [axis, x], [x] * count, num_splits=count)

    def split_v(self, x, sizes, axis):
        return self.several(Kind.SPLIT_V, [x, sizes, axis], [x] * len(sizes), num_splits=len(sizes))

    def conv(self, x, channels, size=3, **options):
        filters = self.weights(channels, size, size, x.shape[3])
        return self.conv_2d(x, filters, self.weights(channels), **options)

    def dense(self, x, units, bias=True, **options):
        return self.fully_connected(
            x, self.weights(units, x.shape[-1]), self.weights(units) if bias else None, **options
        )

    def int8_conv(self, x, channels, like, size=3, **options):
        filters = self.int8_weights(channels, size, size, x.shape[3], axis=0)
        return self.conv_2d(x, filters, self.int_bias(x, filters, channels), like=like, **options)

    def subgraph(self, function, operands):
        """`function(g, *inputs)` gives the subgraph's outputs."""
        inner = GraphMaker(len(self.callees) + 1)
        inner.inputs = [Value(value.dtype, value.shape, value.quant) for value in operands]
        self.callees += [inner.graph(function(inner, *inner.inputs)), *inner.callees]
        return self.callees[-1 - len(inner.callees)]

    def loop(self, condition, body, *operands):
        operands = list(map(self.constant, operands))
        graphs = self.subgraph(condition, operands), self.subgraph(body, operands)
        return self.several(Kind.WHILE, operands, operands, graphs)

    def branch(self, condition, yes, no, *operands):
        graphs = self.subgraph(yes, operands), self.subgraph(no, operands)
        return self.several(Kind.IF, [condition, *operands], graphs[0].outputs, graphs)

    def composite(self, name, function, *operands):
        graph = self.subgraph(function, operands)
        return self.several(
            Kind.STABLEHLO_COMPOSITE,
            operands,
            graph.outputs,
            (graph,),
            name=name,
            composite_attributes=(0, 0, 1, 0, 0, 36, 1),
        )[0]

    def graph(self, outputs):
        graph = Graph(inputs=self.inputs)
        for position, op in enumerate(self.ops):
            op.position = op.id = position
            graph.add(op)
        graph.set_outputs(outputs)
        for index, value in enumerate(graph.values()):
            value.id, value.name = index, value.name or f"t{index}"
            value.declared = value.declared or Declared.of(value.shape)
        return graph

    def model(self, *outputs):
        main = self.graph(outputs)
        sides = ([(value.name, value) for value in side] for side in (main.inputs, main.outputs))
        model = Model([main, *self.callees], [Signature("serving_default", main, *sides)])
        model.metadata = [("min_runtime_version", Buffer(b"1.5.0".ljust(16, b"\0")))]
        return model

    def file(self, *outputs):
        return tflite.write_bytes(self.model(*outputs))

    def after(self, rules, *outputs, **context):
        """The model after the rules, once LiteRT has given the same results for it."""
        before = self.file(*outputs)
        model, journal = rewritten(before, rules, **context)
        assert journal.rewrites, [miss.reason for miss in journal.near_misses.values()]
        assert not journal.warnings
        after = tflite.write_bytes(model)
        assert_same_results(before, after)
        return tflite.read_bytes(after)

    def ops_after(self, rules, *outputs, **context):
        return kinds(self.after(rules, *outputs, **context))

    def _near_misses(self, rules, outputs, context):
        model, journal = rewritten(self.file(*outputs), rules, **context)
        assert not journal.warnings
        assert not model.edited, [rewrite.rule.name for rewrite in journal.rewrites]
        return [miss.reason for miss in journal.near_misses.values()]

    def refusal(self, rules, *outputs, **context):
        """Why the rules leave a model alone. They must give a reason."""
        reasons = self._near_misses(rules, outputs, context)
        assert reasons, "no rule saw its pattern"
        return " ".join(reasons)

    def assert_stays(self, rules, *outputs, unlike, **context):
        """The rules see no pattern in this model, yet each rewrites a similar one, whose outputs `unlike(g)` gives."""
        assert not self._near_misses(rules, outputs, context)
        similar = GraphMaker()
        results = unlike(similar)
        _, journal = rewritten(
            similar.file(*([results] if isinstance(results, Value) else results)),
            rules,
            setting=context.get("setting", ""),
        )
        assert {rewrite.rule for rewrite in journal.rewrites} == set(rules if isinstance(rules, list) else [rules])


def kinds(model):
    return [op.kind.name for graph in model.graphs for op in graph.schedule()]


def rewritten(data, rules, **context):
    model = tflite.read_bytes(data)
    assert not model.warnings
    assert not model.untouchable
    rules = rules if isinstance(rules, list) else [rules]
    # A lowering is tried only on what the target rejects.
    lowered = {op for op in model.ops() for rule in rules if rule.lowers and op.kind in rule.roots}
    context.setdefault("rejects", lambda op: "the test rejects it" if op in lowered else None)
    return model, driver.run(model, [rules], Context(**context))


def random_inputs(model, seed, grown=False):
    random = np.random.default_rng(seed)

    def array(value):
        shape, dtype = dims.example(value.shape, grown), value.dtype.numpy
        if dtype.kind == "f":
            return np.asarray(random.standard_normal(shape) * (1 + 2 * seed), dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max + 1) if value.quant else (0, 2)
        return np.asarray(random.integers(low, high, shape), dtype)

    return list(map(array, model.graphs[0].inputs))


def run(data, feeds, xnnpack=False):
    """Each feed's outputs, or a `sandbox.Failed`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(data)
        outcome = Runner(MEMORY_BYTES).run(Cpu(xnnpack), path, list(map(Call, feeds)), SECONDS)
    return outcome if isinstance(outcome, sandbox.Failed) else outcome.outputs


def interface(model):
    main = model.graphs[0]
    return [[(value.name, value.dtype, value.quant) for value in side] for side in (main.inputs, main.outputs)]


def assert_same_results(before, after, feeds=None):
    old, new = tflite.read_bytes(before), tflite.read_bytes(after)
    assert interface(old) == interface(new)
    assert new.warnings == old.warnings
    feeds = feeds or [random_inputs(new, 0), random_inputs(new, 1, grown=True)]
    for xnnpack in (False, True):
        expected, actual = run(before, feeds, xnnpack), run(after, feeds, xnnpack)
        assert isinstance(expected, list), expected
        assert isinstance(actual, list), actual
        for wanted, got in zip(expected, actual, strict=True):
            for want, have, value in zip(wanted, got, old.graphs[0].outputs, strict=True):
                assert (want.shape, want.dtype) == (have.shape, have.dtype)
                largest = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
                steps = 2 if value.quant else 2e-5 * largest if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(have.astype(float), want.astype(float), rtol=0, atol=steps)
