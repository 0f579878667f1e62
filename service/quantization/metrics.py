"""How far an output is from the float model's, in the figures that a person ships by, and the budgets for them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from api_schemas import OptimizeOptions, OutputMeasure
from service.ir.types import Array
from service.quantization.outputs import Part, Scores
from service.sandbox import Failed
from service.verify.metrics.measure import finite_mask

_Z = 1.645
# Student's t for few degrees of freedom, where its expansion around the normal quantile falls short.
_T = {1: 6.314, 2: 2.920, 3: 2.353, 4: 2.132}
TOTAL_LOSS = 1000.0
# The error of a row that is all but zero is measured against this share of the usual row.
_LEAST_ROW = 0.25
# Among independent scores, such as a detector's, a row counts if its best is at least this share of the best of all.
_CONFIDENT = 0.5
_TINY = 1e-30
_DEFAULT_ERROR, _DEFAULT_AGREEMENT = 0.05, 0.95
_LEAST_MARGIN, _MOST_MARGIN = 1.08, 1.3
_CLEAR_MISS = 1.5


def most_mean(values: Sequence[float]) -> float:
    """It takes at least two values."""
    freedom = len(values) - 1
    t = _T.get(freedom) or _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return fmean(values) + t * stdev(values) / math.sqrt(len(values))


def least_share(share: float, count: int) -> float:
    """Wilson's bound for a share of independent tries, with the correction for continuity."""
    if (share := share - 0.5 / count) <= 0:
        return 0
    margin = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return (share + _Z**2 / (2 * count) - margin) / (1 + _Z**2 / count)


def most_share(share: float, count: int) -> float:
    return 1 - least_share(1 - share, count)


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
        by_runs = 1 - most_mean(changed) if len(changed) > 1 else 1
        return agreement, max(min(least_share(agreement, answers), by_runs), 0)

    def _error(self) -> tuple[float, float]:
        """With its bound. The error by the norm of all numbers hides weak rows, and the mean of rows strong ones."""
        if not self.sizes:
            return 0, 0
        usual = np.sqrt(np.mean(np.concatenate(self.sizes) ** 2)) + _TINY
        squares = [(gaps / usual) ** 2 for gaps in self.gaps]
        rows = [gaps / np.maximum(sizes, _LEAST_ROW * usual) for sizes, gaps in zip(self.sizes, self.gaps, strict=True)]
        error = bound = float(max(np.sqrt(np.concatenate(squares).mean()), np.concatenate(rows).mean()))
        if len(rows) > 1 and error < TOTAL_LOSS:
            by_norm, by_rows = (most_mean([float(run.mean()) for run in each]) for each in (squares, rows))
            bound = max(error, by_norm**0.5, by_rows)
        return min(error, TOTAL_LOSS), min(bound, TOTAL_LOSS)


def _error_with_margin(found: OutputMeasure) -> float:
    """Halfway to its bound, so that a search is the more cautious the more its few samples differ."""
    halfway = (found.error + (found.error_bound or 0)) / 2
    return min(max(halfway, _LEAST_MARGIN * found.error), _MOST_MARGIN * found.error)


class Budget(NamedTuple):
    max_error: float | None
    min_agreement: float | None

    @staticmethod
    def of(options: OptimizeOptions) -> "Budget":
        given = Budget.given(options)
        return Budget(_DEFAULT_ERROR, _DEFAULT_AGREEMENT) if options.quantize == "auto" and not given.is_set else given

    @staticmethod
    def given(options: OptimizeOptions) -> "Budget":
        """What the caller named, without the defaults."""
        return Budget(options.max_error, options.min_agreement)

    @property
    def is_set(self) -> bool:
        return self != (None, None)

    @property
    def text(self) -> str:
        return " and ".join(f"{name}={limit:g}" for name, limit in self._asdict().items() if limit is not None)

    @property
    def likely_error(self) -> float:
        """Where a search begins. The share of answers that change is of the order of the error."""
        return min(self.max_error or 1, max(1 - (self.min_agreement or 0), 0.005))

    def used(self, measures: Sequence[OutputMeasure] | Failed, with_margin: bool = False) -> float:
        """The largest share of a budget that any part uses. Above 1, the budget is not met.

        A search asks for a margin, since other samples will give somewhat other figures.
        """
        if isinstance(measures, Failed):
            return math.inf
        shares = [0.0]
        for each in measures:
            if self.max_error is not None:
                shares.append((_error_with_margin(each) if with_margin else each.error) / self.max_error)
            if self.min_agreement is not None and each.agreement is not None and each.agreement < 1:
                changed = 1 - each.agreement
                changed += math.sqrt(changed * each.agreement / max(each.answers, 1)) if with_margin else 0
                shares.append(round(changed / max(1 - self.min_agreement, 1e-9), 9))
        return max(shares)

    def is_clearly_missed(self, found: OutputMeasure) -> bool:
        """Whether the part misses it by more than the choice of samples would explain."""
        if self.max_error is not None and found.error > _CLEAR_MISS * self.max_error:
            return True
        if self.min_agreement is None or found.agreement is None:
            return False
        return most_share(found.agreement, max(found.answers, 1)) < self.min_agreement

    def used_at_worst(self, found: OutputMeasure) -> float:
        """The share of it that the part may use on further samples, by its bounds."""
        error = math.inf if found.error_bound is None else found.error_bound
        return self.used([found.model_copy(update={"error": error, "agreement": found.agreement_bound})])


def precisions_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {precision}" for precision, count in counts.items())


def measure_text(found: OutputMeasure) -> str:
    text = f"{found.output}{' ' * found.part.startswith('part')}{found.part}"
    text += f"{', with fp16 arithmetic,' * found.fp16_arithmetic} is off by {found.error:.2g}"
    text += "" if found.cosine is None else f", cosine {found.cosine:.4f}"
    text += "" if found.agreement is None else f", {answers_text(found)}"
    return text + ("" if found.kl_divergence is None else f", KL divergence {found.kl_divergence:.2g}")


def answers_text(found: OutputMeasure) -> str:
    return f"{round((found.agreement or 0) * found.answers):,} of {found.answers:,} answers stay the same"
