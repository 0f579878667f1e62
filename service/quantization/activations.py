"""Which ops compute on integers, and in which ranges."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from service.analysis.matching import is_float
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.quantization import hazards, ranges
from service.quantization.carried import Ranges
from service.quantization.hazards import Hazard
from service.quantization.layers import largest
from service.quantization.spread import Spread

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


@dataclass(frozen=True)
class Activations:
    dtype: DType
    ranges: Ranges
    hazards: Mapping[Value, Hazard] = field(default_factory=dict)
    is_forced: bool = False
    """Whether every op that can goes on integers, hazards or not, since the target has no floats."""

    @staticmethod
    def of(
        model: Model, spreads: Mapping[int, Spread], carried: Ranges, dtype: DType, is_forced: bool, clips: bool
    ) -> "Activations":
        found: Ranges = {}
        risky: dict[Value, Hazard] = {}
        for graph in model.entries():
            seen = {v: spread for v in graph.values() if (spread := spreads.get(v.id)) and spread.is_finite}
            extremes = {value: spread.extremes for value, spread in seen.items()}
            own = hazards.of_graph(
                graph, ranges.completed(graph, extremes | carried, set(graph.values())), spreads, dtype
            )
            # Training has already fitted the model to the ranges that it carries.
            risky |= {value: hazard for value, hazard in own.items() if value not in carried}
            # An output's largest numbers are often the ones that matter.
            clipped = {v: spread.clipped for v, spread in seen.items() if not _reaches_an_output(v)} if clips else {}
            found |= ranges.completed(graph, extremes | clipped | carried, () if is_forced else risky)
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
        # Old releases lack a SUM on integers, or let it wrap around.
        return self.is_forced or not (op.kind is Kind.SUM or any(value in self.hazards for value in _floats(op)))

    def following(self, model: Model, products: Collection[Op], pins: Mapping[Op, bool], from_inputs: bool) -> set[Op]:
        """The ops without weights that go on integers beside these products. `pins` has the last word on an op.

        With `from_inputs`, the model's inputs count as integers.
        """
        chosen = set(products)

        def is_integer(value: Value) -> bool:
            return value.producer in chosen if value.producer else from_inputs

        for graph in model.entries():
            able = [op for op in graph.schedule() if self._can_follow(op) and pins.get(op, self.is_safe(op))]
            for op in able:
                sources = [is_integer(value) for value in _computed(op)]
                is_fed = any(sources) if ranges.keeps_scale(op) else all(sources)
                if is_fed or op in pins or (self.is_forced and (products or from_inputs)):
                    chosen.add(op)
            for op in reversed(able):
                readers = {user for value in op.outputs for user in value.users}
                if readers and readers <= chosen and (ranges.keeps_scale(op) or any(map(is_integer, _computed(op)))):
                    chosen.add(op)
        return chosen.difference(products)

    def _can_follow(self, op: Op) -> bool:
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
