"""Data movement as algebra: reshapes and transposes as one permutation of factored axes."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from service.ir import dims
from service.ir.builder import Builder
from service.ir.dims import Dim, Shape
from service.ir.graph import Value


@dataclass(frozen=True)
class Permutation:
    """View the source as `factors`, then put those in `order`. No factor is 1."""

    factors: Shape
    order: tuple[int, ...]

    @staticmethod
    def identity(shape: Shape) -> "Permutation":
        size = dims.product(shape)
        return Permutation((), ()) if size == 1 else Permutation((size,), (0,))

    def merged(self) -> "Permutation":
        """With factors that travel together made one."""
        runs: list[list[int]] = []
        for factor in self.order:
            if runs and runs[-1][-1] + 1 == factor:
                runs[-1].append(factor)
            else:
                runs.append([factor])
        in_source = sorted(runs)
        factors = tuple(dims.product(self.factors[index] for index in run) for run in in_source)
        return Permutation(factors, tuple(map(in_source.index, runs)))

    def transposed(self, shape: Shape, order: tuple[int, ...]) -> "Permutation | None":
        """After viewing the result as `shape` and transposing that. None if `shape` cuts across the factors."""
        return _transposed(self, shape, order)

    def _followed_by(self, shape: Shape, order: tuple[int, ...]) -> "Permutation | None":
        step = Permutation(*_without_units(shape, order)).merged()
        pieces: list[list[Dim]] = [[] for _ in self.factors]
        axes: list[list[tuple[int, int]]] = []
        pending = [(index, self.factors[index]) for index in reversed(self.order)]
        for wanted in step.factors:
            axes.append([])
            while wanted != 1:
                if not pending:
                    return None
                index, size = pending.pop()
                if (rest := dims.quotient(wanted, size)) is not None:
                    wanted = rest
                elif (rest := dims.quotient(size, wanted)) is not None:
                    pending.append((index, rest))
                    size, wanted = wanted, 1
                else:
                    return None
                axes[-1].append((index, len(pieces[index])))
                pieces[index].append(size)
        if pending:
            return None
        starts = [0, *accumulate(map(len, pieces))]
        new_order = tuple(starts[index] + part for axis in step.order for index, part in axes[axis])
        return Permutation(tuple(size for parts in pieces for size in parts), new_order).merged()

    def inverse(self) -> "Permutation":
        return Permutation(tuple(self.factors[index] for index in self.order), inverted(self.order))

    def on_axes_of(self, shape: Shape) -> tuple[int, ...] | None:
        """The same movement as a transpose of `shape` itself, if its axes do not straddle factors."""
        groups: list[list[int]] = [[] for _ in self.factors]
        index, left = 0, self.factors[0]
        for axis, dim in enumerate(shape):
            if left == 1 and dim != 1:
                index += 1
                if index == len(self.factors):
                    return None
                left = self.factors[index]
            rest = dims.quotient(left, dim)
            if rest is None:
                return None
            groups[index].append(axis)
            left = rest
        return tuple(axis for index in self.order for axis in groups[index])


# Models repeat a few shapes many times.
_transposed = lru_cache(4096)(Permutation._followed_by)


def inverted(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _without_units(shape: Shape, order: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    kept = [axis for axis, dim in enumerate(shape) if dim != 1]
    return tuple(shape[axis] for axis in kept), tuple(kept.index(axis) for axis in order if axis in kept)


def _with_units_placed(source: Shape, order: tuple[int, ...], target: Shape) -> tuple[int, ...]:
    """Axes of size 1 can go anywhere, so send them where `target` has them, if that gives `target`."""
    units = [axis for axis, dim in enumerate(source) if dim == 1]
    others = [axis for axis in order if source[axis] != 1]
    if len(source) != len(target) or [source[axis] for axis in others] != [dim for dim in target if dim != 1]:
        return order
    return tuple((units if dim == 1 else others).pop(0) for dim in target)


class Plan(NamedTuple):
    """View a tensor of shape `source` as `viewed`, transpose it by `order`, and view that as `target`."""

    source: Shape
    viewed: Shape
    order: tuple[int, ...]
    target: Shape

    @staticmethod
    @lru_cache(4096)
    def of(source: Shape, movement: Permutation, target: Shape) -> "Plan":
        """A reshape is left out where the transpose can do without."""
        if len(movement.factors) < 2:
            return Plan(source, target, (), target)
        limit = max(len(movement.factors), 4)
        if len(source) <= limit and (order := movement.on_axes_of(source)):
            return Plan(source, source, _with_units_placed(source, order, target), target)
        if len(target) <= limit and (back := movement.inverse().on_axes_of(target)):
            return Plan(source, tuple(target[axis] for axis in back), inverted(back), target)
        return Plan(source, movement.factors, movement.order, target)

    @property
    def reshapes(self) -> list[Shape]:
        moved = tuple(self.viewed[axis] for axis in self.order) if self.order else self.viewed
        return [new for old, new in ((self.source, self.viewed), (moved, self.target)) if old != new]

    def carry_out(self, build: Builder, value: Value) -> Value:
        return build.reshape(build.transpose(build.reshape(value, self.viewed), self.order), self.target)
