"""Building the ops for one call that takes a few positions. Steps of all sizes have the same states, in one order."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from service.analysis import axes, timeline
from service.analysis.extents import SEQUENCE_OPS, Undetermined
from service.analysis.matching import stored
from service.analysis.subgraphs import Copier
from service.analysis.timeline import Pace, TimeAxis, Timeline
from service.interface import recurrent
from service.interface.editor import Editor
from service.interface.streaming import names
from service.interface.streaming.repeats import repeats
from service.ir import dims, lstm, shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType


@dataclass
class State:
    name: str
    given: Value
    passed_on: Value
    first: float = 0
    """The number that fills it for the first step."""
    source: Value | None = None
    """The tensor of the original that it holds throughout, which `start` computes."""


class Step:
    """`settled` are the tensors that depend on inputs which do not stream, and which `start` is to compute."""

    def __init__(self, edit: Editor, line: Timeline, chunk: int, settled: Collection[Value]) -> None:
        self.edit, self.line, self.chunk, self._settled = edit, line, chunk, settled
        self.inputs = {
            value: Value(value.dtype, line.shape(value, chunk), value.quant)
            for value in line.graph.inputs
            if value not in settled
        }
        self.made = {value: new for value, new in self.inputs.items() if value in line.paces}
        """For each tensor of the original that has a time axis, the one that holds its new positions."""
        self.states: list[State] = []
        self._copy = Copier({value: new for value, new in self.inputs.items() if value not in line.paces})
        self._counts: Counter[str] = Counter()
        self._shared: dict[object, Value] = {}
        for op in filter(line.is_timed, line.graph.schedule()):
            try:
                self.made.update(zip(op.outputs, self._results(op), strict=True))
            except CannotBuild as error:
                raise Undetermined(op, f"cannot be done in steps: {error}") from error
        self.outputs = [self.made.get(value) or self._untimed(value) for value in line.graph.outputs]

    @property
    def has_position(self) -> bool:
        return any(state.name == names.POSITION for state in self.states)

    def nan_past_the_end(self) -> None:
        """LiteRT's CPU kernels fail on a row beyond a table. A GPU or a microcontroller would go on without a word."""
        edit = self.edit
        position = edit.op(Kind.CAST, self._position, like=Value(DType.FLOAT32))
        root = edit.op(Kind.SQRT, edit.op(Kind.SUB, edit.number(self.line.length - self.chunk + 0.5), position))
        zero_or_nan = edit.op(Kind.MUL, root, edit.number(0))
        self.outputs = [
            edit.op(Kind.ADD, value, zero_or_nan) if value.dtype is DType.FLOAT32 and value.rank else value
            for value in self.outputs
        ]

    def _state(self, kind: str, like: Value, shape: Sequence[dims.Dim], first: float = 0) -> State:
        given = Value(like.dtype, tuple(shape), like.quant)
        self.states.append(state := State(f"{names.STATE}{kind}_{self._counts[kind]}", given, given, first))
        self._counts[kind] += 1
        return state

    @cached_property
    def _position(self) -> Value:
        given = Value(DType.INT32, (1,))
        self.states.insert(0, State(names.POSITION, given, self.edit.op(Kind.ADD, given, self.edit.ints([self.chunk]))))
        return given

    def _first_entry(self, rate: Fraction) -> Value:
        if rate not in self._shared:
            entry = self._position
            for kind, number in ((Kind.MUL, rate.numerator), (Kind.FLOOR_DIV, rate.denominator)):
                entry = self.edit.op(kind, entry, self.edit.ints([number])) if number > 1 else entry
            self._shared[rate] = entry
        return self._shared[rate]

    def _results(self, op: Op) -> Sequence[Value]:
        edit, line = self.edit, self.line
        new_shapes = [line.shape(value, self.chunk) for value in op.outputs]
        if op in line.along:
            return [edit.reshape(self._along(op, new_shapes[0]), new_shapes[0])]
        if op.kind is Kind.BATCH_MATMUL and (product := self._grouped_product(op, new_shapes[0])):
            return [product]
        operands = [self._operand(op, index) for index in range(len(op.inputs))]
        if op.has(Trait.SLICES):
            return [self._sliced(op, operands[0], new_shapes[0], slice(None))]
        return edit.resized(op, operands, new_shapes) or edit.repeat(op, operands, new_shapes)

    def _operand(self, op: Op, index: int) -> Value:
        line, value = self.line, op.inputs[index]
        time = line.present_of_operand(op, index)
        if time is None:
            return self._whole(value) if value in line.paces else self._untimed(value)
        scale = Fraction(time.span, line.present(op.output).span)
        rate, lead = line.paces[op.output]
        pace = Pace(rate * scale, int(lead * scale))
        if value not in line.paces:
            return self._rows(value, time, pace)
        return self._cropped(self.made[value], time, 0, pace.count(self.chunk))

    def _untimed(self, value: Value) -> Value:
        if value not in self._settled:
            return self._copy(value)
        if value not in self._shared:
            state = self._state("fixed", value, value.shape)
            state.source, self._shared[value] = value, state.given
        return self._shared[value]

    def _apart(self, value: Value, time: TimeAxis) -> tuple[Value, int]:
        """The tensor with an axis that begins with the positions, and that axis."""
        if time.outer == 1:
            return value, time.axis
        shape = shapes.spliced(value.shape, time.axis, time.outer, value.shape[time.axis] // time.outer)
        return self.edit.reshape(value, shape), time.axis + 1

    def _cropped(self, value: Value, time: TimeAxis, start: int, count: int) -> Value:
        shape = shapes.spliced(value.shape, time.axis, time.outer * count)
        if shape == value.shape:
            return value
        apart, axis = self._apart(value, time)
        return self.edit.reshape(self.edit.slice(apart, {axis: range(start, start + count)}), shape)

    def _rows(self, table: Value, time: TimeAxis, pace: Pace) -> Value:
        """A constant's rows for the new positions. One that is alike at all positions sets the sequence no end."""
        if (key := (table, time, pace)) in self._shared:
            return self._shared[key]
        edit, count, data = self.edit, pace.count(self.chunk), stored(table).data
        apart, axis = self._apart(self._copy(table), time)
        if data is not None and _is_alike_throughout(data.reshape(dims.example(apart.shape)), axis, time):
            places = edit.ints(np.arange(count) % time.inner)
        else:
            places = self._entries(pace.rate, count)
        rows = edit.op(Kind.GATHER, apart, places, axis=axis)
        self._shared[key] = edit.reshape(rows, shapes.spliced(table.shape, time.axis, time.outer * count))
        return self._shared[key]

    def _entries(self, rate: Fraction, count: int) -> Value:
        if (key := (rate, count)) not in self._shared:
            first = self._first_entry(rate)
            self._shared[key] = self.edit.op(Kind.ADD, first, self.edit.ints(np.arange(count))) if count > 1 else first
        return self._shared[key]

    def _whole(self, value: Value) -> Value:
        """The tensor at all positions. Those still to come hold anything finite, since a mask hides them."""
        if value not in self._shared:
            op = value.producer
            # Few runtimes take flags as inputs, so the cache holds what they are made of.
            if value.dtype is DType.BOOL and op and len(op.outputs) == 1 and self._has_one_time_axis(op):
                operands = [self._whole(each) if each in self.line.paces else self._untimed(each) for each in op.inputs]
                [self._shared[value]] = self.edit.repeat(op, operands, [value.shape])
            else:
                self._shared[value] = self._cached(self.made[value], self.line.present(value))
        return self._shared[value]

    def _has_one_time_axis(self, op: Op) -> bool:
        return op not in self.line.along and self.line.past_axes.keys().isdisjoint(op.inputs)

    def _cached(self, new: Value, time: TimeAxis) -> Value:
        edit, (apart, axis) = self.edit, self._apart(new, time)
        state = self._state("cache", new, shapes.spliced(apart.shape, axis, time.span))
        if (key := (time.span, apart.rank, axis)) not in self._shared:
            first = self._first_entry(Fraction(time.span, self.line.length))
            self._shared[key] = edit.op(Kind.MUL, first, edit.ints(np.arange(apart.rank) == axis))
        state.passed_on = edit.op(Kind.DYNAMIC_UPDATE_SLICE, state.given, apart, self._shared[key])
        return edit.reshape(state.passed_on, shapes.spliced(new.shape, time.axis, time.outer * time.span))

    def _grouped_product(self, op: Op, shape: tuple[int, ...]) -> Value | None:
        """Heads that share their keys or values become rows of one product, so that those are cached only once."""
        (left, right), line, edit = op.inputs, self.line, self.edit
        past = line.past_operands.get((op, 1))
        if past is None or right not in line.paces or right in line.past_axes or past.axis < right.rank - 2:
            return None
        if op.options["adj_x"] or left.shape[:-2] != right.shape[:-2] or (count := repeats(right)) == 1:
            return None
        groups, rows, new = math.prod(shape[:-2]) // count, self._operand(op, 0), self.made[right]
        if (key := (right, count)) not in self._shared:
            first = edit.slice(edit.reshape(new, (groups, count, *new.shape[-2:])), {1: range(1)})
            time = past._replace(axis=past.axis + 3 - right.rank)
            self._shared[key] = self._cached(edit.reshape(first, (groups, *new.shape[-2:])), time)
        rows = edit.reshape(rows, (groups, count * shape[-2], rows.shape[-1]))
        [product] = edit.repeat(op, [rows, self._shared[key]], [(groups, count * shape[-2], shape[-1])])
        return edit.reshape(product, shape)

    def _sliced(self, op: Op, source: Value, shape: tuple[int, ...], along_time: slice) -> Value:
        times = {each.axis for each in self.line.of_operand(op, 0)}
        parts = {
            at: entry if isinstance(entry, slice) else slice(entry, entry + 1 or None)
            for at, (entry, _) in enumerate(axes.sliced_axes(op))
        }
        return self.edit.indexed(source, parts | dict.fromkeys(times, along_time), shape)

    def _along(self, op: Op, shape: tuple[int, ...]) -> Value:
        edit, line, kind = self.edit, self.line, op.kind
        index = line.along[op]
        new, time = self.made[op.inputs[index]], line.present(op.inputs[index])
        count = line.paces[op.output].count(self.chunk)
        if kind in (Kind.PAD, Kind.PADV2, Kind.CONCATENATION):
            joined = self._cropped(self._after_earlier(op.inputs[index], *timeline.padding(line, op)), time, 0, count)
            return joined if joined.shape == shape else self._padded_elsewhere(op, joined, time.axis, shape)
        if op.has(Trait.SLICES):
            entry, _ = axes.sliced_axes(op)[time.axis]
            assert isinstance(entry, slice)
            start, _, stride = entry.indices(time.span)
            return self._sliced(op, new, shape, slice(start, start + (count - 1) * stride + 1, stride))
        operands = [
            new if at == index else self._untimed(value) for at, value in enumerate(op.inputs) if not value.variable
        ]
        if kind is Kind.CUMSUM:
            return self._carried_sum(op, operands, time.axis)
        if kind is Kind.TRANSPOSE_CONV:
            return self._overlapped(op, operands, time, shape)
        if op.kind in SEQUENCE_OPS:
            return self._recurrent(op, new, shape)
        return (edit.resized(op, operands, [shape]) or edit.repeat(op, operands, [shape]))[0]

    def _after_earlier(self, value: Value, count: int, first: float) -> Value:
        """The new entries, behind this many that came before them."""
        new, time = self.made[value], self.line.present(value)
        if count and (key := (value, count, first)) not in self._shared:
            state = self._state("window", new, shapes.spliced(new.shape, time.axis, count), first)
            self._shared[key] = joined = self.edit.concatenate([state.given, new], time.axis)
            state.passed_on = self._cropped(joined, time, int(self.chunk * self.line.paces[value].rate), count)
        return self._shared[value, count, first] if count else new

    def _padded_elsewhere(self, op: Op, joined: Value, axis: int, shape: tuple[int, ...]) -> Value:
        widths = [(0, 0) if at == axis else pair for at, pair in enumerate(shapes.pairs(op.inputs[1], joined.rank))]
        return self.edit.repeat(op, [joined, self.edit.ints(widths), *map(self._copy, op.inputs[2:])], [shape])[0]

    def _carried_sum(self, op: Op, operands: list[Value], axis: int) -> Value:
        edit, new = self.edit, operands[0]
        state = self._state("sum", new, shapes.spliced(new.shape, axis, 1))
        state.passed_on = edit.op(Kind.ADD, state.given, edit.reduce(Kind.SUM, new, [axis]))
        return edit.op(Kind.ADD, edit.repeat(op, operands, [new.shape])[0], state.given)

    def _overlapped(self, op: Op, operands: list[Value], time: TimeAxis, shape: tuple[int, ...]) -> Value:
        """The last inputs of the step before still add to this step's results."""
        (stride, taps), quant = timeline.overlap_of(op, time.axis), op.input.quant
        earlier = (taps - 1) // stride
        operands[2] = self._after_earlier(op.input, earlier, quant.zero_points[0] if quant else 0)
        whole = shapes.spliced(shape, time.axis, shape[time.axis] + (earlier - 1) * stride + taps)
        [result] = self.edit.repeat(op, [self.edit.sizes(whole), *operands[1:]], [whole])
        return self._cropped(result, time, earlier * stride, shape[time.axis])

    def _recurrent(self, op: Op, new: Value, shape: tuple[int, ...]) -> Value:
        operands = [new, *(value if value.variable else self._untimed(value) for value in op.inputs[1:])]
        shorter = self.edit.repeat(op, operands, [shape])[0].producer
        if shorter is None or not recurrent.can_unroll(shorter, instead_of=op):
            raise CannotBuild(f"only a float one gives up its state, for {recurrent.MOST_STEPS} positions at most")
        kind = "carry" if lstm.starts_from_zeros(op) else "cell"
        states = {value: self._state(kind, value, value.shape) for value in op.inputs if value.variable}
        [result], kept = recurrent.unrolled(shorter, {value: state.given for value, state in states.items()})
        for value, state in states.items():
            state.passed_on = self.edit.reshape(kept[value], value.shape)
        return result


def _is_alike_throughout(data: np.ndarray, axis: int, time: TimeAxis) -> bool:
    rows = data.reshape(*data.shape[:axis], time.length, -1)
    return bool((rows == rows.take([0], axis)).all())
