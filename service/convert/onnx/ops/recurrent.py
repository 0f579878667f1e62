"""LSTM, GRU and RNN, as plain ops. The input's products for all steps are made at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import FLOAT, INT32, add, cast, clip, less, mul, op, sub, tensor, where
from service.convert.onnx.node import Misfit, Node, translates
from service.convert.onnx.ops.flow import scanned
from service.convert.onnx.ops.products import dense
from service.convert.onnx.shaping import backwards, cut, move_axis, split, squeeze
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

_ACTIVATIONS = {"sigmoid": Kind.LOGISTIC, "tanh": Kind.TANH, "relu": Kind.RELU}


class _Direction(NamedTuple):
    node: Node
    units: int
    recurrent: Value
    recurrent_bias: Value
    peepholes: Value | None
    activations: Sequence[Kind]

    def activated(self, index: int, x: Value) -> Value:
        limit = self.node["clip"]
        return op(self.activations[index], clip(x, -limit, limit) if limit else x)


_Cell = Callable[[_Direction, list[Value], Value], list[Value]]
"""From the state and one step's product of the input, it makes the next state. The output comes first."""


def _rnn(own: _Direction, state: list[Value], given: Value) -> list[Value]:
    return [own.activated(0, add(given, dense(state[0], own.recurrent, own.recurrent_bias)))]


def _gru(own: _Direction, state: list[Value], given: Value) -> list[Value]:
    [hidden], lengths = state, [2 * own.units, own.units]
    given_gates, given_new = split(given, -1, lengths)
    if own.node["linear_before_reset"]:
        gates, new = split(dense(hidden, own.recurrent, own.recurrent_bias), -1, lengths)
        update, reset = split(own.activated(0, add(given_gates, gates)), -1, [own.units] * 2)
        new = mul(reset, new)
    else:
        of_gates, of_new = zip(split(own.recurrent, 0, lengths), split(own.recurrent_bias, 0, lengths), strict=True)
        update, reset = split(own.activated(0, add(given_gates, dense(hidden, *of_gates))), -1, [own.units] * 2)
        new = dense(mul(reset, hidden), *of_new)
    new = own.activated(1, add(given_new, new))
    return [add(new, mul(update, sub(hidden, new)))]


def _lstm(own: _Direction, state: list[Value], given: Value) -> list[Value]:
    hidden, cell = state
    *gates, new = split(add(given, dense(hidden, own.recurrent, own.recurrent_bias)), -1, [own.units] * 4)
    peepholes = own.peepholes and split(own.peepholes, 0, [own.units] * 3)

    def gate(index: int, seen: Value) -> Value:
        return own.activated(0, add(gates[index], mul(peepholes[index], seen)) if peepholes else gates[index])

    admit = gate(0, cell)
    keep = sub(1, admit) if own.node["input_forget"] else gate(2, cell)
    cell = add(mul(keep, cell), mul(admit, own.activated(1, new)))
    return [mul(gate(1, cell), op(own.activations[2], cell)), cell]


def _direction(node: Node, cell: _Cell, usual: list[str], x: Value, index: int) -> list[Value]:
    """The outputs of all steps, and then the last state."""

    def own(operand: int, axis: int = 0) -> Value | None:
        value = node.optional(operand)
        return value and squeeze(cut(value, axis, index, index + 1), [axis])

    weights, recurrent = own(1) or node.input(1), own(2) or node.input(2)
    rows, units = shaping.fixed(recurrent.shape, "its weights")
    names = [name.lower() for name in (node["activations"] or usual * 2)[index * len(usual) :][: len(usual)]]
    if unknown := set(names) - set(_ACTIVATIONS):
        raise CannotBuild(f"it has the activation {unknown.pop()}")
    bias, recurrent_bias = split(own(3) or tensor(np.zeros(2 * rows), FLOAT), 0, [rows, rows])
    direction = _Direction(node, units, recurrent, recurrent_bias, own(7), [_ACTIVATIONS[name] for name in names])
    zeros = shaping.broadcast_to(tensor(0, FLOAT), [shaping.size(x, 1), units])
    initial = [own(operand, node["layout"] or 0) or zeros for operand in (5, 6)[: 1 + (cell is _lstm)]]
    sequences = [dense(x, weights, bias)]
    if lengths := node.optional(4):
        turns = shaping.along(shaping.iota(shaping.size(x, 0)), 0, 3)
        sequences.append(cast(less(turns, shaping.along(cast(lengths, INT32), 1, 3)), FLOAT))

    def step(state: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        following = cell(direction, state, items[0])
        if not items[1:]:
            return following, following[:1]
        is_live = less(0, items[1])
        return list(map(partial(where, is_live), following, state)), [where(is_live, following[0], 0)]

    is_reversed = index == 1 or node["direction"] == "reverse"
    state, [outputs] = scanned(node, step, initial, list(map(backwards, sequences)) if is_reversed else sequences)
    # ONNX leaves the last state of an empty sequence open, and ONNX Runtime gives zeros.
    has_steps = less(0, lengths or shaping.vector([shaping.size(x, 0)]))
    if (node.optional(5) or node.optional(6)) and (has_steps.data is None or not has_steps.data.all()):
        state = [where(shaping.along(has_steps, 0, 2), each, 0) for each in state]
    return [backwards(outputs) if is_reversed else outputs, *state]


def _recurrent(cell: _Cell, usual: list[str], node: Node) -> list[Value]:
    if node.x.rank != 3:
        raise Misfit("its input does not have three axes")
    is_batch_first, count = bool(node["layout"]), 1 + (node["direction"] == "bidirectional")
    x = move_axis(node.x, 1, 0) if is_batch_first else node.x
    outputs, *states = zip(*(_direction(node, cell, usual, x, index) for index in range(count)), strict=True)
    joined = shaping.stack(outputs, 1)
    return [
        move_axis(joined, 2, 0) if is_batch_first else joined,
        *(shaping.stack(each, is_batch_first) for each in states),
    ]


translates("RNN")(partial(_recurrent, _rnn, ["tanh"]))
translates("GRU")(partial(_recurrent, _gru, ["sigmoid", "tanh"]))
translates("LSTM")(partial(_recurrent, _lstm, ["sigmoid", "tanh", "tanh"]))
