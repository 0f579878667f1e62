"""How the times of two forms of a model compare."""

from typing import NamedTuple

from service.runtimes.timing import Timing

_LEAST_DIFFERENCE = 0.03


class Speed(NamedTuple):
    before: Timing
    after: Timing

    @property
    def ratio(self) -> float:
        return self.before.seconds / self.after.seconds

    @property
    def noise(self) -> float:
        return max(self.before.noise, self.after.noise)

    @property
    def is_faster(self) -> bool:
        return self.ratio > self._margin

    @property
    def is_slower(self) -> bool:
        return self.ratio < 1 / self._margin

    @property
    def _margin(self) -> float:
        return 1 + max(_LEAST_DIFFERENCE, 2 * self.noise)
