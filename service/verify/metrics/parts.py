"""The parts that a tensor is concatenated from, such as a detector's boxes and its scores."""

from typing import NamedTuple

import numpy as np

from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array

CONSTANT = 0
"""The label of every part that is a constant."""
_LOOK_BACK = 8
_MOST_PARTS = 32
_JOINS = (Kind.CONCATENATION, Kind.PACK)


class Parts(NamedTuple):
    labels: Array
    """It numbers each element's part, at the tensor's stored sizes."""
    sources: list[Value]
    """The tensors that the computed parts come from. The first has the label 1."""


def of(value: Value) -> Parts | None:
    """None for a tensor of one part."""
    sources: list[Value] = []
    found = _labels(value, sources, _LOOK_BACK)
    return Parts(found, sources) if found is not None and len(sources) < _MOST_PARTS else None


def _labels(value: Value, sources: list[Value], depth: int) -> Array | None:
    op = value.made_by(Trait.PURE)
    if op is None or not depth or value.is_weight:
        return None
    if op.kind in _JOINS and len(op.inputs) <= _MOST_PARTS:
        parts = [_whole(operand, _labels(operand, sources, depth - 1), sources) for operand in op.inputs]
        return _joined([np.expand_dims(part, op.axis) for part in parts] if op.kind is Kind.PACK else parts, op)
    computed = [operand for operand in op.data_inputs if not operand.is_weight]
    keeps_places = op.has(Trait.ELEMENTWISE) and len(computed) == 1 and computed[0].shape == value.shape
    if not (keeps_places or op.has(Trait.RESHAPES) or op.kind is Kind.TRANSPOSE) or not computed:
        return None
    found = _labels(computed[0], sources, depth - 1)
    if found is None or found.size != value.size:
        return None
    if op.kind is Kind.TRANSPOSE:
        return found.transpose(shapes.permutation(op)) if op.inputs[1].data is not None else None
    return found.reshape(dims.example(value.shape))


def _whole(value: Value, found: Array | None, sources: list[Value]) -> Array:
    if found is not None:
        return found
    sources += [] if value.is_weight else [value]
    return np.broadcast_to(np.int16(CONSTANT if value.is_weight else len(sources)), dims.example(value.shape))


def _joined(parts: list[Array], op: Op) -> Array | None:
    """The stored sizes of dynamic dimensions need not fit together."""
    others = {part.shape[: op.axis] + part.shape[op.axis + 1 :] for part in parts}
    return np.concatenate(parts, op.axis) if len(others) == 1 else None
