"""ADD, SUB, MUL and DIV with a constant, and NEG, as one form."""

from dataclasses import dataclass

import numpy as np

from service.analysis.matching import activated, is_float, real
from service.ir.builder import Builder, CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType

AFFINE_KINDS = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.NEG)
ONE, ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Affine:
    """`source * scale + shift`, before any activation."""

    source: Value
    scale: Array
    shift: Array
    _offsets: Array | None = None

    @property
    def offsets(self) -> Array:
        """The sizes of all the shifts that went into it, added up in the units of its result."""
        return np.asarray(np.abs(self.shift)) if self._offsets is None else self._offsets

    @property
    def parts(self) -> tuple[Array, Array]:
        return self.scale, self.shift

    @property
    def size(self) -> int:
        return max(self.scale.size, self.shift.size)

    @property
    def scales(self) -> bool:
        return bool(np.any(self.scale != 1))

    @property
    def ops(self) -> int:
        """How many `emit` makes."""
        return 1 if np.all(self.scale == -1) else self.scales + bool(self.shift.any())

    def after(self, first: "Affine") -> "Affine":
        scale = self.scale.astype(np.float64)
        shift = first.shift * scale + self.shift if first.shift.any() else self.shift
        offsets = first.offsets * np.abs(scale) + self.offsets if first.offsets.any() else self.offsets
        return Affine(first.source, *map(np.asarray, (first.scale * scale, shift, offsets)))

    def along_last_axis(self, count: int) -> tuple[Array, Array] | None:
        """The scale and shift of each of `count` channels, if they vary along no other axis."""
        vectors = []
        for numbers in self.parts:
            rows = numbers.reshape(-1, numbers.shape[-1] if numbers.ndim else 1)
            if rows.shape[1] not in (1, count) or np.any(rows != rows[0]):
                return None
            vectors.append(np.broadcast_to(rows[0], count).astype(np.float64))
        return vectors[0], vectors[1]


def affine_of(op: Op) -> Affine | None:
    if op.kind not in AFFINE_KINDS or not (is_float(op.output) or op.output.quant):
        return None
    if op.kind is Kind.NEG:
        return Affine(op.input, np.array(-1.0), ZERO) if is_float(op.output) else None
    first, second = op.inputs
    if first.is_weight == second.is_weight:
        return None
    source, numbers = (second, real(first)) if first.is_weight else (first, real(second))
    if numbers is None or numbers.size == 0 or not np.isfinite(numbers).all():
        return None
    numbers = np.asarray(numbers)
    if op.kind is Kind.ADD:
        return Affine(source, ONE, numbers)
    if op.kind is Kind.SUB:
        return Affine(source, np.array(-1.0), numbers) if first.is_weight else Affine(source, ONE, np.asarray(-numbers))
    if op.kind is Kind.MUL:
        return Affine(source, numbers, ZERO)
    if first.is_weight or np.abs(numbers).min() < 1e-30:
        return None
    return Affine(source, np.asarray(1 / numbers.astype(np.float64)), ZERO)


def finite(numbers: Array) -> Array:
    if numbers.size and not max(-float(numbers.min()), float(numbers.max())) <= float(np.finfo(np.float32).max):
        raise CannotBuild("a constant would not be finite")
    return numbers


def emit(build: Builder, affine: Affine, activation: int = 0) -> Value:
    """The fewest float ops that compute it."""
    value = affine.source
    scale, shift = (build.constant(finite(part), DType.FLOAT32) for part in affine.parts)
    if np.all(affine.scale == -1):
        return build.op(Kind.SUB, shift, value, fused_activation_function=activation)
    if affine.scales:
        value = build.op(Kind.MUL, value, scale, fused_activation_function=0 if affine.shift.any() else activation)
    if affine.shift.any():
        return build.op(Kind.ADD, value, shift, fused_activation_function=activation)
    return value if affine.scales else activated(build, value, activation)
