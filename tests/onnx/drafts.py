"""An ONNX graph in the making. Each new step runs on ONNX Runtime at once, so the next one knows its operands."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import helper

from tests.onnx.models import session_for

OPSETS = (11, 12, 13, 14, 16, 17, 18, 19, 21, 22)
FLOATS, INTEGERS, BOOLS = (np.float32,), (np.int64, np.int32), (np.bool_,)
NUMBERS = FLOATS + INTEGERS
_SIZES_BY_FEED = ((2, 3, 4, 6), (1, 1, 2, 5), (0, 0, 1, 3), (7, 13, 2, 1), (50, 198, 3, 4))
_NEED_ELEMENTS = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "SpaceToDepth"),
    *("MatMul", "Gemm", "Einsum"),
)
"""XNNPACK stops on empty operands of these, as the docs say."""
_MOST_ELEMENTS = 30_000
_LARGEST_FLOAT, _LARGEST_INTEGER = 1e3, 1 << 45


class Misfit(Exception):
    """The step has no operands here, or ONNX Runtime refuses it."""


@dataclass(eq=False)
class Tensor:
    name: str
    arrays: dict
    """Its contents on each feed."""
    is_exact: bool = True
    """Whether no runtime rounds it. Only then may an op that jumps, such as a comparison, read it."""

    @property
    def example(self):
        return next(iter(self.arrays.values()))

    @property
    def rank(self):
        return self.example.ndim

    @property
    def dtype(self):
        return self.example.dtype

    def sizes(self, axis):
        return {feed: array.shape[axis] for feed, array in self.arrays.items()}

    def is_fixed(self, axis):
        return len(set(self.sizes(axis).values())) == 1


def described(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


@cache
def _input_names(kind, opset):
    return [each.name for each in onnx.defs.get_schema(kind, opset).inputs]


class Draft:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset, self.is_static = self.choice(*OPSETS), self.chance(0.2)
        self.feeds = list(range(2 if self.is_static else len(_SIZES_BY_FEED)))
        self.nodes, self.inputs, self.constants, self.tensors = [], {}, {}, {}
        self.tolerance = 0
        """What quantizing allows on top of rounding."""
        self._avoided = set()
        self._serial = itertools.count()

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def name(self):
        return f"t{next(self._serial)}"

    def numbers(self, shape, dtype=np.float32):
        """Floats are multiples of a quarter, so that sums and products of them are exact."""
        if dtype == np.bool_:
            return np.asarray(self.random.random(shape) < self.choice(0, 0.5, 0.5, 0.5, 1))
        return np.asarray(self.random.integers(-8, 9, shape) / (4 if dtype == np.float32 else 1)).astype(dtype)

    def dimension(self):
        """A size for each feed, independent of all others."""
        if self.is_static or self.chance(0.4):
            return self.integer(1, 6)
        return {feed: self.choice(*_SIZES_BY_FEED[feed]) for feed in self.feeds}

    def input(self, shape, dtype=np.float32, contents=None):
        """`shape` has numbers and dimensions. `contents` makes the array from the feed and the shape on that feed."""
        shapes = {feed: [dim if isinstance(dim, int) else dim[feed] for dim in shape] for feed in self.feeds}
        if max(map(np.prod, shapes.values())) > _MOST_ELEMENTS:
            raise Misfit
        # ONNX Runtime gives int64 as C's long long, which LiteRT's binding does not know.
        dtype = np.dtype(np.dtype(dtype).name)
        contents = contents or (lambda _, own: self.numbers(own, dtype))
        made = Tensor(self.name(), {feed: np.array(contents(feed, own), dtype) for feed, own in shapes.items()})
        columns = zip(*shapes.values(), strict=True)
        declared = [
            own[0] if len(set(own)) == 1 else self.choice(None, "_".join(map(str, ("n", *own)))) for own in columns
        ]
        self.inputs[made.name], self.tensors[made.name] = described(made.name, dtype, declared), made
        return made

    def avoid(self, *dimensions):
        """The step that is being made does without the feeds on which one of these dimensions is 0."""
        self._avoided |= {feed for sizes in dimensions for feed, size in sizes.items() if not size}

    def constant(self, given, dtype=None):
        array = np.asarray(given, dtype or (np.float32 if isinstance(given, float) else None))
        name = self.name()
        self.constants[name] = onnx.numpy_helper.from_array(array, name)
        return name

    def pick(self, types=NUMBERS + BOOLS, ranks=range(1, 5), exact=False):
        """Mostly a late tensor, so that the graph grows deep."""
        fitting = [
            each
            for each in self.tensors.values()
            if each.dtype in types and each.rank in ranks and (each.is_exact or not exact) and self._is_tame(each)
        ]
        if fitting and self.chance(0.9):
            return fitting[-min(self.random.geometric(0.6), len(fitting))]
        return self.input([self.dimension() for _ in range(self.choice(*ranks))], self.choice(types[0], *types))

    def _is_tame(self, tensor):
        largest = _LARGEST_FLOAT if tensor.dtype == np.float32 else _LARGEST_INTEGER
        return all(np.all(np.abs(tensor.arrays[feed].astype(float)) < largest) for feed in self.feeds)

    def op(self, kind, *operands, results=1, **settings):
        """The names of a new node's results. A setting becomes an input where the opset has one of its name."""
        if not onnx.defs.has(kind, self.opset):
            raise Misfit
        formal, given = _input_names(kind, self.opset), dict(enumerate(operands))
        given |= {formal.index(name): settings.pop(name) for name in list(settings) if name in formal}
        inputs = [self._operand(given.get(at, "")) for at in range(max(given, default=-1) + 1)]
        if any(isinstance(each, Tensor) for each in settings.values()):
            raise Misfit
        names = [self.name() for _ in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, names, **settings))
        return names[0] if results == 1 else names

    def _operand(self, given):
        if isinstance(given, Tensor):
            return given.name
        return given if isinstance(given, str) else self.constant(given)

    def subgraph(self, body, *inputs):
        """`inputs` are pairs of a type and a shape. `body` gets their names, and gives the names of its results."""
        outer, self.nodes = self.nodes, []
        try:
            infos = [described(self.name(), *each) for each in inputs]
            results = [self.op("Identity", each) for each in body(*(info.name for info in infos))]
            return helper.make_graph(self.nodes, self.name(), infos, [onnx.ValueInfoProto(name=n) for n in results])
        finally:
            self.nodes = outer

    def take(self, step, rounds=False):
        """Add the step's nodes, unless they do not run. A step may cost the graph a feed that it does not run on."""
        count, tolerance, self._avoided = len(self.nodes), self.tolerance, set()
        try:
            made = step(self)
            self._run(self.nodes[count:], [made] if isinstance(made, str) else made, rounds)
        except Misfit:
            del self.nodes[count:]
            self.tolerance = tolerance
        return len(self.nodes) > count

    def _run(self, nodes, names, rounds):
        operands = [self.tensors[name] for name in _read_by(nodes) if name in self.tensors]
        infos = [described(each.name, each.dtype, [None] * each.rank) for each in operands]
        results = {}
        try:
            session = session_for(self._model(nodes, infos, [onnx.ValueInfoProto(name=name) for name in names]))
        except Exception as error:
            raise Misfit from error
        for feed in (feed for feed in self.feeds if feed not in self._avoided):
            try:
                arrays = session.run(None, {each.name: each.arrays[feed] for each in operands})
            except Exception:
                continue
            has_empty = any(not array.size for array in (*arrays, *(each.arrays[feed] for each in operands)))
            if has_empty and any(node.op_type in _NEED_ELEMENTS for node in nodes):
                continue
            if all(array.size <= _MOST_ELEMENTS and not np.isnan(array).any() for array in arrays):
                results[feed] = arrays
        if len(results) < max(len(self.feeds) - self.choice(0, 1, 2), 2):
            raise Misfit
        self.feeds, is_exact = list(results), not rounds and all(each.is_exact for each in operands)
        for at, name in enumerate(names):
            arrays = {feed: results[feed][at] for feed in self.feeds}
            is_coarse = all(np.array_equal(each, np.round(each * 256.0) / 256) for each in arrays.values())
            self.tensors[name] = Tensor(
                name, arrays, arrays[self.feeds[0]].dtype != np.float32 or (is_exact and is_coarse)
            )
        for tensor in self.tensors.values():
            tensor.arrays = {feed: tensor.arrays[feed] for feed in self.feeds}

    def _model(self, nodes, inputs, outputs):
        constants = [self.constants[name] for name in _read_by(nodes) if name in self.constants]
        graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def finished(self):
        """The model, whose outputs are what no node reads, and its feeds."""
        read = _read_by(self.nodes)
        inputs = [name for name in self.inputs if name in read]
        ends = [each for name, each in self.tensors.items() if name not in read and name not in self.inputs]
        outputs = [described(each.name, each.dtype) for each in ends]
        feeds = [[self.tensors[name].arrays[feed] for name in inputs] for feed in self.feeds]
        return self._model(self.nodes, [self.inputs[name] for name in inputs], outputs), feeds


def _read_by(nodes):
    names = {}
    for node in nodes:
        names |= dict.fromkeys(node.input)
        for attribute in node.attribute:
            names |= _read_by(attribute.g.node)
    return names
