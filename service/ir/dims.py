"""Tensor dimensions: a number, or a multiple of sizes that are known only at run time.

Two dimensions that compare equal are equal on every input. Unequal ones may still coincide.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

_LONGEST_NAME = 60
_serial = itertools.count()


@dataclass(frozen=True, order=True)
class Symbol:
    name: str
    examples: tuple[int, int] = field(compare=False)
    """Its size when the inputs have their stored shapes, and when their dynamic dimensions are larger."""


@dataclass(frozen=True)
class Dynamic:
    factor: int
    symbols: tuple[Symbol, ...]

    def __repr__(self) -> str:
        return "*".join([str(self.factor), *(symbol.name for symbol in self.symbols)])

    def __mul__(self, other: Dim) -> Dim:
        factor, symbols = _parts(other)
        return _monomial(self.factor * factor, self.symbols + symbols)

    def __add__(self, other: Dim) -> Dim:
        factor, symbols = _parts(other)
        if factor == 0 or symbols == self.symbols:
            return _monomial(self.factor + factor, self.symbols)
        return derived("add", operator.add, self, other)

    __rmul__ = __mul__
    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        exact = quotient(self, other)
        return derived("div", _floor_div, self, other) if exact is None else exact

    def __rfloordiv__(self, other: int) -> Dim:
        return derived("div", _floor_div, other, self)


Dim = int | Dynamic
Shape = tuple[Dim, ...]


def _floor_div(a: int, b: int) -> int:
    return a // b if b else 0


def _parts(dim: Dim) -> tuple[int, tuple[Symbol, ...]]:
    return (dim.factor, dim.symbols) if isinstance(dim, Dynamic) else (dim, ())


def _monomial(factor: int, symbols: Iterable[Symbol]) -> Dim:
    ordered = tuple(sorted(symbols))
    return Dynamic(factor, ordered) if factor and ordered else factor


def unknown(stored: int = 1, larger: int | None = None) -> Dynamic:
    """A size that is tied to no other."""
    stored = max(stored, 1)
    return Dynamic(1, (Symbol(f"?{next(_serial)}", (stored, stored + 2 if larger is None else larger)),))


def derived(label: str, function: Callable[..., int], *dims: Dim) -> Dim:
    """`function` of some dimensions. The same label and dimensions give the same result."""
    if all(isinstance(dim, int) for dim in dims):
        return function(*dims)
    name = f"{label}{dims}"
    if len(name) > _LONGEST_NAME:
        name = hashlib.sha256(name.encode()).hexdigest()[:24]
    stored, larger = (function(*example(dims, grown)) for grown in (False, True))
    return Dynamic(1, (Symbol(name, (stored, larger)),))


def quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where that is whole on every input."""
    (top, above), (bottom, below) = _parts(a), _parts(b)
    if bottom == 0 or top % bottom:
        return None
    if not below:
        return _monomial(top // bottom, above)
    left = Counter(above)
    left.subtract(below)
    return None if min(left.values()) < 0 else _monomial(top // bottom, left.elements())


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def static(dims: Iterable[Dim]) -> tuple[int, ...] | None:
    dims = tuple(dims)
    numbers = tuple(dim for dim in dims if isinstance(dim, int))
    return numbers if len(numbers) == len(dims) else None


def example(dims: Iterable[Dim], grown: bool = False) -> tuple[int, ...]:
    """Concrete sizes that the dimensions can have together."""
    return tuple(
        dim if isinstance(dim, int) else dim.factor * math.prod(symbol.examples[grown] for symbol in dim.symbols)
        for dim in dims
    )


def may_be_equal(a: Shape, b: Shape) -> bool:
    return a == b or (
        len(a) == len(b)
        and all(x == y or isinstance(x, Dynamic) or isinstance(y, Dynamic) for x, y in zip(a, b, strict=True))
    )


def shape_text(shape: Shape) -> str:
    return "[" + ",".join(str(dim) if isinstance(dim, int) else "?" for dim in shape) + "]"
