"""Some of the indices along one axis, and taking them from a tensor, be it computed or stored."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.analysis.matching import stored
from service.ir import dims, shapes
from service.ir.builder import Builder, CannotBuild
from service.ir.dims import Dim, Shape
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Array, Buffer, DType, Quant

_SLICED_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64, DType.INT16, DType.INT8, DType.UINT8, DType.BOOL)
# Files store 1 for a dynamic size, which would hide all that selecting from it saves.
_USUAL_DYNAMIC_SIZE = 32


class Place(NamedTuple):
    """Where the selected axis lies in a tensor. A reshape may have merged it with axes before and after it."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1

    def at(self, axis: int) -> "Place":
        return self._replace(axis=axis)


@dataclass(frozen=True)
class Selection:
    """Some indices along an axis of `size`: a range, a slice of a dynamic axis, or the vector that a GATHER reads."""

    size: Dim
    indices: range | slice | Value

    @property
    def fixed(self) -> Array | None:
        """The indices, if they are the same on every input."""
        if isinstance(self.indices, range):
            return np.asarray(self.indices)
        return self.indices.data if isinstance(self.indices, Value) else None

    @property
    def is_contiguous(self) -> bool:
        return not isinstance(self.indices, Value) and self.indices.step == 1

    @property
    def _usual_size(self) -> int:
        return self.size if isinstance(self.size, int) else max(*dims.example([self.size]), _USUAL_DYNAMIC_SIZE)

    @property
    def count(self) -> int:
        """How many indices it selects, from a dynamic axis of a usual size."""
        if isinstance(self.indices, Value):
            return self.indices.size
        return len(range(self._usual_size)[self.indices] if isinstance(self.indices, slice) else self.indices)

    def selected_part(self, amount: int) -> int:
        """The part that remains of an amount of work or bytes, which was counted at the axis's stored size."""
        return amount * self.count // max(*dims.example([self.size]), 1)

    def other_part(self, amount: int) -> int:
        """The part of such an amount that the indices left out account for."""
        return amount * (self._usual_size - self.count) // max(*dims.example([self.size]), 1)

    def place_in(self, shape: Shape, outer: Dim) -> Place | None:
        """Its place in a shape where the axes before the selected one hold `outer` elements, if it has one."""
        for axis, size in enumerate(shape):
            before = dims.quotient(outer, dims.product(shape[:axis]))
            after = None if before is None else dims.quotient(size, before * self.size)
            if before is not None and after is not None:
                return Place(axis, before, after)
        return None

    def is_taken_ahead(self, value: Value) -> bool:
        """Whether its part of this tensor is a constant too."""
        source = stored(value)
        is_readable = source.data is not None or (source.buffer is not None and source.dtype is DType.INT4)
        return is_readable and not isinstance(self.indices, slice) and self.fixed is not None

    def take(self, build: Builder, value: Value, place: Place) -> Value:
        """The selected part of a tensor. A constant's is a constant of the same storage type."""
        if self.is_taken_ahead(value):
            part = self._of_constant(build, stored(value), place)
            return part if value.producer is None else build.copy(value.producer, [part])
        if value.dtype not in _SLICED_TYPES or (value.quant is not None and value.quant.per_axis):
            raise CannotBuild("the tensor is of a type that cannot be sliced")
        axis, outer, inner = place
        if outer == inner == 1:
            return self._along(build, value, axis)
        if outer == 1 and isinstance(self.indices, range) and self.is_contiguous and isinstance(inner, int):
            return build.slice(value, {axis: range(self.indices.start * inner, self.indices.stop * inner)})
        blocks = dims.product(value.shape[:axis]) * outer, self.size, inner * dims.product(value.shape[axis + 1 :])
        part = self._along(build, build.reshape(value, blocks), 1)
        return build.reshape(part, shapes.spliced(value.shape, axis, outer * part.shape[1] * inner))

    def _along(self, build: Builder, value: Value, axis: int) -> Value:
        if isinstance(self.indices, Value):
            return build.op(Kind.GATHER, value, self.indices, axis=axis)
        if isinstance(self.indices, slice):
            return build.strided_slice(value, {axis: self.indices})
        return build.slice(value, {axis: self.indices})

    def _of_constant(self, build: Builder, constant: Value, place: Place) -> Value:
        kept = np.arange(dims.example(constant.shape)[place.axis])
        kept = kept.reshape(dims.example([place.outer, self.size, place.inner]))[:, self.fixed].ravel()
        quant = constant.quant
        if quant is not None and quant.per_axis and quant.axis == place.axis:
            quant = Quant.of(np.take(quant.scales, kept), np.take(quant.zero_points, kept), quant.axis)
        if constant.data is not None:
            return build.constant(constant.data.take(kept, place.axis), quant=quant)
        part = _nibbles(constant).take(kept, place.axis)
        low, high = np.append(part, np.zeros(part.size % 2, np.uint8)).reshape(-1, 2).T
        return Value(constant.dtype, part.shape, quant, Buffer.of(low | high << 4))


def _nibbles(constant: Value) -> Array:
    assert constant.buffer is not None
    packed = np.frombuffer(constant.buffer.bytes, np.uint8)
    return np.stack([packed & 15, packed >> 4], 1).ravel()[: constant.size].reshape(dims.example(constant.shape))
