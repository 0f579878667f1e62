"""Slices of any spelling, as ranges of their source."""

from dataclasses import dataclass
from typing import TypeGuard

from service.ir import dims, shapes
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.table import Trait


@dataclass(frozen=True)
class Window:
    source: Value
    ranges: dict[int, range]
    """For each axis that is not taken whole."""

    def along(self, axis: int) -> range:
        if axis in self.ranges:
            return self.ranges[axis]
        size = self.source.shape[axis]
        if isinstance(size, dims.Dynamic):
            raise shapes.Unknown
        return range(size)

    def apart_from(self, axis: int) -> dict[int, range]:
        return {other: part for other, part in self.ranges.items() if other != axis}

    @property
    def shape(self) -> dims.Shape:
        return tuple(
            len(self.ranges[axis]) if axis in self.ranges else dim for axis, dim in enumerate(self.source.shape)
        )


def window_of(value: Value) -> Window | None:
    """What a SLICE, STRIDED_SLICE or split took to make `value`. It may also have dropped or added unit axes."""
    op = value.made_by(Trait.SLICES, Trait.SPLITS)
    if op is None or 0 in value.shape:
        return None
    if op.has(Trait.SPLITS):
        lengths = dims.static(1 if op.kind is Kind.UNPACK else part.shape[op.axis] for part in op.outputs)
        if lengths is None or isinstance(op.input.shape[op.axis], dims.Dynamic):
            return None
        turn = op.outputs.index(value)
        return Window(op.input, {op.axis: range(sum(lengths[:turn]), sum(lengths[: turn + 1]))})
    try:
        entries = [entry for entry in shapes.index(op) if entry is not None]
    except shapes.Unknown:
        return None
    ranges = {}
    for axis, (entry, size) in enumerate(zip(entries, op.input.shape, strict=True)):
        if isinstance(size, dims.Dynamic):
            if isinstance(entry, int) or entry.start or entry.stop is not None or entry.step != 1:
                return None
            continue
        part = range(entry % size, entry % size + 1) if isinstance(entry, int) else range(size)[entry]
        if part != range(size):
            ranges[axis] = part if len(part) > 1 else range(part[0], part[0] + 1)
    return Window(op.input, ranges)


def is_kept_whole(window: Window | None, value: Value) -> TypeGuard[Window]:
    return window is not None and window.shape == value.shape
