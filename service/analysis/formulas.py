"""Functions of one variable in a form that can be compared, and whose sign on an interval can be proved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import numpy.typing as npt

from service.analysis.matching import Interval
from service.ir.types import Array

Polynomial = dict[tuple[int, int], Array]
"""The coefficients of `x**i * E**j` by `(i, j)`. Each is a number, or an array with one for each channel."""

_ONE: Polynomial = {(0, 0): np.ones(())}
_MOST_TERMS = 64
# Converters write constants such as 1/6 with six digits.
_SAME_COEFFICIENT = 1e-5
_SAME_BREAKPOINT = 2e-7


class Undecided(Exception):
    """The function has no such form, or its sign does not follow from its form."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A quotient of polynomials in `x` and in one exponential, `E = exp(exponent(x))`."""

    numerator: Polynomial
    denominator: Polynomial = field(default_factory=_ONE.copy)
    exponent: Polynomial = field(default_factory=dict)

    @staticmethod
    def of(given: Formula | npt.ArrayLike) -> Formula:
        return given if isinstance(given, Formula) else Formula(_collected([((0, 0), np.asarray(given, np.float64))]))

    def __add__(self, given: Formula | float) -> Formula:
        other = Formula.of(given)
        terms = [*_products(self.numerator, other.denominator), *_products(other.numerator, self.denominator)]
        return self._combined(other, terms, _products(self.denominator, other.denominator))

    def __mul__(self, given: Formula | float) -> Formula:
        other = Formula.of(given)
        numerator = _products(self.numerator, other.numerator)
        return self._combined(other, numerator, _products(self.denominator, other.denominator))

    def __neg__(self) -> Formula:
        return self * -1

    def __sub__(self, given: Formula | float) -> Formula:
        return self + -Formula.of(given)

    def __pow__(self, count: int) -> Formula:
        return reduce(Formula.__mul__, [self] * count)

    def reciprocal(self) -> Formula:
        """The caller must know that the function is nowhere zero."""
        return Formula(_ONE)._combined(self, self.denominator.items(), self.numerator.items())

    def exp(self) -> Formula:
        if self.exponent or set(self.denominator) != {(0, 0)} or not self.numerator:
            raise Undecided
        # exp(-q) is written as 1 / exp(q), so that both have the same `E`.
        power = 1 if np.all(self.numerator[max(self.numerator)] > 0) else -1
        return Formula({(0, power): np.ones(())}, exponent=(self * power).numerator)

    def logistic(self) -> Formula:
        return ((-self).exp() + 1).reciprocal()

    def tanh(self) -> Formula:
        return (self * 2).logistic() * 2 - 1

    def equals(self, other: Formula) -> bool:
        """Whether both have the same terms, with coefficients that differ only as rounded constants do."""
        if self.exponent and other.exponent and not _are_close(self.exponent, other.exponent):
            return False
        mine, theirs = _products(self.numerator, other.denominator), _products(other.numerator, self.denominator)
        return _are_close(_collected(mine), _collected(theirs))

    def sign(self, piece: Interval, exactly: bool = True) -> Formula:
        """The one sign that each channel has inside `piece`, an open interval on one side of zero.

        Unless `exactly`, the sign may also change within a rounding error of the interval's end.
        """
        slack = 0 if exactly else _SAME_BREAKPOINT
        return Formula.of(self._sign(self.numerator, piece, slack) * self._sign(self.denominator, piece, 0))

    def _sign(self, polynomial: Polynomial, piece: Interval, slack: float) -> Array:
        side = 1 if piece[0] >= 0 else -1
        if (shared := _shared_sign(each * side**i for (i, _), each in polynomial.items())) is not None:
            return shared
        # `a + b * x` and `a + b * exp(c * x)` are monotonic, so their ends decide.
        is_linear = set(polynomial) == {(0, 0), (1, 0)}
        if not is_linear and not (
            set(self.exponent) == {(1, 0)} and set(polynomial) - {(0, 0)} in ({(0, 1)}, {(0, -1)})
        ):
            raise Undecided
        offset, key = polynomial[0, 0], next(key for key in polynomial if any(key))
        with np.errstate(all="ignore"):
            varying = [end if is_linear else np.exp(self.exponent[1, 0] * key[1] * end) for end in piece]
            ends = [offset + polynomial[key] * each for each in varying]
        if (shared := _shared_sign(np.where(np.abs(end) <= slack * np.abs(offset), 0, end) for end in ends)) is None:
            raise Undecided
        return shared

    def _combined(self, other: Formula, numerator: _Terms, denominator: _Terms) -> Formula:
        if self.exponent and other.exponent and not _are_close(self.exponent, other.exponent, 0):
            raise Undecided
        top, bottom = _collected(numerator), _collected(denominator)
        if not top:
            return Formula({})
        if set(bottom) == {(0, 0)}:
            top, bottom = {key: each / bottom[0, 0] for key, each in top.items()}, _ONE
        return Formula(top, bottom, self.exponent or other.exponent)


X = Formula({(1, 0): np.ones(())})
_Terms = Iterable[tuple[tuple[int, int], Array]]


def _products(a: Polynomial, b: Polynomial) -> Iterator[tuple[tuple[int, int], Array]]:
    return (((i + k, j + m), first * second) for (i, j), first in a.items() for (k, m), second in b.items())


def _collected(terms: _Terms) -> Polynomial:
    sums: Polynomial = {}
    for key, coefficient in terms:
        sums[key] = sums[key] + coefficient if key in sums else coefficient
    if len(sums) > _MOST_TERMS:
        raise Undecided
    return {key: coefficient for key, coefficient in sums.items() if np.any(coefficient)}


def _are_close(a: Polynomial, b: Polynomial, tolerance: float = _SAME_COEFFICIENT) -> bool:
    return a.keys() == b.keys() and all(np.allclose(a[key], b[key], tolerance, 0) for key in a)


def _shared_sign(numbers: Iterable[Array]) -> Array | None:
    """The sign of a sum of positive multiples of the numbers, unless some are negative and others positive."""
    given = [np.zeros(()), *numbers]
    lowest, highest = reduce(np.minimum, given), reduce(np.maximum, given)
    return np.asarray(np.sign(lowest + highest)) if np.all((lowest == 0) | (highest == 0)) else None
