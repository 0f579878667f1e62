"""The metric of the checks: how far each tensor is from the reference at worst, and whether an error could show."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from service.ir.graph import ABSENT, Model, Value
from service.ir.kinds import Kind
from service.ir.text import printable
from service.ir.types import Array
from service.runtimes.protocol import Call
from service.verify.compare import Metric, Pair
from service.verify.metrics import measure
from service.verify.metrics.measure import Band, Gauge

NOISE_FACTOR = 3
# An error beyond this that only noise excuses could as well be a wrong rewrite.
_LARGEST_CONCLUSIVE = 0.01
# Noise is measured only on runs whose error is within this factor of the tolerance, since no other needs an excuse.
_NEAR_TOLERANCE = 10
# Only a gap of two steps is sure to count, and among fewer than these that is more than the tolerance.
_FEWEST_STEPS = 2 / measure.QUANTIZED_TOLERANCE
_IGNORE_CONTENTS = (Kind.SHAPE, Kind.RANK, Kind.ZEROS_LIKE)


@dataclass(frozen=True)
class Difference:
    """The worst that was seen of one tensor, over all calls on one runtime."""

    tensor: int
    name: str
    runtime: str
    tolerance: float
    error: float
    noise: float
    """What a twin of the reference differs from it by."""
    varies: bool
    """False if a part of the tensor was the same on every input, as a saturated one is: it would hide an error."""
    overflows: bool
    is_faint: bool = False
    """Whether it is quantized, and stayed so near zero that the step which is forgiven could hide an error."""
    inputs: str = ""
    """The label of the call with the largest error."""
    magnitudes: Mapping[int | None, float] = field(default_factory=dict)
    """As `Gauge` has them."""

    @property
    def allowed(self) -> float:
        return max(self.tolerance, NOISE_FACTOR * self.noise)

    @property
    def is_wrong(self) -> bool:
        return self.error > self.allowed

    @property
    def is_noisy(self) -> bool:
        """Whether it passes only because LiteRT's own kernels differ by so much that little could be seen."""
        return not self.is_wrong and self.error > max(self.tolerance, _LARGEST_CONCLUSIVE)

    @property
    def is_conclusive(self) -> bool:
        """Whether an error in this tensor would have shown."""
        return self.varies and not self.is_noisy

    def __str__(self) -> str:
        where = f"on {self.runtime} for {self.inputs}" if self.inputs else f"on {self.runtime}"
        if math.isinf(self.error):
            return f"{self.name!r} has another shape, or NaN or infinity in other places, {where}"
        return f"{self.name!r} is off by {self.error:.3g} {where}, and {self.allowed:.3g} is allowed"


@dataclass(frozen=True)
class Differences(Metric[Difference]):
    band: Band
    tensors: Callable[[Call], Sequence[Value]]
    """It tells what the outputs of a call stand for."""
    earlier: Sequence[Difference] = ()
    """What other calls have shown of the same tensors. It tells a faint tensor from one that is faint for once."""

    @staticmethod
    def at_outputs(model: Model, band: Band, earlier: Sequence[Difference] = ()) -> "Differences":
        return Differences(band, lambda call: call.output_values(model), earlier)

    def measure(self, pairs: Iterable[Pair], subject: str) -> list[Difference]:
        tallies: dict[Value, _Tally] = {}
        magnitudes = {each.tensor: each.magnitudes for each in self.earlier}
        for call, want, got, twin in pairs:
            for value, *arrays in zip(self.tensors(call), want, got, twin or want, strict=True):
                if value not in tallies:
                    tallies[value] = _Tally(Gauge(value, self.band, dict(magnitudes.get(value.id, {}))))
                tallies[value].add(call.label, *arrays)
        return [tally.difference(subject) for tally in tallies.values()]

    def is_wrong(self, measure: Difference) -> bool:
        return measure.is_wrong


class _Tally:
    """It sums up the runs of one tensor, one at a time, so that no more than one need be held."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self._error = self._noise = 0.0
        self._overflows = False
        self._label = ""
        self._first: Array | None = None
        self._runs = 0
        self._steps = 0
        """For a quantized tensor, the farthest that it has been from zero."""
        self._still: list[Array | None] = []
        """The parts that have not yet differed from the first run."""

    def add(self, label: str, want: Array, got: Array, twin: Array) -> None:
        gauge = self._gauge
        error = gauge.error(want, got, twin)
        if error > self._error:
            self._error, self._label = error, label
        if error * _NEAR_TOLERANCE > gauge.band.tolerance:
            self._noise = max(self._noise, gauge.noise(want, twin))
            self._overflows |= measure.overflows(want, got)
        if quant := gauge.value.quant:
            self._steps = max(self._steps, int(np.abs(want.astype(np.int64) - quant.zero_points[0]).max(initial=0)))
        if self._runs == 0:
            self._first, self._still = want, gauge.parts(want)
        elif self._first is not None:
            changed = _changed(self._first, want)
            self._still = [part for part in self._still if not _any_in(changed, part)]
            self._first = self._first if self._still else None
        self._runs += 1

    def difference(self, runtime: str) -> Difference:
        value = self._gauge.value
        return Difference(
            tensor=value.id,
            name=printable(value.name) or f"%{value.id}",
            runtime=runtime,
            tolerance=self._gauge.band.tolerance,
            error=self._error,
            noise=self._noise,
            varies=self._varies(),
            overflows=self._overflows,
            is_faint=0 < self._steps < _FEWEST_STEPS and _depends_on_inputs(value),
            inputs=self._label,
            magnitudes=self._gauge.magnitudes,
        )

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
