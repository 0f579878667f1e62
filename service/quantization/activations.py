"""Which ops compute on integers, and which tensors a single scale cannot hold."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from service.analysis.matching import is_float, squared
from service.ir import lstm
from service.ir.graph import Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.quantization import ranges
from service.quantization.calibration import Histogram
from service.quantization.layers import largest
from service.quantization.ranges import Ranges

# A step of this share of a tensor's usual size adds an error of 5%.
_COARSEST = 0.17
# A step of this size changes a probability by up to 13%.
_COARSEST_LOGIT = 0.25
# Without samples, a tensor's usual size is taken to be this share of its range.
_USUAL_SHARE = 1 / 8
_TOWARDS_THE_SQUARE = (Kind.ADD, Kind.MUL, Kind.MAXIMUM, Kind.MEAN, Kind.SUM, Trait.RESHAPES)
_LONGEST_NORM = 6
_ARITHMETIC = (
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.MEAN, Kind.SUM, Kind.RSQRT, Kind.RELU),
    *(Kind.SOFTMAX, Kind.LOGISTIC, Kind.TANH),
)
_ONLY_INT8 = (
    *(Kind.LEAKY_RELU, Kind.RELU6, Kind.RELU_N1_TO_1, Kind.ABS, Kind.EXP, Kind.ELU, Kind.GELU, Kind.HARD_SWISH),
    *(Kind.SQUARED_DIFFERENCE, Kind.SQUARE),
)
_NO_INT16_MOVES = (Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH, Kind.TILE, Kind.REVERSE_V2)
# A mask of this size overflows the kernels' fixed-point factors, so not even an NPU gets it in integers.
_MASK = 1e7


class Difficulty(StrEnum):
    NORM = "are inside a norm"
    MASK = "hold a mask"
    PARTS = "join parts of different ranges"
    OUTLIERS = "have outliers"


def _ignored_tensors(
    graph: Graph, known: Ranges, histograms: Mapping[int, Histogram], dtype: DType
) -> dict[Value, Difficulty]:
    def is_lost(value: Value, within: Value, coarsest: float) -> bool:
        if value not in known or within not in known:
            return False
        histogram = histograms.get(value.id)
        usual = histogram.usual_size if histogram else (known[value][1] - known[value][0]) * _USUAL_SHARE
        return ranges.step(known[within], dtype) > coarsest * usual

    found = {value: Difficulty.OUTLIERS for value in graph.values() if is_lost(value, value, _COARSEST)}
    for op in (op for op in graph.schedule() if op.plain):
        if op.kind in ranges.JOINS and any(is_lost(value, op.output, _COARSEST) for value in op.inputs):
            found[op.output] = Difficulty.PARTS
        elif op.kind in (Kind.ADD, Kind.SUB) and any(is_lost(value, op.output, 1) for value in op.inputs):
            found.setdefault(op.output, Difficulty.MASK)
        elif op.kind is Kind.SOFTMAX and op.input in known and ranges.step(known[op.input], dtype) > _COARSEST_LOGIT:
            found[op.input] = Difficulty.MASK
        elif op.kind in (Kind.RSQRT, Kind.SQRT):
            found |= dict.fromkeys(_inside_the_norm(op), Difficulty.NORM)
    return found


def _inside_the_norm(root: Op) -> Iterator[Value]:
    """The tensors from the mean to this root. A variance has twice the range in bits, and its epsilon is tiny."""
    value = root.input
    yield from (root.output, value)
    for _ in range(_LONGEST_NORM):
        if difference := value.made_by(Kind.SQUARED_DIFFERENCE):
            yield from (each for each in difference.inputs if each.made_by(Kind.MEAN))
            return
        if (source := squared(value)) is not None:
            if (centring := source.made_by(Kind.SUB)) and centring.inputs[1].made_by(Kind.MEAN):
                yield from (source, centring.inputs[1])
            return
        step = value.made_by(*_TOWARDS_THE_SQUARE)
        computed = [each for each in step.data_inputs if each.buffer is None] if step else []
        if len(computed) != 1:
            return
        yield (value := computed[0])


@dataclass(frozen=True)
class Activations:
    dtype: DType
    ranges: Ranges
    difficulties: Mapping[Value, Difficulty] = field(default_factory=dict)
    is_forced: bool = False
    """Whether every op that can goes on integers, however hard that is."""
    kept_float: Collection[Difficulty] = ()
    """The exceptions to that. With any, an op without weights goes on integers only beside others."""

    @staticmethod
    def of(
        model: Model, histograms: Mapping[int, Histogram], trained: Ranges, dtype: DType, is_forced: bool, clips: bool
    ) -> "Activations":
        found: Ranges = {}
        risky: dict[Value, Difficulty] = {}
        for graph in model.entries():
            seen = {v: histogram for v in graph.values() if (histogram := histograms.get(v.id)) and histogram.is_finite}
            extremes = {value: histogram.extremes for value, histogram in seen.items()}
            own = _ignored_tensors(
                graph, ranges.completed(graph, extremes | trained, set(graph.values())), histograms, dtype
            )
            # Training has already fitted the model to the ranges that it carries.
            risky |= {value: difficulty for value, difficulty in own.items() if value not in trained}
            # An output's largest numbers are often the ones that matter.
            clipped = (
                {v: histogram.clipped for v, histogram in seen.items() if not _reaches_an_output(v)} if clips else {}
            )
            found |= ranges.completed(graph, extremes | clipped | trained, () if is_forced else risky)
        return Activations(dtype, found, risky, is_forced)

    def has_ranges(self, op: Op) -> bool:
        sizes = (
            largest(v) if v.data is not None else max(map(abs, self.ranges.get(v, (np.inf,)))) for v in _floats(op)
        )
        return op.plain and is_float(op.output) and all(size < _MASK for size in sizes)

    def noise(self, value: Value) -> float:
        """The power of the error that rounding adds to one element."""
        return ranges.step(self.ranges[value], self.dtype) ** 2 / 12 if value in self.ranges else 0

    def is_safe(self, op: Op) -> bool:
        if self.is_forced:
            return not any(self.difficulties.get(value) in self.kept_float for value in _floats(op))
        # Old releases lack a SUM on integers, or let it wrap around.
        return not (op.kind is Kind.SUM or any(value in self.difficulties for value in _floats(op)))

    def following(self, model: Model, products: Collection[Op], pins: Mapping[Op, bool], from_inputs: bool) -> set[Op]:
        """The ops without weights that go on integers beside these products. `pins` has the last word on an op.

        With `from_inputs`, the model's inputs count as integers.
        """
        chosen, takes_all = set(products), self.is_forced and not self.kept_float

        def is_integer(value: Value) -> bool:
            return value.producer in chosen if value.producer else from_inputs

        for graph in model.entries():
            able = [op for op in graph.schedule() if self._can_follow(op) and pins.get(op, self.is_safe(op))]
            for op in able:
                sources = [is_integer(value) for value in _computed(op)]
                is_fed = any(sources) if ranges.keeps_scale(op) else all(sources)
                if is_fed or op in pins or (takes_all and (products or from_inputs)):
                    chosen.add(op)
            for op in reversed(able):
                readers = {user for value in op.outputs for user in value.users}
                if readers and readers <= chosen and (ranges.keeps_scale(op) or any(map(is_integer, _computed(op)))):
                    chosen.add(op)
        return chosen.difference(products)

    def _can_follow(self, op: Op) -> bool:
        if lstm.starts_from_zeros(op):
            return self.dtype is DType.INT8 and is_float(op.output) and op.inputs[0] in self.ranges
        if not (op.plain and op.inputs and not op.graphs and _computed(op) and self.has_ranges(op)):
            return False
        if op.kind is Kind.BATCH_MATMUL:
            # XNNPACK needs a right operand that is symmetric, and a computed tensor's range is not.
            return self.is_forced and op.inputs[1].buffer is None
        if ranges.keeps_scale(op):
            return self.dtype is DType.INT8 or op.kind not in _NO_INT16_MOVES
        return op.kind in _ARITHMETIC or (op.kind in _ONLY_INT8 and self.dtype is DType.INT8)


def _floats(op: Op) -> list[Value]:
    tensors = (*op.data_inputs, *op.outputs) if op.has(Trait.PADS) else op.inputs + op.outputs
    return list(filter(is_float, tensors))


def _computed(op: Op) -> list[Value]:
    return [value for value in op.data_inputs if value.buffer is None and is_float(value)]


def _reaches_an_output(value: Value) -> bool:
    """Whether the tensor's numbers are an output's, at most moved or put through one function."""
    stack, seen = [value], {value}
    while stack:
        if (value := stack.pop()).is_output:
            return True
        passing = (op for op in value.users if op.has(Trait.MOVES) or op.kind in (Kind.SOFTMAX, Kind.LOGISTIC))
        stack += (found := {each for op in passing for each in op.outputs} - seen)
        seen |= found
    return False
