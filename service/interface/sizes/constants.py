"""Making a constant again for another size of the axes that it lies along.

Along each factor it is uniform, a pattern that can be continued (a range, a grid), or a table of which a shorter
sequence takes the first rows. A picture's table is none of these: its source may crop it or interpolate it.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from service.analysis import factors
from service.analysis.extents import Undetermined
from service.analysis.factors import Axis, Followed, InputAxis, Joined, Layout
from service.analysis.matching import stored
from service.interface.editor import Editor
from service.ir import dims, shapes
from service.ir.dims import Dim
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType

_ROUNDING = 1e-5
_COMPUTED_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64)


@dataclass
class Remaker:
    edit: Editor
    sequences: Collection[InputAxis]
    longest: dict[InputAxis, int]
    """It notes the input axes that a table keeps from growing, each with its size in the file."""

    def remade(self, op: Op, constant: Value, layout: Layout) -> Value:
        source = stored(constant)
        if source.data is None or (source.quant and source.quant.per_axis):
            raise Undetermined(op, "reads a constant along the axis whose storage cannot be cut", constant)
        data = source.quant.real(source.data) if source.quant else source.data
        # Halves are too coarse to continue a pattern in, and LiteRT does not slice them.
        is_unpacked = source.dtype is DType.FLOAT16 and source is not constant
        made = self.edit.constant(data, DType.FLOAT32) if is_unpacked else self.edit.sharing(source, source.shape)
        for at, axis in enumerate(layout):
            made = _Along(self, op, constant).axis(made, data, at, axis)
        if constant.producer is None or is_unpacked:
            return made
        return self.edit.repeat(constant.producer, [made], [made.shape])[0]


@dataclass
class _Along:
    """`data` always holds the real numbers at the old sizes, with the same axes as the tensor being made."""

    remaker: Remaker
    op: Op
    constant: Value

    def axis(self, value: Value, data: Array, at: int, axis: Axis) -> Value:
        edit = self.remaker.edit
        if not factors.follows(axis):
            return value
        if (data == data.take([0], at)).all():
            return edit.broadcast(self._rows(value, at, 0, 1), shapes.spliced(value.shape, at, factors.new_size(axis)))
        if len(axis) > 1:
            sizes = [factors.stored_size((factor,)) for factor in axis]
            made = edit.reshape(value, shapes.spliced(value.shape, at, *sizes))
            data = data.reshape(*data.shape[:at], *sizes, *data.shape[at + 1 :])
            for offset, factor in enumerate(axis):
                made = self.axis(made, data, at + offset, (factor,))
            return edit.reshape(made, shapes.spliced(value.shape, at, factors.new_size(axis)))
        if isinstance(factor := axis[0], Joined):
            return self._joined(value, data, at, factor)
        assert isinstance(factor, Followed)
        return self._pattern(value, data, at, factor) or self._table(value, data, at, factor)

    def _rows(self, value: Value, at: int, start: int, count: Dim) -> Value:
        """LiteRT fails on a SLICE that goes past the end, where a STRIDED_SLICE would give fewer rows."""
        edit, shape = self.remaker.edit, shapes.spliced(value.shape, at, count)
        if not isinstance(count, int):
            return edit.shaped(Kind.GATHER, [value, self._range(count)], value, shape, axis=at)
        begin = edit.ints([start * (axis == at) for axis in range(value.rank)])
        return (
            value if shape == value.shape else edit.shaped(Kind.SLICE, [value, begin, edit.sizes(shape)], value, shape)
        )

    def _range(self, count: Dim) -> Value:
        edit = self.remaker.edit
        return edit.op(
            Kind.RANGE, edit.ints(0), edit.op(Kind.SQUEEZE, edit.size(count), squeeze_dims=(0,)), edit.ints(1)
        )

    def _joined(self, value: Value, data: Array, at: int, factor: Joined) -> Value:
        parts, start = [], 0
        for part in factor.parts:
            count = factors.stored_size(part)
            parts.append(
                self.axis(self._rows(value, at, start, count), data.take(range(start, start + count), at), at, part)
            )
            start += count
        return self.remaker.edit.concatenate(parts, at)

    def _pattern(self, value: Value, data: Array, at: int, factor: Followed) -> Value | None:
        if value.dtype not in _COMPUTED_TYPES or value.quant or not np.isfinite(data).all():
            return None
        edit, (first, step) = self.remaker.edit, _first_and_step(data, at)
        if not _is_even(data, at, 0):
            return None
        if _is_range(first, step):
            places = self._range(factor.new)
            places = edit.op(Kind.CAST, places, like=Value(value.dtype)) if value.dtype is not DType.INT32 else places
            start, stride = (
                self._rows(value, at, 0, 1),
                edit.op(Kind.SUB, *(self._rows(value, at, row, 1) for row in (1, 0))),
            )
            places = edit.reshape(places, shapes.spliced((1,) * value.rank, at, factor.new))
            return edit.op(Kind.ADD, start, edit.op(Kind.MUL, places, stride))
        if value.data is None or not isinstance(factor.new, int):
            return None
        grid = _grid(*_first_and_step(value.data, at), at, factor.old, factor.new)
        return None if grid is None else edit.constant(grid, value.dtype)

    def _table(self, value: Value, data: Array, at: int, factor: Followed) -> Value:
        """A range in a quantized type has no room to grow, but it can be cut."""
        is_range = value.quant and _is_even(data, at, value.quant.scales[0]) and _first_and_step(data, at)[1].min() >= 0
        if factor.source not in self.remaker.sequences and not is_range:
            cause = "reads a table that the model's source may crop or may interpolate"
            raise Undetermined(self.op, cause, self.constant)
        if isinstance(factor.new, int) and factor.new > factor.old:
            raise Undetermined(self.op, f"reads a table of only {factor.old} places", self.constant, at_any_size=False)
        self.remaker.longest[factor.source] = dims.example(factor.source.value.shape)[factor.source.axis]
        return self._rows(value, at, 0, factor.new)


def _first_and_step(data: Array, at: int) -> tuple[Array, Array]:
    first = data.take([0], at).astype(np.float64)
    return first, (data.take([-1], at) - first) / (data.shape[at] - 1)


def _places(count: int, at: int, rank: int) -> Array:
    return np.arange(count).reshape([-1 if axis == at else 1 for axis in range(rank)])


def _is_even(data: Array, at: int, slack: float) -> bool:
    first, step = _first_and_step(data, at)
    return np.allclose(first + step * _places(data.shape[at], at, data.ndim), data, _ROUNDING, slack + _ROUNDING)


def _is_range(first: Array, step: Array) -> bool:
    """Indices or pixels, counted from the start. One that falls or is centred depends on where the axis ends."""
    return bool(np.all((step == np.round(step)) & (step >= 0) & ((step == 0) | (first >= -step))))


def _grid(first: Array, step: Array, at: int, old: int, new: int) -> Array | None:
    """A grid over 0 to 1, or -1 to 1: of its cells' starts or centres, or from end to end."""
    moves = step != 0
    low = np.where(moves, np.where(first < 0, -1, 0), first)
    within, span = (first - low)[moves] / step[moves], (1 - low)[moves]
    for fewer, starts in ((0, (0, 0.5)), (1, (0,))):
        fits = np.allclose(step[moves] * (old - fewer), span, _ROUNDING) and np.isin(within.round(3), starts).all()
        if fits and old > 2 and new > fewer:
            return np.asarray(low + (first - low + step * _places(new, at, first.ndim)) * (old - fewer) / (new - fewer))
    return None
