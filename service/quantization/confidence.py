"""One-sided bounds, at 95% confidence, on what further samples would give."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

_Z = 1.645
# Student's t for few degrees of freedom, where its expansion around the normal quantile falls short.
_T = {1: 6.314, 2: 2.920, 3: 2.353, 4: 2.132}


def most_mean(values: Sequence[float]) -> float:
    """It takes at least two values."""
    freedom = len(values) - 1
    t = _T.get(freedom) or _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return fmean(values) + t * stdev(values) / math.sqrt(len(values))


def least_share(share: float, count: int) -> float:
    """Wilson's bound for a share of independent tries, with the correction for continuity."""
    if (share := share - 0.5 / count) <= 0:
        return 0
    spread = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return (share + _Z**2 / (2 * count) - spread) / (1 + _Z**2 / count)


def most_share(share: float, count: int) -> float:
    return 1 - least_share(1 - share, count)
