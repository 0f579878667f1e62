"""Tensor dimensions: a number, or a multiple of sizes that are known only at run time.

Two dimensions that compare equal are equal on every input. Unequal ones may still coincide.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace

_LONGEST_NAME = 60
_BROADCAST = "broadcast"
_serial = itertools.count()


@dataclass(frozen=True, order=True)
class Symbol:
    name: str
    examples: tuple[int, int] = field(compare=False)
    """Its size when the inputs have their stored shapes, and when their dynamic dimensions are larger."""
    label: str = field(default="", compare=False)
    arguments: tuple[Dim, ...] = field(default=(), compare=False, repr=False)
    """The dimensions that it is derived from, by the function with that label."""
    step: tuple[int, int] | None = field(default=None, compare=False)
    """The offset and the divisor, if it is `(argument + offset) // divisor`, as after a pad or a strided window."""
    rising: Callable[[int], int] | None = field(default=None, compare=False, repr=False)
    """Its size for each size of its source, if it has only one and never falls as that grows."""
    limits: tuple[int, int] | None = field(default=None, compare=False)
    """The least and the most that it can be."""

    @property
    def sources(self) -> list[Symbol]:
        return [symbol for dim in self.arguments for symbol in _parts(dim)[1]]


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
        return _stepped(self, other, 1) if isinstance(other, int) else derived("add", operator.add, self, other)

    __rmul__ = __mul__
    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        exact = quotient(self, other)
        if exact is not None:
            return exact
        if isinstance(other, int) and other > 0:
            return _stepped(self, 0, other)
        return derived("div", _floor_div, self, other)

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


def _sole_symbol(dim: Dim) -> Symbol | None:
    factor, symbols = _parts(dim)
    return symbols[0] if factor == len(symbols) == 1 else None


def own_symbols(dim: Dim, other: Dim) -> list[Symbol]:
    """The symbols of `dim` that do not cancel against those of `other`."""
    return list((Counter(_parts(dim)[1]) - Counter(_parts(other)[1])).elements())


def unknown(stored: int = 1, larger: int | None = None, limits: tuple[int, int] | None = None) -> Dynamic:
    """A size that is tied to no other."""
    stored = max(stored, 1)
    examples = stored, stored + 2 if larger is None else larger
    return Dynamic(1, (Symbol(f"?{next(_serial)}", examples, limits=limits),))


def derived(label: str, function: Callable[..., int], *dims: Dim) -> Dim:
    """`function` of some dimensions. The same label and dimensions give the same result."""
    if all(isinstance(dim, int) for dim in dims):
        return function(*dims)
    return Dynamic(1, (_derived_symbol(label, function, dims),))


def _derived_symbol(label: str, function: Callable[..., int], dims: tuple[Dim, ...]) -> Symbol:
    name = f"{label}{dims}"
    if len(name) > _LONGEST_NAME:
        name = hashlib.sha256(name.encode()).hexdigest()[:24]
    stored, larger = (function(*example(dims, grown)) for grown in (False, True))
    return Symbol(name, (stored, larger), label, dims)


def rising(label: str, function: Callable[[int], int], dim: Dynamic, step: tuple[int, int] | None = None) -> Dim:
    """As `derived`, for a function that never falls. It is a number if the limits of `dim` leave no choice."""
    symbol = replace(_derived_symbol(label, function, (dim,)), step=step)
    source, *others = dim.symbols
    if others or dim.factor < 0:
        return Dynamic(1, (symbol,))

    def of_source(size: int) -> int:
        return function(dim.factor * size)

    limits = (of_source(source.limits[0]), of_source(source.limits[1])) if source.limits else None
    if limits and limits[0] == limits[1]:
        return limits[0]
    return Dynamic(1, (replace(symbol, rising=of_source, limits=limits),))


def _stepped(dim: Dynamic, offset: int, divisor: int) -> Dim:
    """`(dim + offset) // divisor`, in one form for all the ways to the same size."""
    common = math.gcd(dim.factor, divisor)
    dim, offset, divisor = Dynamic(dim.factor // common, dim.symbols), offset // common, divisor // common
    if (offset, divisor) == (0, 1):
        return dim
    if divisor == 1 and dim.factor > 1 and offset % dim.factor == 0:
        return dim.factor * _stepped(Dynamic(1, dim.symbols), offset // dim.factor, 1)
    symbol = _sole_symbol(dim)
    if symbol and symbol.step and isinstance(source := symbol.arguments[0], Dynamic):
        first_offset, first_divisor = symbol.step
        return _stepped(source, first_offset + offset * first_divisor, first_divisor * divisor)
    return rising(f"step{offset, divisor}", lambda size: (size + offset) // divisor, dim, (offset, divisor))


def broadcast(a: Dynamic, b: Dynamic) -> Dim:
    """What two sizes broadcast to, in one form for any order and any repeats."""
    sizes = {*_broadcast_from(a), *_broadcast_from(b)}
    return derived(_BROADCAST, max, *sorted(sizes, key=repr)) if len(sizes) > 1 else a


def _broadcast_from(dim: Dynamic) -> tuple[Dim, ...]:
    symbol = _sole_symbol(dim)
    return symbol.arguments if symbol and symbol.label == _BROADCAST else (dim,)


def may_be_zero(dim: Dim, nonzero: Container[Symbol] = ()) -> bool:
    """Sizes with limits count as positive: resizing what a file declares as fixed leaves no tensor empty."""
    factor, symbols = _parts(dim)
    return factor == 0 or any(_least(symbol, nonzero) < 1 for symbol in symbols)


def _least(symbol: Symbol, nonzero: Container[Symbol]) -> int:
    if symbol.limits or symbol in nonzero:
        return 1
    if symbol.rising:
        return max(symbol.rising(_least(symbol.sources[0], nonzero)), 0)
    if symbol.label == _BROADCAST:
        return int(not any(may_be_zero(dim, nonzero) for dim in symbol.arguments))
    return 0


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
