"""Where an input's time axis goes, and what each tensor holds when the model is given a few positions at a time.

A tensor with one time axis holds the new positions. One with two, such as attention's scores, holds the new positions
along one of them and every position along the other, which is its past axis.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from service.analysis import axes, factors
from service.analysis.extents import SEQUENCE_OPS, Undetermined
from service.analysis.factors import InputAxis, Layout
from service.analysis.following import Following, follow, regroups
from service.analysis.matching import uniform
from service.ir import dims, shapes
from service.ir.graph import Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Padding


class TimeAxis(NamedTuple):
    """A reshape may have merged other axes into it, before the positions and behind them."""

    axis: int
    outer: int
    length: int
    inner: int

    @property
    def span(self) -> int:
        return self.length * self.inner


class Pace(NamedTuple):
    """At position p, a step of n positions holds the entries from p * rate up to (p + n) * rate + lead."""

    rate: Fraction
    lead: int = 0

    def count(self, chunk: int) -> int:
        return int(chunk * self.rate) + self.lead


@dataclass
class Timeline:
    graph: Graph
    length: int
    following: Following
    paces: dict[Value, Pace] = field(default_factory=dict)
    past_axes: dict[Value, int] = field(default_factory=dict)
    past_operands: dict[tuple[Op, int], TimeAxis] = field(default_factory=dict)
    """The operands, by op and index, that are needed at every position along this axis."""
    along: dict[Op, int] = field(default_factory=dict)
    """The ops that work along the new positions, each with the index of that operand."""

    def of(self, value: Value) -> list[TimeAxis]:
        return list(_time_axes(self.following.layouts.get(value, ())))

    def of_operand(self, op: Op, index: int) -> list[TimeAxis]:
        return list(_time_axes(self.following.of_operand(op, index)))

    def present(self, value: Value) -> TimeAxis:
        """The axis along which a tensor holds only the new positions."""
        return next(each for each in self.of(value) if each.axis != self.past_axes.get(value))

    def present_of_operand(self, op: Op, index: int) -> TimeAxis | None:
        return next((each for each in self.of_operand(op, index) if each != self.past_operands.get((op, index))), None)

    def is_timed(self, op: Op) -> bool:
        return any(self.following.places(op)) or any(map(self.of, op.outputs))

    def shape(self, value: Value, chunk: int) -> tuple[int, ...]:
        if value not in self.paces:
            return dims.example(value.shape)
        time = self.present(value)
        return dims.example(shapes.spliced(value.shape, time.axis, time.outer * self.paces[value].count(chunk)))

    @property
    def least_chunk(self) -> int:
        """Every chunk must be a multiple of this, because of strides."""
        return math.lcm(*((pace.rate / self.present(value).inner).denominator for value, pace in self.paces.items()))


def _time_axes(layout: Layout) -> Iterator[TimeAxis]:
    for at, axis in enumerate(layout):
        for turn, factor in enumerate(axis):
            if factors.follows((factor,)):
                yield TimeAxis(at, *map(factors.stored_size, (axis[:turn], (factor,), axis[turn + 1 :])))


def timeline(graph: Graph, streamed: Collection[InputAxis], length: int) -> tuple[Timeline, Iterator[Op]]:
    """The iterator gives each op that has a time axis, in order, once its results have their paces.

    Both raise `Undetermined` at an op that needs later positions, or whose needs are not known.
    """
    found = Timeline(graph, length, follow(graph, dict.fromkeys(streamed, length)))
    order = list(filter(found.is_timed, graph.schedule()))
    for op in reversed(order):
        _find_past_axes(found, op)
    found.paces = {
        source.value: Pace(Fraction(found.present(source.value).span, length)) for source in found.following.sizes
    }
    return found, (_paced(found, op) for op in order)


def _find_past_axes(line: Timeline, op: Op) -> None:
    operands = [line.of_operand(op, index) for index in range(len(op.inputs))]
    past = next((line.past_axes[value] for value in op.outputs if value in line.past_axes), None)
    for own in (*operands, *map(line.of, op.outputs)):
        if len(own) > 2 or len({each.axis for each in own}) < len(own):
            raise Undetermined(op, "mixes the time axis with itself")
    for value in (value for value in op.outputs if len(line.of(value)) == 2):
        if past is None or value.is_output:
            raise Undetermined(op, "gives an output for each pair of positions, which drop= can leave out")
        line.past_axes[value] = past
    has_pairs = any(len(own) == 2 for own in operands)
    for index, (value, own) in enumerate(zip(op.inputs, operands, strict=True)):
        results = [_result_axis(line, op, index, turn, each) for turn, each in enumerate(own)]
        if None in results and not has_pairs:
            line.along[op] = index
            continue
        whole = [each for each, result in zip(own, results, strict=True) if result in (None, past)]
        if whole:
            line.past_operands[op, index] = whole[0]
        if len(own) == 2 and len(whole) != 1:
            raise Undetermined(op, "looks ahead: it needs every position along both of its time axes")
        if len(own) < 2 or value.is_weight:
            continue
        if value.producer is None or line.past_axes.setdefault(value, whole[0].axis) != whole[0].axis:
            raise Undetermined(op, "reads pairs of positions of which nothing tells the earlier", value)


def _result_axis(line: Timeline, op: Op, index: int, turn: int, time: TimeAxis) -> int | None:
    """None if the op works along this axis of its operand."""
    if op.kind in SEQUENCE_OPS:
        return None
    if regroups(op):
        results = line.of(op.output)
        return results[turn].axis if len(results) == len(line.of_operand(op, index)) else None
    return next((at for at in range(op.output.rank) if (axes.sources(op, at) or {}).get(index) == time.axis), None)


def _paced(line: Timeline, op: Op) -> Op:
    if not all(map(line.of, op.outputs)):
        raise Undetermined(op, "may look ahead: it reads the whole sequence, or fixed positions of it")
    span = line.present(op.output).span
    rate, lead = _along(line, op) if op in line.along else _position_by_position(line, op)
    if lead < 0:
        raise Undetermined(op, f"looks ahead: each result needs {-lead} later {'one' if lead == -1 else 'ones'}")
    spare = span - line.length * rate
    if spare < 0:
        raise Undetermined(op, "has no results for the last positions")
    if spare and (op.output in line.past_axes or any(value.is_output for value in op.outputs)):
        raise Undetermined(op, f"has {math.ceil(spare)} more results than the positions account for")
    for index in (index for index in range(len(op.inputs)) if (op, index) in line.past_operands):
        past, pace = line.past_operands[op, index], line.paces.get(op.inputs[index])
        is_cached = pace is not None and op.inputs[index] not in line.past_axes
        if past.length != line.present(op.output).length or (
            is_cached and pace != (Fraction(past.span, line.length), 0)
        ):
            raise Undetermined(op, "relates two sequences that do not keep step")
    line.paces |= dict.fromkeys(op.outputs, Pace(rate, min(lead, math.floor(spare))))
    return op


def _position_by_position(line: Timeline, op: Op) -> Pace:
    span, paces = line.present(op.output).span, []
    for index, value in enumerate(op.inputs):
        if value in line.paces and (time := line.present_of_operand(op, index)):
            paces.append([each * Fraction(span, time.span) for each in line.paces[value]])
    if not paces:
        return Pace(Fraction(span, line.length))
    rates, leads = zip(*paces, strict=True)
    if len(set(rates)) > 1 or min(leads).denominator > 1:
        raise Undetermined(op, "relates two sequences that do not keep step")
    return Pace(rates[0], int(min(leads)))


def _along(line: Timeline, op: Op) -> Pace:
    source, kind = op.inputs[line.along[op]], op.kind
    if source not in line.paces or line.present(source).outer > 1:
        raise Undetermined(op, "works along the time axis in a way that cannot be done in steps")
    (rate, lead), time = line.paces[source], line.present(source)
    if kind in (Kind.PAD, Kind.PADV2, Kind.CONCATENATION):
        return Pace(rate, lead + padding(line, op).width)
    if window := _window(op, time, lead):
        extent, stride = window
        return Pace(rate / stride, (lead - extent) // stride + 1)
    if not lead and (factor := _upsampling(op, time)):
        return Pace(rate * factor)
    is_forward = kind in (Kind.UNIDIRECTIONAL_SEQUENCE_LSTM, Kind.UNIDIRECTIONAL_SEQUENCE_RNN)
    if not lead and (is_forward or (kind is Kind.CUMSUM and not op.options["reverse"])):
        return Pace(rate)
    raise Undetermined(op, "looks ahead: its results for a position depend on later ones")


class LeftPadding(NamedTuple):
    width: int
    stored: float
    """The number that it holds, as the tensor stores it."""


def padding(line: Timeline, op: Op) -> LeftPadding:
    """What a PAD or a CONCATENATION puts before the positions. No step reaches what it puts behind them."""
    index = line.along[op]
    source = op.inputs[index]
    axis, quant = line.present(source).axis, source.quant
    if op.kind is Kind.CONCATENATION:
        count, fillers = sum(dims.example(each.shape)[axis] for each in op.inputs[:index]), op.inputs[:index]
        others = (*fillers, *op.inputs[index + 1 :])
    else:
        count, fillers = shapes.pairs(op.inputs[1], source.rank)[axis][0], op.inputs[2:] if op.optional(2) else ()
        others = fillers
    numbers = {uniform(each) for each in fillers} or {0.0}
    number = numbers.pop()
    if number is None or numbers or not all(each.is_weight for each in others) or not source.same_elements(op.output):
        raise Undetermined(op, "joins the positions with more than one number for padding")
    return LeftPadding(count, round(number / quant.scales[0]) + quant.zero_points[0] if quant else number)


def _window(op: Op, time: TimeAxis, lead: int) -> tuple[int, int] | None:
    """The extent and the stride with which the op slides along the axis. A slice reads the end of such a window."""
    if op.has(Trait.SLICES):
        entry, _ = axes.sliced_axes(op)[time.axis]
        taken = range(time.span)[entry] if isinstance(entry, slice) else range(0)
        return (taken.start + 1, taken.step) if taken and taken.step > 0 else None
    if op.kind not in (*axes.POOLS, *axes.CONVOLUTIONS):
        return None
    letter, taps = axes.window_of_axis(op, time.axis)
    extent, stride = shapes.window_extent(op, letter, taps), int(op.options[f"stride_{letter}"])
    pads_nothing = extent <= stride and not lead and time.span % stride == 0
    return (extent, stride) if op.options["padding"] == Padding.VALID or pads_nothing else None


def _upsampling(op: Op, time: TimeAxis) -> int | None:
    """The results for each position, if none of them reaches back before it."""
    size = dims.example(op.output.shape)[time.axis]
    if op.kind is Kind.RESIZE_NEAREST_NEIGHBOR and not op.options["align_corners"] and size % time.span == 0:
        return size // time.span
    if op.kind is not Kind.TRANSPOSE_CONV:
        return None
    stride, taps = overlap_of(op, time.axis)
    return stride if taps >= stride and size == (time.span - 1) * stride + taps else None


def overlap_of(transposed: Op, axis: int) -> tuple[int, int]:
    """The stride and the taps of a TRANSPOSE_CONV along an axis."""
    stride = int(transposed.options["stride_h" if axis == 1 else "stride_w"])
    return stride, dims.example(transposed.inputs[1].shape)[axis]
