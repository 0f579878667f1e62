"""What an axis is made of, once reshapes and joins have merged others into it.

An axis is a list of factors, the outermost first. Each is a fixed size, one that follows an input's axis, or several
axes joined end to end. So a detector's 8,400 anchors are a join of three grids, each of two factors that follow.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.ir import dims
from service.ir.dims import Dim, Shape
from service.ir.graph import Value
from service.ir.types import Array


class InputAxis(NamedTuple):
    value: Value
    axis: int


@dataclass(frozen=True)
class Followed:
    """Its size in the file, and its size once the input has the new one."""

    old: int
    new: Dim
    source: InputAxis


@dataclass(frozen=True)
class Joined:
    parts: tuple["Axis", ...]


Factor = Dim | Followed | Joined
Axis = tuple[Factor, ...]
Layout = tuple[Axis, ...]


def fixed(shape: Shape) -> Layout:
    return tuple(() if size == 1 else (size,) for size in shape)


def followed(factors: Iterable[Factor]) -> Iterator[Followed]:
    for factor in factors:
        if isinstance(factor, Followed):
            yield factor
        elif isinstance(factor, Joined):
            yield from followed(each for part in factor.parts for each in part)


def follows(axis: Axis) -> bool:
    return any(isinstance(factor, Followed | Joined) for factor in axis)


def _size(axis: Axis, of_followed: Callable[[Followed], Dim]) -> Dim:
    def of(factor: Factor) -> Dim:
        if isinstance(factor, Joined):
            return sum(_size(part, of_followed) for part in factor.parts)
        return of_followed(factor) if isinstance(factor, Followed) else factor

    return dims.product(map(of, axis))


def old_size(axis: Axis) -> Dim:
    return _size(axis, lambda factor: factor.old)


def new_size(axis: Axis) -> Dim:
    return _size(axis, lambda factor: factor.new)


def stored_size(axis: Axis) -> int:
    return dims.example([old_size(axis)])[0]


def new_shape(layout: Layout) -> Shape:
    return tuple(map(new_size, layout))


def joined(axes: Iterable[Axis]) -> Axis:
    parts: list[Axis] = []
    for axis in (axis for axis in axes if old_size(axis) != 0):
        parts += axis[0].parts if len(axis) == 1 and isinstance(axis[0], Joined) else [axis]
    if not any(map(follows, parts)):
        return fixed((sum(map(old_size, parts)),))[0]
    return parts[0] if len(parts) == 1 else (Joined(tuple(parts)),)


def regrouped(layout: Layout, shape: Shape, split: Callable[[Followed, int], tuple[Factor, Factor]]) -> Layout | None:
    """The same elements in another shape, or None if that cuts across factors.

    `split` divides a factor that follows in two, given the old size of the outer one.
    """
    pending: list[Factor] = []
    for factor in (factor for axis in reversed(layout) for factor in reversed(axis)):
        is_fixed = bool(pending) and not follows((factor, pending[-1]))
        pending.append(old_size((factor, pending.pop())) if is_fixed else factor)
    axes = []
    for wanted in shape:
        axis: list[Factor] = []
        while wanted != 1:
            if not pending:
                return None
            size = old_size((factor := pending.pop(),))
            if (rest := dims.quotient(wanted, size)) is not None:
                wanted = rest
            elif (rest := dims.quotient(size, wanted)) is None or isinstance(factor, Joined):
                return None
            else:
                outer, inner = split(factor, stored_size((wanted,))) if isinstance(factor, Followed) else (wanted, rest)
                factor, wanted = outer, 1
                pending.append(inner)
            axis.append(factor)
        axes.append(tuple(axis))
    return None if pending else tuple(axes)


class Boundary(NamedTuple):
    """A place between two indices at the new size, as its distance from an end of a part."""

    anchor: Dim
    offset: int


def boundary(axis: Axis, old: int) -> Boundary | None:
    """Where the boundary before this old index lies. None if nothing tells, as in the middle of an axis."""
    size = stored_size(axis)
    if old in (0, size) and follows(axis):
        return Boundary(new_size(axis) if old else 0, 0)
    if not follows(axis):
        return Boundary(0, old)
    outer, inner = axis[0], axis[1:]
    if inner:
        step, new_step = stored_size(inner), new_size(inner)
        found = None if old % step else boundary((outer,), old // step)
        if found is None or isinstance(new_step, int):
            return found and Boundary(found.anchor * new_step, found.offset * stored_size((new_step,)))
        return Boundary((found.anchor + found.offset) * new_step, 0)
    if isinstance(outer, Joined):
        start: Dim = 0
        for part in outer.parts:
            if old < stored_size(part):
                return (found := boundary(part, old)) and Boundary(start + found.anchor, found.offset)
            start, old = start + new_size(part), old - stored_size(part)
    distance = min(old, size - old)
    if 2 * distance == size or distance > max(size / 4, 2):
        return None
    return Boundary(0, old) if old == distance else Boundary(new_size(axis), -distance)


def between(axis: Axis, start: int, stop: int) -> Axis | None:
    """The factors of a range of old indices, if it holds whole parts."""
    outer, inner = axis[0], axis[1:]
    step = stored_size(inner)
    if start % step or stop % step:
        return None
    if not follows((outer,)):
        return (*fixed(((stop - start) // step,))[0], *inner)
    if not isinstance(outer, Joined):
        return None
    ends = [0, *np.cumsum([stored_size(part) * step for part in outer.parts]).tolist()]
    if start not in ends or stop not in ends:
        return None
    return (*joined(outer.parts[ends.index(start) : ends.index(stop)]), *inner)


def shared_places(axis: Axis) -> Array:
    """The indices that the smaller of the axis's two sizes has within the larger, if each factor keeps its start."""

    def larger(part: Axis) -> int:
        return dims.example([_size(part, lambda each: max(each.old, *dims.example([each.new])))])[0]

    places = np.zeros(1, int)
    for factor in axis:
        if isinstance(factor, Joined):
            starts = np.cumsum([0, *map(larger, factor.parts)])
            own = np.concatenate(
                [start + shared_places(part) for start, part in zip(starts, factor.parts, strict=False)]
            )
        else:
            own = np.arange(min(dims.example([old_size((factor,)), new_size((factor,))])))
        places = np.add.outer(places * larger((factor,)), own).ravel()
    return places
