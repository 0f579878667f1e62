"""Element types, quantization and constant storage."""

from __future__ import annotations

import mmap
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

_WORTH_PAGING_OUT = 1 << 20


class DType(IntEnum):
    FLOAT32 = 0
    FLOAT16 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    STRING = 5
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT64 = 10
    COMPLEX128 = 11
    UINT64 = 12
    RESOURCE = 13
    VARIANT = 14
    UINT32 = 15
    UINT16 = 16
    INT4 = 17
    BFLOAT16 = 18
    INT2 = 19
    UINT4 = 20
    FLOAT8_E4M3FN = 21
    FLOAT8_E5M2 = 22
    UNKNOWN = -1

    @cached_property
    def label(self) -> str:
        return self.name.lower()

    @cached_property
    def numpy(self) -> np.dtype[Any] | None:
        """None for packed, textual and handle types, whose contents graphopt never reads."""
        return None if self in _BITS_WITHOUT_NUMPY else np.dtype(self.label)

    @cached_property
    def bits(self) -> int:
        return _BITS_WITHOUT_NUMPY[self] if self.numpy is None else self.numpy.itemsize * 8

    @cached_property
    def is_float(self) -> bool:
        return "FLOAT" in self.name

    @staticmethod
    def of(array: Array) -> DType:
        return DType[array.dtype.name.upper()]


_BITS_WITHOUT_NUMPY = {
    DType.STRING: 0,
    DType.RESOURCE: 0,
    DType.VARIANT: 0,
    DType.UNKNOWN: 0,
    DType.INT2: 2,
    DType.INT4: 4,
    DType.UINT4: 4,
    DType.FLOAT8_E4M3FN: 8,
    DType.FLOAT8_E5M2: 8,
    DType.BFLOAT16: 16,
}


class Padding(IntEnum):
    SAME = 0
    VALID = 1


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5


CLAMPS: dict[int, tuple[float, float]] = {
    Activation.NONE: (-np.inf, np.inf),
    Activation.RELU: (0.0, np.inf),
    Activation.RELU_N1_TO_1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}


@dataclass(frozen=True)
class Quant:
    """`real = scale * (stored - zero_point)`, with one scale, or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @staticmethod
    def of(scales: npt.ArrayLike, zero_points: npt.ArrayLike = 0, axis: int = 0) -> Quant:
        rounded = np.asarray(scales, np.float32).ravel()
        points = np.broadcast_to(zero_points, rounded.shape)
        return Quant(tuple(rounded.tolist()), tuple(points.tolist()), axis if rounded.size > 1 else 0)

    @property
    def per_axis(self) -> bool:
        return len(self.scales) > 1

    def real(self, stored: Array) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(stored.ndim)]
        scales, zero_points = np.reshape(self.scales, shape), np.reshape(self.zero_points, shape)
        return np.asarray((stored.astype(np.float64) - zero_points) * scales)


class Buffer:
    """A constant's bytes: a view on the model's file until a rule makes new ones. Tensors may share one."""

    __slots__ = ("bytes", "shared")

    def __init__(self, content: memoryview | bytes) -> None:
        self.bytes = memoryview(content)
        self.shared = False

    @staticmethod
    def of(array: Array) -> Buffer:
        return Buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def page_out(self) -> None:
        """Give back the memory that reading the file took. What is needed again is read again."""
        if len(self) >= _WORTH_PAGING_OUT and isinstance(self.bytes.obj, mmap.mmap):
            self.bytes.obj.madvise(mmap.MADV_DONTNEED)

    def __len__(self) -> int:
        return self.bytes.nbytes


class Options(dict[str, Any]):
    """An op's options, by the schema's field names. A missing one is zero, as it is to LiteRT's kernels."""

    def __missing__(self, name: str) -> int:
        return 0
