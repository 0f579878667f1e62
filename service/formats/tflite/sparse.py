"""Reading a sparse tensor's elements, which the file stores as a tree with a level for each axis and block axis."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as generated

from service.ir import dims
from service.ir.graph import Value
from service.ir.types import Array


def dense(value: Value) -> Array | None:
    """None unless the tensor is a well-formed sparse constant."""
    described = value.extras.sparsity if value.extras else None
    if described is None or value.buffer is None or value.dtype.numpy is None:
        return None
    sparsity = generated.SparsityParametersT.InitFromPackedBuf(described)
    shape = dims.example(value.shape)
    try:
        places = _places(sparsity, shape)
        result = np.zeros(shape, value.dtype.numpy)
        result[tuple(places)] = np.frombuffer(value.buffer.bytes, value.dtype.numpy)
    except (ValueError, IndexError, AttributeError, TypeError):
        return None
    return result


def _places(sparsity: generated.SparsityParametersT, shape: tuple[int, ...]) -> list[Array]:
    """For each axis, the index of each stored element."""
    levels: list[Array] = []
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == generated.DimensionType.DENSE:
            children = np.full(count, level.denseSize)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, np.int64))
        if children.sum() > math.prod(shape):
            raise ValueError("more elements than the tensor has")
        is_dense = level.format == generated.DimensionType.DENSE
        own = (
            np.tile(np.arange(level.denseSize), count) if is_dense else np.asarray(level.arrayIndices.values, np.int64)
        )
        levels, count = [*(np.repeat(earlier, children) for earlier in levels), own], len(own)
    by_axis = dict(zip(sparsity.traversalOrder, zip(levels, sparsity.dimMetadata, strict=True), strict=True))
    places = [by_axis[axis][0] for axis in range(len(shape))]
    for block, axis in enumerate(() if sparsity.blockMap is None else sparsity.blockMap, len(shape)):
        within, level = by_axis[block]
        places[axis] = places[axis] * level.denseSize + within
    return places
