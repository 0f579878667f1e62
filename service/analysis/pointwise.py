"""Telling which function some elementwise ops compute, however they spell it.

Samples suggest a function, and show how the ops treat breakpoints, NaN, infinity and overflow. Formulas prove the rest.
"""

from collections.abc import Iterator

import numpy as np

from service.analysis import piecewise
from service.analysis.formulas import Formula, X
from service.analysis.matching import is_float, real
from service.ir.builder import Builder, CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import TABLE
from service.ir.types import CLAMPS, Array, DType, Options

_MOST_OPS = 40
_LONGEST_RUN = 4
_WIDEST = 4
_MOST_SLOPES = 4096
_SIZES = np.concatenate([np.geomspace(1e-6, 1e9, 31), np.arange(1, 65) / 8, [np.inf]])
# Rounding can put these on the wrong side of a breakpoint.
_BESIDE_BREAKPOINTS = [at + side * max(abs(at) * 1e-7, 1e-30) for at in piecewise.BREAKPOINTS for side in (-1, 1)]
_GRID = np.concatenate([[-1, np.nan], piecewise.BREAKPOINTS, _BESIDE_BREAKPOINTS, _SIZES, -_SIZES]).astype(np.float32)
_AT_ONE = _GRID.tolist().index(1)


def _apply(op: Op, *arrays: Array) -> Array:
    evaluate = op.spec.evaluate
    assert evaluate is not None
    with np.errstate(all="ignore"):
        result = np.asarray(evaluate(op, *arrays))
    return np.clip(result, *CLAMPS[op.activation]) if op.activation else result


_EXPECTED = [_apply(Op(kind, (), (), Options(options)), _GRID) for kind, options, _ in piecewise.FUNCTIONS]


def expressions(root: Op) -> Iterator[tuple[Value, list[Op]]]:
    """Tensors that `root`'s result is a function of, each with the ops that do nothing else, producers first."""
    inside = {root: None}
    unread = dict.fromkeys(value for value in root.inputs if not value.is_weight)
    forked = len(unread) > 1
    while is_float(root.output) and len(inside) < (_MOST_OPS if forked else _LONGEST_RUN) and len(unread) <= _WIDEST:
        private = (value for value in unread if not value.is_output and all(user in inside for user in value.users))
        op = next((op for value in private if (op := value.producer) and op.plain and op.kind in piecewise.KINDS), None)
        if op is None or op.output.shape != root.output.shape:
            return
        inside[op] = None
        del unread[op.output]
        unread |= dict.fromkeys(value for value in op.inputs if not value.is_weight)
        if len(unread) == 1 and (forked or root.kind is Kind.DIV):
            if is_float(source := next(iter(unread))) and source.shape == root.output.shape:
                yield source, list(reversed(inside))
            if forked:
                return
        forked |= len(unread) > 1


def _on_grid(source: Value, ops: list[Op]) -> Array | None:
    """The result for each point of the grid, along a first axis before those of the constants."""
    known = {source: _GRID.reshape(-1, *[1] * source.rank)}
    for op in ops:
        arrays = [known[value] if value in known else real(value) for value in op.inputs]
        given = [array for array in arrays if array is not None and array.dtype in (np.float32, bool)]
        if len(given) < len(arrays) or not 0 < np.broadcast(*given).size <= _GRID.size * _MOST_SLOPES:
            return None
        if op.kind is Kind.SELECT and op.inputs[0].is_weight:
            return None
        known[op.output] = _apply(op, *given)
    return known[ops[-1].output]


def _agree(found: Array, expected: Array) -> bool:
    columns = found.reshape(_GRID.size, -1)
    slack = 3e-7 * np.nan_to_num(np.abs(_GRID), nan=1).clip(0.5, 16)[:, None]
    return bool(np.isclose(columns, expected.reshape(_GRID.size, -1), 1e-5, slack, equal_nan=True).all())


def _require_proof(source: Value, ops: list[Op], kind: Kind, expected: piecewise.Pieces) -> None:
    found = piecewise.computed_by(source, ops)
    if found is None or not all(a.equals(b) for a, b in zip(found, expected, strict=True)):
        raise CannotBuild(f"it resembles {kind.name}, but may differ from it on some inputs")


def recognized(build: Builder, source: Value, ops: list[Op]) -> Value | None:
    found = _on_grid(source, ops)
    if found is None or not np.isfinite(found[0]).all():
        return None
    at_minus_one = float(found.flat[0])
    for (kind, options, pieces), expected in zip(piecewise.FUNCTIONS, _EXPECTED, strict=True):
        if abs(expected[0] - at_minus_one) < 1e-5 and _agree(found, expected):
            _require_proof(source, ops, kind, pieces)
            return build.op(kind, source, **options)
    slopes = -found[0]
    if abs(float(found[_AT_ONE].flat[0]) - 1) > 1e-4:
        return None
    prelu = TABLE[Kind.PRELU].evaluate
    assert prelu is not None
    with np.errstate(all="ignore"):
        if not _agree(found, prelu(None, _GRID.reshape(-1, *[1] * source.rank), slopes)):
            return None
    _require_proof(source, ops, Kind.PRELU, piecewise.by_sign(X * Formula.of(slopes), X))
    if slopes.min() == slopes.max():
        return build.op(Kind.LEAKY_RELU, source, alpha=float(slopes.flat[0]))
    return build.op(Kind.PRELU, source, build.constant(slopes[0] if len(slopes) == 1 else slopes, DType.FLOAT32))
