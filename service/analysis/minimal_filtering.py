"""Winograd's minimal filtering along one axis: several outputs of a filter from fewer products than taps."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from service.ir.types import Array

# Small numbers and their reciprocals, in pairs of both signs, keep the transforms well conditioned.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


@dataclass(frozen=True)
class Filtering:
    """A tile's outputs are `combine @ ((filters @ taps) * (gather @ inputs))`. Each row of `gather` is one product."""

    gather: Array
    filters: Array
    combine: Array

    @property
    def products(self) -> int:
        return len(self.gather)


@cache
def minimal_filtering(outputs: int, taps: int, stride: int) -> Filtering | None:
    """The algorithm for a tile of so many outputs, or None if it saves nothing or would be too inexact.

    A strided filter is a sum of filters without a stride, one for each phase of its input.
    """
    span, gathers, filters, combines = (outputs - 1) * stride + taps, [], [], []
    for phase in range(min(stride, taps)):
        own_taps = np.eye(taps)[phase::stride]
        if outputs + len(own_taps) - 2 > len(_POINTS):
            return None
        found = _toom_cook(outputs, len(own_taps))
        gathers.append(found.gather @ np.eye(span)[phase::stride][: found.products])
        filters.append(found.filters @ own_taps)
        combines.append(found.combine)
    whole = Filtering(np.vstack(gathers), np.vstack(filters), np.hstack(combines))
    return whole if whole.products < outputs * taps else None


def _toom_cook(outputs: int, taps: int) -> Filtering:
    """Filtering is the transpose of multiplying polynomials, which is done at a few points and at infinity."""
    if taps == 1:
        return Filtering(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    count = outputs + taps - 1

    def evaluation(coefficients: int) -> Array:
        return np.vstack([np.vander(_POINTS[: count - 1], coefficients, increasing=True), np.eye(coefficients)[-1]])

    gather = np.linalg.inv(evaluation(count)).T
    gather[np.abs(gather) < 1e-12] = 0
    scales = np.abs(gather).max(1, keepdims=True)
    return Filtering(gather / scales, evaluation(taps) * scales, evaluation(outputs).T)
