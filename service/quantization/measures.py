"""How far one part of an output is from the float model's, in the figures that a person ships by."""

from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np

from api_schemas import OutputMeasure
from service.ir.types import Array
from service.quantization import confidence
from service.quantization.outputs import Part, Scores
from service.verify.metrics.measure import finite_mask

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
    sizes: list[Array] = field(default_factory=list)
    gaps: list[Array] = field(default_factory=list)
    cosines: list[float] = field(default_factory=list)
    agreements: list[Array] = field(default_factory=list)
    divergences: list[Array] = field(default_factory=list)

    def add(self, want: Array, got: Array | None) -> None:
        if got is None or got.shape != want.shape or got.dtype.kind != want.dtype.kind:
            self.is_lost = True
        elif want.dtype.kind not in "fc":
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
        answers = sum(each.size for each in self.agreements)
        made = partial(
            OutputMeasure, output=self.part.output, part=self.part.name, answers=answers, fp16_arithmetic=in_fp16
        )
        if self.is_lost:
            none = 0.0 if self.part.has_answers else None
            return made(error=TOTAL_LOSS, cosine=0, agreement=none, agreement_bound=none, kl_divergence=None)
        agreement, agreement_bound = self._agreement(answers) if answers else (None, None)
        if self.part.is_discrete and agreement is not None and agreement_bound is not None:
            error, error_bound = 1 - agreement, 1 - agreement_bound
        else:
            error, error_bound = self._error()
        return made(
            error=error,
            error_bound=error_bound if len(self.sizes or self.agreements) > 1 else None,
            cosine=min(fmean(self.cosines), 1) if self.cosines else None,
            agreement=agreement,
            agreement_bound=agreement_bound,
            kl_divergence=max(float(np.concatenate(self.divergences).mean()), 0) if answers and self.sizes else None,
        )

    def _agreement(self, answers: int) -> tuple[float, float]:
        """With its bound. The answers of one run tend to change together, so the spread between runs counts too."""
        agreement = sum(int(each.sum()) for each in self.agreements) / answers
        changed = [1 - float(each.mean()) for each in self.agreements if each.size]
        by_runs = 1 - confidence.most_mean(changed) if len(changed) > 1 else 1
        return agreement, max(min(confidence.least_share(agreement, answers), by_runs), 0)

    def _error(self) -> tuple[float, float]:
        """With its bound. The error by the norm of all numbers hides weak rows, and the mean of rows strong ones."""
        if not self.sizes:
            return 0, 0
        usual = np.sqrt(np.mean(np.concatenate(self.sizes) ** 2)) + _TINY
        squares = [(gaps / usual) ** 2 for gaps in self.gaps]
        rows = [gaps / np.maximum(sizes, _LEAST_ROW * usual) for sizes, gaps in zip(self.sizes, self.gaps, strict=True)]
        error = bound = float(max(np.sqrt(np.concatenate(squares).mean()), np.concatenate(rows).mean()))
        if len(rows) > 1 and error < TOTAL_LOSS:
            by_norm, by_rows = (confidence.most_mean([float(run.mean()) for run in each]) for each in (squares, rows))
            bound = max(error, by_norm**0.5, by_rows)
        return min(error, TOTAL_LOSS), min(bound, TOTAL_LOSS)
