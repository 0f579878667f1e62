"""Proving that each position of a model's outputs needs only that position of its inputs, and earlier ones.

The timeline proves it for windows and carries. Where positions meet in pairs, as in attention, this follows the range
of the entries that pair a position with a later one. They must be masked before anything sums over them.
"""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from service.analysis import axes, bounds
from service.analysis.extents import Undetermined
from service.analysis.factors import InputAxis
from service.analysis.following import regroups
from service.analysis.matching import Interval, output_range, real, representable
from service.analysis.timeline import TimeAxis, Timeline, timeline
from service.ir.graph import Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

LARGEST_SCORE = 1000
"""A mask that adds a finite number holds only for scores of moderate size. The model itself relies on that."""
_ORDINARY = (-LARGEST_SCORE, LARGEST_SCORE)
# In float32, exp(-104) is zero.
_MASKED = -LARGEST_SCORE - 104
_MONOTONE = (
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.NEG, Kind.EXP, Kind.MAXIMUM, Kind.MINIMUM, Kind.RELU, Kind.TANH),
    *(Kind.LOGISTIC, Kind.LOGICAL_AND, Kind.LOGICAL_OR, Kind.LOGICAL_NOT),
    *(Kind.LESS, Kind.LESS_EQUAL, Kind.GREATER, Kind.GREATER_EQUAL),
)
"""In each operand, so that their extremes lie at the corners of their operands' ranges."""


def causal_timeline(graph: Graph, streamed: Collection[InputAxis], length: int, masks: Collection[Value]) -> Timeline:
    """Raises `Undetermined` at the first op that may look ahead. The inputs in `masks` hold only 0 and 1."""
    line, timed = timeline(graph, streamed, length)
    proof = _Proof(line, dict.fromkeys(masks, (0, 1)))
    for op in timed:
        proof.take(op)
    return line


@dataclass
class _Proof:
    line: Timeline
    ranges: dict[Value, Interval] = field(default_factory=dict)
    """For a tensor with two time axes, that of the entries for later positions. For any other, that of all entries."""

    def take(self, op: Op) -> None:
        line = self.line
        operands = [self._operand(op, index) for index in range(len(op.inputs))]
        paired = [index for index in range(len(op.inputs)) if len(line.of_operand(op, index)) == 2]
        if any(self._works_along_the_past(op, index) for index in paired):
            found = _over_all_positions(op, operands[paired[0]])
        else:
            found = None if op in line.along else _computed(op, operands)
        for value in op.outputs if found else ():
            self.ranges[value] = _clamped(found or _ORDINARY, op, value)

    def _works_along_the_past(self, op: Op, index: int) -> bool:
        if regroups(op):
            return False
        past = self.line.past_operands[op, index].axis
        return all((axes.sources(op, at) or {}).get(index) != past for at in range(op.output.rank))

    def _operand(self, op: Op, index: int) -> Interval:
        value = op.inputs[index]
        if value in self.ranges:
            return self.ranges[value]
        is_read = axes.is_elementwise(op) or op.has(Trait.MOVES) or (op, index) in self.line.past_operands
        if is_read and (numbers := real(value)) is not None and numbers.size:
            if len(self.line.of_operand(op, index)) == 2:
                present = self.line.present_of_operand(op, index)
                assert present is not None
                return _of_later_positions(numbers, present, self.line.past_operands[op, index])
            return float(numbers.min()), float(numbers.max())
        return _ORDINARY if value.dtype.is_float or value.quant else bounds.type_limits(value.dtype)


def _of_later_positions(table: np.ndarray, present: TimeAxis, past: TimeAxis) -> Interval:
    def positions(time: TimeAxis) -> np.ndarray:
        places = np.arange(table.shape[time.axis]) // time.inner % time.length
        return places.reshape([-1 if axis == time.axis else 1 for axis in range(table.ndim)])

    later = table[np.broadcast_to(positions(past) > positions(present), table.shape)]
    return float(later.min()), float(later.max())


def _over_all_positions(op: Op, later: Interval) -> Interval | None:
    """Entries that are one number tell nothing of later inputs, and masked ones never win."""
    is_one_number, is_masked = later[0] == later[1], later[1] <= _MASKED
    if op.kind is Kind.SOFTMAX and later[1] * op.options["beta"] <= _MASKED:
        return 0, 0
    if op.kind is Kind.BATCH_MATMUL and later == (0, 0):
        return None
    if (op.has(Trait.REDUCES) and is_one_number) or (op.kind is Kind.REDUCE_MAX and is_masked):
        return None
    raise Undetermined(op, "looks ahead: no constant mask hides the later positions from it")


def _computed(op: Op, operands: list[Interval]) -> Interval | None:
    kind = op.kind
    if kind in (Kind.SELECT, Kind.SELECT_V2):
        return _union([operands[1 if truth else 2] for truth in operands[0]])
    if kind is Kind.CAST and op.output.dtype is DType.BOOL:
        return _is_unequal(operands[0], (0, 0))
    if kind is Kind.NOT_EQUAL:
        return _is_unequal(*operands)
    if kind is Kind.EQUAL:
        low, high = _is_unequal(*operands)
        return 1 - high, 1 - low
    if kind is Kind.CAST and not op.output.dtype.is_float:
        fits = bounds.within(operands[0], bounds.type_limits(op.output.dtype))
        return (math.trunc(operands[0][0]), math.trunc(operands[0][1])) if fits else None
    if kind in (Kind.CAST, Kind.QUANTIZE, Kind.DEQUANTIZE) or (op.has(Trait.MOVES) and not op.has(Trait.PADS)):
        return _union(operands[op.spec.data])
    if kind is Kind.DIV and operands[1][0] <= 0 <= operands[1][1]:
        return (0, 0) if operands[0] == (0, 0) else None
    return _at_corners(op, operands) if kind in _MONOTONE else None


def _at_corners(op: Op, operands: list[Interval]) -> Interval | None:
    """Scores stay ordinary through any scaling, so only a constant or a mask can take a range beyond that."""
    assert op.spec.evaluate is not None
    if op.kind is Kind.DIV and op.output.quant:
        return None
    corners = np.array(list(itertools.product(*operands)), np.float64).T
    with np.errstate(all="ignore"):
        results = np.asarray(op.spec.evaluate(op, *corners)).astype(np.float32)
    low, high = float(results.min()), float(results.max())
    if math.isnan(low):
        return None
    return _ORDINARY if _ORDINARY in operands and low < 0 < high else (low, high)


def _is_unequal(a: Interval, b: Interval) -> Interval:
    if a[1] < b[0] or b[1] < a[0]:
        return 1, 1
    return (0, 0) if a[0] == a[1] == b[0] == b[1] else (0, 1)


def _union(ranges: list[Interval]) -> Interval:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _clamped(found: Interval, op: Op, value: Value) -> Interval:
    for low, high in (output_range(op), representable(value) if value.quant else (-math.inf, math.inf)):
        found = min(max(found[0], low), high), max(min(found[1], high), low)
    return found
