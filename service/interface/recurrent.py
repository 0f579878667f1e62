"""The built-in LSTM, RNN and SVDF ops as plain ops, step by step, with their state in the open."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from service.ir import dims
from service.ir.builder import Builder
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Activation, DType

MOST_STEPS = 256
_ACTIVATIONS = {
    Activation.RELU: Kind.RELU,
    Activation.RELU_N1_TO_1: Kind.RELU_N1_TO_1,
    Activation.RELU6: Kind.RELU6,
    Activation.TANH: Kind.TANH,
}
_NORM_EPSILON = 1e-8
_build = Builder()
_add, _mul = partial(_build.op, Kind.ADD), partial(_build.op, Kind.MUL)

State = dict[Value, Value]
"""The present contents of each variable tensor."""
Cell = Callable[[Op, Sequence[Value], Value, State], Callable[[range], Value]]
"""From one direction's operands and the input's rows, it makes the function that takes a step on some of the rows."""


def _activated(op: Op, x: Value) -> Value:
    return _build.op(_ACTIVATIONS[Activation(op.activation)], x) if op.activation else x


def _clipped(x: Value, limit: float) -> Value:
    if limit <= 0:
        return x
    return _build.op(Kind.MAXIMUM, _build.op(Kind.MINIMUM, x, _build.number(limit)), _build.number(-limit))


def _normalized(x: Value) -> Value:
    centred = _build.op(Kind.SUB, x, _build.reduce(Kind.MEAN, x, [1]))
    variance = _build.reduce(Kind.MEAN, _build.op(Kind.SQUARE, centred), [1])
    return _mul(centred, _build.op(Kind.RSQRT, _add(variance, _build.number(_NORM_EPSILON))))


class _Gate(NamedTuple):
    from_input: Value
    from_hidden: Value
    peephole: Value
    bias: Value
    gain: Value


def _lstm(op: Op, operands: Sequence[Value], rows: Value, state: State) -> Callable[[range], Value]:
    peepholes, gains = [*operands[8:10], ABSENT, operands[10]], operands[19:] or [ABSENT] * 4
    listed = map(_Gate, operands[:4], operands[4:8], peepholes, operands[11:15], gains)
    gates = [gate for gate in listed if gate.from_input is not ABSENT]
    projection, projection_bias, hidden, cell = operands[15:19]
    from_input, from_hidden, _, biases, _ = (list(each) for each in zip(*gates, strict=True))
    is_normalized, units = gates[-1].gain is not ABSENT, dims.example(cell.shape)[-1]
    bias = ABSENT if is_normalized else _build.concatenate(biases, 0)
    sums, recurrent = _build.dense(rows, _build.concatenate(from_input, 0), bias), _build.concatenate(from_hidden, 0)

    def step(now: range) -> Value:
        total = _add(_build.slice(sums, {0: now}), _build.dense(state[hidden], recurrent))

        def before_activation(index: int) -> Value:
            gate, start = gates[index], index % len(gates) * units
            x = _build.slice(total, {1: range(start, start + units)})
            x = x if gate.peephole is ABSENT else _add(x, _mul(state[cell], gate.peephole))
            return _add(_mul(_normalized(x), gate.gain), gate.bias) if is_normalized else x

        forget = _build.op(Kind.LOGISTIC, before_activation(-3))
        is_coupled = len(gates) < len(gains)
        admit = _build.op(Kind.SUB, _build.number(1), forget) if is_coupled else None
        admit = admit or _build.op(Kind.LOGISTIC, before_activation(0))
        updated = _add(_mul(forget, state[cell]), _mul(admit, _activated(op, before_activation(-2))))
        state[cell] = _clipped(updated, op.options["cell_clip"])
        state[hidden] = _mul(_build.op(Kind.LOGISTIC, before_activation(-1)), _activated(op, state[cell]))
        if projection is not ABSENT:
            state[hidden] = _clipped(_build.dense(state[hidden], projection, projection_bias), op.options["proj_clip"])
        return state[hidden]

    return step


def _rnn(op: Op, operands: Sequence[Value], rows: Value, state: State) -> Callable[[range], Value]:
    from_input, from_hidden, bias, hidden = operands
    sums = _build.dense(rows, from_input, bias)

    def step(now: range) -> Value:
        state[hidden] = _activated(op, _add(_build.slice(sums, {0: now}), _build.dense(state[hidden], from_hidden)))
        return state[hidden]

    return step


def _svdf(op: Op, operands: Sequence[Value], rows: Value, state: State) -> Callable[[range], Value]:
    features, over_time, bias, memory = operands
    (filters, length), rank = dims.example(over_time.shape), op.options["rank"]

    def step(now: range) -> Value:
        held = _build.reshape(state[memory], (len(now), filters, length))
        newest = _build.reshape(_build.dense(rows, features), (len(now), filters, 1))
        held = _build.concatenate([_build.slice(held, {2: range(1, length)}), newest][length == 1 :], 2)
        state[memory] = _build.reshape(held, state[memory].shape)
        terms = _build.reshape(_mul(held, over_time), (len(now), filters // rank, rank * length))
        total = _build.op(Kind.SUM, terms, _build.ints([2]))
        return _activated(op, total if bias is ABSENT else _add(total, bias))

    return step


class _Layout(NamedTuple):
    cell: Cell
    input_rank: int
    operand_counts: tuple[int, ...]
    directions: Sequence[Sequence[int]]
    """The places of each direction's operands. All others must be left out."""


_LAYOUTS = {
    Kind.LSTM: _Layout(_lstm, 2, (20, 24), [range(1, 24)]),
    Kind.UNIDIRECTIONAL_SEQUENCE_LSTM: _Layout(_lstm, 3, (20, 24), [range(1, 24)]),
    Kind.BIDIRECTIONAL_SEQUENCE_LSTM: _Layout(_lstm, 3, (48,), [[*range(1, 18), 35, 36], [*range(18, 35), 37, 38]]),
    Kind.RNN: _Layout(_rnn, 2, (5,), [range(1, 5)]),
    Kind.UNIDIRECTIONAL_SEQUENCE_RNN: _Layout(_rnn, 3, (5,), [range(1, 5)]),
    Kind.BIDIRECTIONAL_SEQUENCE_RNN: _Layout(_rnn, 3, (12,), [range(1, 5), range(5, 9)]),
    Kind.SVDF: _Layout(_svdf, 2, (5,), [range(1, 5)]),
}


def _time_major(op: Op, x: Value) -> Value:
    """Swapping the first two axes leads there and back."""
    return x if op.options["time_major"] else _build.transpose(x, (1, 0, 2))


def can_unroll(op: Op, instead_of: Op | None = None) -> bool:
    """Whether it is a float op of fixed sizes and at most `MOST_STEPS` steps, whose state no other op shares."""
    layout, given = _LAYOUTS.get(op.kind), {at: value for at, value in enumerate(op.inputs) if value is not ABSENT}
    if layout is None or len(op.inputs) not in layout.operand_counts or op.inputs[0].rank != layout.input_rank:
        return False
    steps = dims.example(op.inputs[0].shape)[0 if op.options["time_major"] else 1] if layout.input_rank == 3 else 1
    variables = [value for value in given.values() if value.variable]
    return (
        0 < steps <= MOST_STEPS
        and given.keys() <= {0, *(at for places in layout.directions for at in places)}
        and all(value.dtype is DType.FLOAT32 and value.is_static and not value.exotic for value in given.values())
        and bool(variables)
        and all(value.sole_user is (instead_of or op) and op.inputs.count(value) == 1 for value in variables)
        and op.activation in (Activation.NONE, *_ACTIVATIONS)
        and not op.options["diagonal_recurrent_tensors"]
    )


def unrolled(op: Op, before: Mapping[Value, Value]) -> tuple[list[Value], State]:
    """The op's outputs, and what its variable tensors hold after it, from what they held `before`."""
    layout, x, state = _LAYOUTS[op.kind], op.inputs[0], dict(before)
    sequence = _time_major(op, x) if x.rank == 3 else _build.reshape(x, (1, *x.shape))
    steps, batch, depth = dims.example(sequence.shape)
    rows, times = _build.reshape(sequence, (steps * batch, depth)), range(0, steps * batch, batch)
    results = []
    for places, order in zip(layout.directions, (1, -1), strict=False):
        step = layout.cell(op, [op.inputs[at] for at in places if at < len(op.inputs)], rows, state)
        joined = _build.concatenate([step(range(start, start + batch)) for start in times[::order]][::order], 0)
        results.append(
            _time_major(op, _build.reshape(joined, (steps, batch, joined.shape[1]))) if x.rank == 3 else joined
        )
    return [_build.concatenate(results, 2)] if op.options["merge_outputs"] else results, state
