"""Where the elements of an input or output lay before a change of interface."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from service.ir.graph import Value

Entry = slice | int | str
"""What is taken along one axis. A string names the input that gives the position."""


class Origin(NamedTuple):
    axes: tuple[tuple[int, ...], ...]
    """For each new axis, the old ones that it is made of."""
    places: tuple[Entry, ...]
    """For each old axis, what is left of it."""
    is_normalized: bool = False
    """Whether the model now normalizes this input itself, and takes pixels."""

    @staticmethod
    def rearranged(rank: int, axes: Iterable[Iterable[int]]) -> "Origin":
        return Origin(tuple(map(tuple, axes)), (slice(None),) * rank)

    @staticmethod
    def cut(entries: Sequence[Entry]) -> "Origin":
        return Origin(tuple((axis,) for axis, each in enumerate(entries) if isinstance(each, slice)), tuple(entries))

    @staticmethod
    def plain(old: Value, new: Value) -> "Origin":
        """Each axis stays where it is, perhaps with another size. With another rank, nothing is known."""
        return Origin.rearranged(old.rank, ([axis] if old.rank == new.rank else [] for axis in range(new.rank)))

    def axis_of(self, old: int) -> int | None:
        """The new axis that is made of this old one alone."""
        return self.axes.index((old,)) if (old,) in self.axes else None
