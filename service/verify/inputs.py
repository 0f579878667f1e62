"""Seeded inputs that suit each input tensor."""

from collections.abc import Collection
from enum import Enum

import numpy as np

from service.ir import dims
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.table import Trait
from service.ir.types import Array, DType

_SEED = 7
_LOOK_AHEAD = 4
_MAX_INPUT_BYTES = 512 << 20


class Style(Enum):
    NORMAL = 0
    POSITIVE = 1
    """Keeps logarithms and roots finite."""
    WIDE = 2
    """Reaches the clamps."""
    ONES = 3
    """The last resort, for models that reject or never finish on other inputs."""


def shape_of(value: Value, grown: bool) -> tuple[int, ...]:
    if value.ranked:
        return dims.example(value.shape, grown)
    return value.declared.shape if value.declared else ()


def can_feed(value: Value) -> bool:
    return value.dtype.numpy is not None or value.dtype is DType.STRING


def can_feed_all(values: Collection[Value]) -> bool:
    return all(map(can_feed, values)) and sum(value.nbytes for value in values) <= _MAX_INPUT_BYTES


def generated(value: Value, style: Style, grown: bool) -> Array:
    shape, dtype = shape_of(value, grown), value.dtype.numpy
    random = np.random.default_rng([_SEED, value.id, style.value])
    if dtype is None:
        return np.full(shape, b"a few plain words")
    if style is Style.ONES:
        return np.ones(shape, dtype)
    if dtype.kind in "fc":
        if style is Style.POSITIVE:
            return np.asarray(random.random(shape, np.float32) + 0.05, dtype)
        return np.asarray(random.standard_normal(shape, np.float32) * (4 if style is Style.WIDE else 1), dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    limit = None if value.quant else _index_limit(value, _LOOK_AHEAD)
    if limit is None and dtype.itemsize <= 2:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    lowest = int(limit is None and style is Style.POSITIVE)
    return np.asarray(random.integers(lowest, min(limit or 2 + lowest, np.iinfo(dtype).max), shape, dtype))


def _index_limit(value: Value, depth: int) -> int | None:
    """The size of the smallest table that `value` indexes."""
    limits: list[int | None] = []
    for op in (op for op in value.users if op.plain):
        try:
            if op.kind is Kind.GATHER and value is op.inputs[1]:
                limits.append(dims.example(op.input.shape)[op.axis])
            elif op.kind in (Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP) and value is not op.input:
                indexed = dims.example(value.shape)[-1] if op.kind is Kind.GATHER_ND else 1
                limits += dims.example(op.input.shape)[:indexed]
            elif op.kind is Kind.ONE_HOT and value is op.inputs[0]:
                limits.append(dims.example(op.output.shape)[op.options["axis"]])
            elif depth and (op.has(Trait.MOVES) or op.kind is Kind.CAST) and value in op.data_inputs:
                limits += [_index_limit(output, depth - 1) for output in op.outputs]
        except (Unknown, ShapeError):
            continue
    return min(filter(None, limits), default=None)
