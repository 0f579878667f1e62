"""What elementwise ops compute on each interval between the breakpoints of LiteRT's activation functions."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from service.analysis.formulas import Formula, Undecided, X
from service.analysis.matching import CLAMP_OPS, Interval, real, uniform
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import CLAMPS

BREAKPOINTS = (-3.0, 0.0, 3.0)
PIECES = list(pairwise((-math.inf, *BREAKPOINTS, math.inf)))
Pieces = list[Formula]
"""A function, as one formula for each of `PIECES`."""

# With larger constants, float32 rounds or overflows where real numbers do not, as in (x + 12582912) - 12582912.
_LARGEST_CONSTANT = 32
_ZERO, _ONE = Formula.of(0), Formula.of(1)


def _is_less(a: Formula, b: Formula, piece: Interval, exactly: bool = True) -> Formula:
    """1 or 0."""
    sign = (b - a).sign(piece, exactly)
    return sign * (sign + 1) * 0.5


def _select(condition: Formula, yes: Formula, no: Formula) -> Formula:
    return condition * yes + (_ONE - condition) * no


def _maximum(piece: Interval, a: Formula, b: Formula) -> Formula:
    return _select(_is_less(a, b, piece, exactly=False), b, a)


def _minimum(piece: Interval, a: Formula, b: Formula) -> Formula:
    return _select(_is_less(a, b, piece, exactly=False), a, b)


def _clamped(piece: Interval, a: Formula, low: float, high: float) -> Formula:
    a = a if math.isinf(low) else _maximum(piece, a, Formula.of(low))
    return a if math.isinf(high) else _minimum(piece, a, Formula.of(high))


def _quotient(piece: Interval, a: Formula, b: Formula) -> Formula:
    if not (b.sign(piece) ** 2).equals(_ONE):
        raise Undecided
    return a * b.reciprocal()


_MEANINGS: dict[Kind, Callable[..., Formula]] = {
    **dict.fromkeys(CLAMP_OPS, lambda _, a: a),
    Kind.ADD: lambda _, a, b: a + b,
    Kind.SUB: lambda _, a, b: a - b,
    Kind.MUL: lambda _, a, b: a * b,
    Kind.DIV: _quotient,
    Kind.NEG: lambda _, a: -a,
    Kind.SQUARE: lambda _, a: a * a,
    Kind.EXP: lambda _, a: a.exp(),
    Kind.TANH: lambda _, a: a.tanh(),
    Kind.LOGISTIC: lambda _, a: a.logistic(),
    Kind.ABS: lambda piece, a: _maximum(piece, a, -a),
    Kind.SIGN: lambda piece, a: a.sign(piece),
    Kind.MAXIMUM: _maximum,
    Kind.MINIMUM: _minimum,
    Kind.LESS: lambda piece, a, b: _is_less(a, b, piece),
    Kind.GREATER: lambda piece, a, b: _is_less(b, a, piece),
    Kind.LESS_EQUAL: lambda piece, a, b: _ONE - _is_less(b, a, piece),
    Kind.GREATER_EQUAL: lambda piece, a, b: _ONE - _is_less(a, b, piece),
    Kind.SELECT: lambda _, *operands: _select(*operands),
    Kind.SELECT_V2: lambda _, *operands: _select(*operands),
}
KINDS = {*_MEANINGS, Kind.POW}


def _constant(value: Value) -> Formula:
    numbers = real(value)
    if numbers is None or not np.all(np.abs(numbers) <= _LARGEST_CONSTANT):
        raise Undecided
    return Formula.of(numbers)


def _on_piece(source: Value, ops: list[Op], piece: Interval) -> Formula:
    known = {source: X}
    for op in ops:
        operands = [known[value] if value in known else _constant(value) for value in op.inputs]
        if op.kind is not Kind.POW:
            result = _MEANINGS[op.kind](piece, *operands)
        elif (count := uniform(op.inputs[1])) in (1, 2, 3, 4, 5):
            result = operands[0] ** int(count)
        else:
            raise Undecided
        known[op.output] = _clamped(piece, result, *(CLAMP_OPS.get(op.kind) or CLAMPS[op.activation]))
    return known[ops[-1].output]


def computed_by(source: Value, ops: list[Op]) -> Pieces | None:
    """The last op's result as a function of `source`. None unless every op provably takes one branch in each piece."""
    try:
        return [_on_piece(source, ops, piece) for piece in PIECES]
    except Undecided:
        return None


def by_sign(negative: Formula, positive: Formula) -> Pieces:
    return [negative if high <= 0 else positive for _, high in PIECES]


_GELU_BY_TANH = X * 0.5 * (((X + X**3 * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1)
_SWISH = X * (X + 3) * (1 / 6)
FUNCTIONS: list[tuple[Kind, dict[str, Any], Pieces]] = [
    (Kind.HARD_SWISH, {}, [_ZERO, _SWISH, _SWISH, X]),
    (Kind.GELU, {"approximate": True}, by_sign(_GELU_BY_TANH, _GELU_BY_TANH)),
    (Kind.LOGISTIC, {}, by_sign(X.logistic(), X.logistic())),
    (Kind.ELU, {}, by_sign(X.exp() - 1, X)),
    (Kind.ABS, {}, by_sign(-X, X)),
    (Kind.RELU, {}, by_sign(_ZERO, X)),
]
