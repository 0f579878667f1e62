"""Summing up the runs of one tensor, one run at a time, so that no more than one need be held."""

from typing import NamedTuple

import numpy as np

from service.ir.graph import ABSENT, Value
from service.ir.kinds import Kind
from service.ir.types import Array
from service.verify import measure
from service.verify.measure import Band, Gauge

# Noise is measured only on runs whose error is within this factor of the tolerance, since no other needs an excuse.
_NEAR_TOLERANCE = 10
_IGNORE_CONTENTS = (Kind.SHAPE, Kind.RANK, Kind.ZEROS_LIKE)


class Reading(NamedTuple):
    """The worst that was seen of one tensor over all runs."""

    error: float
    noise: float
    """What LiteRT's own two sets of kernels differ by."""
    varies: bool
    """False if a part of the tensor was the same on every input, as a saturated one is: it would hide an error."""
    overflows: bool


class Tally:
    def __init__(self, value: Value, band: Band) -> None:
        self._gauge = Gauge(value, band)
        self._error = self._noise = 0.0
        self._overflows = False
        self._first: Array | None = None
        self._runs = 0
        self._still: list[Array | None] = []
        """The parts that have not yet differed from the first run."""

    def add(self, want: Array, got: Array, other_kernels: Array) -> None:
        gauge, tolerance = self._gauge, self._gauge.band.tolerance
        error = gauge.error(want, got, other_kernels)
        self._error = max(self._error, error)
        if error * _NEAR_TOLERANCE > tolerance:
            self._noise = max(self._noise, gauge.noise(want, other_kernels))
            self._overflows |= measure.overflows(want, got)
        if self._runs == 0:
            self._first, self._still = want, gauge.parts(want)
        elif self._first is not None:
            changed = _changed(self._first, want)
            self._still = [part for part in self._still if not _any_in(changed, part)]
            self._first = self._first if self._still else None
        self._runs += 1

    def reading(self) -> Reading:
        return Reading(self._error, self._noise, self._varies(), self._overflows)

    def _varies(self) -> bool:
        first = self._first
        if first is None or not self._still or not first.size or not _depends_on_inputs(self._gauge.value):
            return True
        # After a single run, all that can be asked is that the elements differ from one another.
        parts = (first if part is None else first[part] for part in self._still)
        return self._runs == 1 and all(_changed(part.flat[0], part).any() for part in parts if part.size)


def _changed(first: Array, later: Array) -> Array:
    if np.ndim(first) and first.shape != later.shape:
        return np.asarray(later.size > 0 and _changed(later.flat[0], later).any())
    return np.asarray((later != first) & measure.finite_mask(later) if later.dtype.kind == "f" else later != first)


def _any_in(changed: Array, part: Array | None) -> bool:
    return bool((changed if part is None else changed & part).any())


def _depends_on_inputs(value: Value) -> bool:
    stack, seen = [value], {value}
    while stack:
        value = stack.pop()
        op = value.producer
        if value.is_weight or value.known is not None or (op and op.kind in _IGNORE_CONTENTS):
            continue
        if op is None or op.ordered:
            return True
        stack += [operand for operand in op.inputs if operand not in seen and operand is not ABSENT]
        seen.update(op.inputs)
    return False
