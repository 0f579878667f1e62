"""How far one part of an output is from the float model's, in the figures that a person ships by."""

from dataclasses import dataclass, field

import numpy as np

from api_schemas import OutputMeasure
from service.ir.types import Array
from service.quantization.outputs import Part, Scores
from service.verify.measure import finite_mask

TOTAL_LOSS = 1000.0
# The error of a row that is all but zero is measured against this share of the usual row.
_LEAST_ROW = 0.25
# Among independent scores, such as a detector's, a row counts if its best is at least this share of the best of all.
_CONFIDENT = 0.5
_TINY = 1e-30


def comparable(part: Part, want: Array, got: Array) -> tuple[Array, Array]:
    """The rows without the numbers that are not finite in the float model, and without the offset of logits."""
    if want.dtype.kind not in "fc":
        return np.ones(want.shape, np.float32), (want == got).astype(np.float32)
    finite = finite_mask(want)
    want, got = (rows if finite.all() else np.where(finite, rows, 0) for rows in (want, got))
    if part.scores is Scores.LOGITS:
        return want - want.mean(1, keepdims=True), got - got.mean(1, keepdims=True)
    return want, got


def _norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.square(np.abs(rows), dtype=np.float64).sum(1)))


def _log_probabilities(rows: Array, scores: Scores) -> Array:
    logits = rows if scores in (Scores.LOGITS, Scores.PLAIN) else np.log(np.maximum(rows, 1e-9))
    logits = logits - logits.max(1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(1, keepdims=True)))


@dataclass
class Tally:
    """It adds up one part over several runs."""

    part: Part
    is_lost: bool = False
    is_discrete: bool = False
    sizes: list[Array] = field(default_factory=list)
    gaps: list[Array] = field(default_factory=list)
    cosines: list[float] = field(default_factory=list)
    agreements: list[Array] = field(default_factory=list)
    divergences: list[Array] = field(default_factory=list)

    def add(self, want: Array, got: Array | None) -> None:
        if got is None or got.shape != want.shape or got.dtype.kind != want.dtype.kind:
            self.is_lost = True
        elif want.dtype.kind not in "fc":
            self.is_discrete = True
            self.agreements.append((want == got).ravel())
        elif np.any(finite_mask(want) & ~finite_mask(got)):
            self.is_lost = True
        elif want.size:
            self._add_numbers(*comparable(self.part, want, got))

    def _add_numbers(self, want: Array, got: Array) -> None:
        self.sizes.append(sizes := _norms(want))
        self.gaps.append(gaps := _norms(want - got))
        old, new, gap = (float(np.sum(norms**2)) for norms in (sizes, _norms(got), gaps))
        self.cosines.append((old + new - gap) / 2 / np.sqrt(old * new) if old and new else float(old == new))
        if (scores := self.part.scores) is None or want.shape[1] < 2:
            return
        if scores is Scores.INDEPENDENT:
            counts = want.max(1) >= _CONFIDENT * want.max()
            want, got = want[counts], got[counts]
        self.agreements.append(want.argmax(1) == got.argmax(1))
        before, after = (_log_probabilities(rows, scores) for rows in (want, got))
        self.divergences.append((np.exp(before) * (before - after)).sum(1))

    def measure(self, in_fp16: bool) -> OutputMeasure:
        agreements, divergences = (np.concatenate([np.empty(0), *each]) for each in (self.agreements, self.divergences))
        agreement = float(agreements.mean()) if agreements.size else None
        if self.is_lost:
            agreement = 0.0 if self.part.scores or self.is_discrete else None
        return OutputMeasure(
            output=self.part.output,
            part=self.part.name,
            error=TOTAL_LOSS
            if self.is_lost
            else 1 - (agreement or 0)
            if agreements.size and self.is_discrete
            else self._error(),
            cosine=0 if self.is_lost else min(float(np.mean(self.cosines)), 1) if self.cosines else None,
            agreement=agreement,
            answers=len(agreements),
            kl_divergence=max(float(divergences.mean()), 0) if divergences.size and not self.is_lost else None,
            fp16_arithmetic=in_fp16,
        )

    def _error(self) -> float:
        """The larger of two: the error by the norm of all numbers hides weak rows, and the mean of rows strong ones."""
        if not self.sizes:
            return 0
        sizes, gaps = np.concatenate(self.sizes), np.concatenate(self.gaps)
        usual = np.sqrt(np.mean(sizes**2)) + _TINY
        by_rows = np.mean(gaps / np.maximum(sizes, _LEAST_ROW * usual))
        return min(float(max(np.sqrt(np.mean(gaps**2)) / usual, by_rows)), TOTAL_LOSS)
