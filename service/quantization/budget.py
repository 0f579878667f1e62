"""How much a quantized model may differ from the float one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from api_schemas import OptimizeOptions, OutputMeasure
from service.quantization.confidence import most_share
from service.sandbox import Failed

_DEFAULT_ERROR, _DEFAULT_AGREEMENT = 0.05, 0.95
_LEAST_MARGIN, _MOST_MARGIN = 1.08, 1.3
_CLEAR_MISS = 1.5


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
