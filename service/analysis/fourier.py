"""The discrete Fourier transform as products with constant matrices."""

from typing import NamedTuple

import numpy as np

from service.ir import dims
from service.ir.builder import Builder
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType

# One matrix for this length takes 1 MB. Longer rows are transformed in two stages, whose matrices are far smaller.
_LONGEST_AT_ONCE = 512


class Parts(NamedTuple):
    real: Value
    imaginary: Value


def _roots(rows: int, columns: int, length: int) -> Array:
    return np.asarray(np.exp(-2j * np.pi * (np.outer(np.arange(rows), np.arange(columns)) % length) / length))


def _floats(build: Builder, numbers: Array) -> Value:
    return build.constant(numbers, DType.FLOAT32)


def _of_real(build: Builder, rows: Value, matrix: Array) -> Parts:
    return Parts(*(build.dense(rows, _floats(build, part)) for part in (matrix.real, matrix.imag)))


def _of_complex(build: Builder, rows: Parts, matrix: Array) -> Parts:
    joined = build.concatenate(rows, 3)
    halves = (np.hstack([matrix.real, -matrix.imag]), np.hstack([matrix.imag, matrix.real]))
    return Parts(*(build.dense(joined, _floats(build, half)) for half in halves))


def _swapped(build: Builder, parts: Parts) -> Parts:
    return Parts(*(build.transpose(part, (0, 1, 3, 2)) for part in parts))


def _turned(build: Builder, parts: Parts, factors: Array) -> Parts:
    cosines, sines = (_floats(build, part[None, None]) for part in (factors.real, factors.imag))
    (a, b), (c, d) = ([build.op(Kind.MUL, part, by) for by in (cosines, sines)] for part in parts)
    return Parts(build.op(Kind.SUB, a, d), build.op(Kind.ADD, b, c))


def _in_two_stages(build: Builder, rows: Value, length: int) -> Parts:
    """Cooley and Tukey's split of a row into a matrix: transform its columns, turn, and transform its rows."""
    count, short = dims.product(rows.shape[:3]), 1 << (length.bit_length() - 1) // 2
    long = length // short
    columns = build.transpose(build.reshape(rows, (1, count, short, long)), (0, 1, 3, 2))
    first = _turned(build, _of_real(build, columns, _roots(short, short, short)), _roots(long, short, length))
    kept = long // 2 + 1
    second = _swapped(build, _of_complex(build, _swapped(build, first), _roots(kept, long, long)))
    flat = (build.reshape(part, (*rows.shape[:3], kept * short)) for part in second)
    return Parts(*(build.slice(part, {3: range(length // 2 + 1)}) for part in flat))


def real_transform(build: Builder, signal: Value, height: int, width: int) -> Parts:
    """The transform of the last two axes, cut or filled with zeros to these lengths, at rank 4."""
    rows, columns = dims.example(signal.shape[-2:])
    x = build.reshape(signal, (1, dims.product(signal.shape[:-2]), rows, columns))
    rows, columns = min(rows, height), min(columns, width)
    x = build.slice(x, {2: range(rows), 3: range(columns)})
    if width > _LONGEST_AT_ONCE:
        parts = _in_two_stages(build, build.pad(x, [(0, 0)] * 3 + [(0, width - columns)]), width)
    else:
        parts = _of_real(build, x, _roots(width // 2 + 1, columns, width))
    if height == 1:
        return parts
    return _swapped(build, _of_complex(build, _swapped(build, parts), _roots(height, rows, height)))
