"""How the numbers of a tensor spread, and the range that rounds them best."""

from dataclasses import dataclass, field

import numpy as np

from service.analysis.matching import Interval
from service.ir.types import Array

# A float's sign, exponent and first three bits number its bin, so counting needs no range beforehand.
_DROPPED_BITS = 20
_BINS = 1 << (32 - _DROPPED_BITS)
_INFINITE_BIN = int(np.float32(np.inf).view(np.uint32)) >> _DROPPED_BITS
_MOST_COUNTED = 1 << 20
_STEPS = 255
_SHRINKS = np.linspace(1, 0.4, 13)
_USUAL_SHARE = 0.99
# Kernels overflow on the scale of a tensor that is all but zero.
_LEAST_RANGE = 2e-4


@dataclass
class Spread:
    low: float = np.inf
    high: float = -np.inf
    counts: Array = field(default_factory=lambda: np.zeros(_BINS))

    def add(self, array: Array) -> None:
        if array.size:
            self.low, self.high = float(np.minimum(self.low, array.min())), float(np.maximum(self.high, array.max()))
            # An odd stride meets every channel.
            counted = np.ascontiguousarray(array.ravel()[:: array.size // _MOST_COUNTED | 1])
            self.counts += np.bincount(counted.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite((self.low, self.high)).all())

    @property
    def extremes(self) -> Interval:
        largest = max(-self.low, self.high)
        return (self.low, self.high) if largest >= _LEAST_RANGE else (self.low, _LEAST_RANGE if largest else 1.0)

    @property
    def clipped(self) -> Interval:
        """The range of least squared error in int8. Clipping rare extremes buys finer steps for the rest."""
        centres, counts = self._bins()
        least, most = self.extremes
        low, high = min(least, 0) * _SHRINKS[:, None, None], max(most, 0) * _SHRINKS[None, :, None]
        clipping = (centres - np.clip(centres, low, high)) ** 2
        errors = (np.maximum(clipping, ((high - low) / _STEPS) ** 2 / 12) * counts).sum(-1)
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return (float(low[row, 0, 0]), float(high[0, column, 0])) if counts.size else self.extremes

    @property
    def usual_size(self) -> float:
        """The root mean square of the numbers, in which the largest hundredth counts no more than the next."""
        centres, counts = self._bins()
        if not counts.size:
            return np.inf
        sizes = np.abs(centres)
        cap = np.quantile(sizes, _USUAL_SHARE, weights=counts, method="inverted_cdf")
        return float(np.sqrt(np.average(np.minimum(sizes, cap) ** 2, weights=counts)))

    def _bins(self) -> tuple[Array, Array]:
        """The centres and counts of the finite bins in use. Zero is exact in any range, so it has no say."""
        used = np.flatnonzero(self.counts).astype(np.uint32)
        used = used[(used % (_BINS // 2) > 0) & (used % (_BINS // 2) < _INFINITE_BIN)]
        centres = (used << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float32).astype(np.float64)
        return np.clip(centres, self.low, self.high), self.counts[used]
