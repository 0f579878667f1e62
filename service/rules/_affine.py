"""ADD, SUB, MUL and DIV with a constant, as one form."""

from dataclasses import dataclass

import numpy as np

from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array
from service.rules._match import is_float, real

AFFINE_KINDS = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV)
_ONE, _ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Affine:
    """`source * scale + shift`, before any activation."""

    source: Value
    scale: Array
    shift: Array

    def along_last_axis(self, count: int) -> tuple[Array, Array] | None:
        """The scale and shift of each of `count` channels, if they vary along no other axis."""
        vectors = []
        for numbers in (self.scale, self.shift):
            rows = numbers.reshape(-1, numbers.shape[-1] if numbers.ndim else 1)
            if rows.shape[1] not in (1, count) or np.any(rows != rows[0]):
                return None
            vectors.append(np.broadcast_to(rows[0], count).astype(np.float64))
        return vectors[0], vectors[1]


def affine_of(op: Op) -> Affine | None:
    if op.kind not in AFFINE_KINDS or not (is_float(op.output) or op.output.quant):
        return None
    first, second = op.inputs
    if first.is_weight == second.is_weight:
        return None
    source, numbers = (second, real(first)) if first.is_weight else (first, real(second))
    if numbers is None or numbers.size == 0 or not np.isfinite(numbers).all():
        return None
    if op.kind is Kind.ADD:
        return Affine(source, _ONE, numbers)
    if op.kind is Kind.SUB:
        return Affine(source, -_ONE, numbers) if first.is_weight else Affine(source, _ONE, -numbers)
    if op.kind is Kind.MUL:
        return Affine(source, numbers, _ZERO)
    if first.is_weight or np.abs(numbers).min() < 1e-30:
        return None
    return Affine(source, 1 / numbers.astype(np.float64), _ZERO)
