"""Finding the heads that a model repeats before a product, as grouped-query attention does."""

import math

import numpy as np

from service.analysis import axes
from service.analysis.matching import uniform
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array

_LOOK_BACK = 12


def repeats(matrices: Value) -> int:
    """The length of the runs of equal matrices, found by moving each element's index as the ops move the element."""
    chain: list[Op] = []
    source = matrices
    while len(chain) < _LOOK_BACK and (operand := _only_operand(source.producer)):
        assert source.producer is not None
        chain.append(source.producer)
        source = operand
    indices = np.arange(source.size).reshape(dims.example(source.shape))
    for op in reversed(chain):
        indices = _moved(op, indices)
    count = math.prod(dims.example(matrices.shape[:-2]))
    runs = (indices.reshape(count // length, length, -1) for length in range(count, 0, -1) if count % length == 0)
    return next(int(run.shape[1]) for run in runs if (run == run[:, :1]).all())


def _only_operand(op: Op | None) -> Value | None:
    """The operand of an op that does the same to each of its elements, or only moves them."""
    if op is None or not op.plain or len(op.outputs) > 1:
        return None
    computed = {value for value in op.inputs if not value.is_weight}
    if axes.is_elementwise(op):
        is_alike = all(uniform(value) is not None for value in op.inputs if value.is_weight)
    else:
        copies = op.has(Trait.MOVES) and op.spec.evaluate and not op.has(Trait.PADS) and op.kind is not Kind.FILL
        is_alike = bool(copies) and computed == set(op.data_inputs)
    return computed.pop() if is_alike and len(computed) == 1 else None


def _moved(op: Op, indices: Array) -> Array:
    shape = dims.example(op.output.shape)
    if axes.is_elementwise(op):
        return np.broadcast_to(indices, shape)
    assert op.spec.evaluate is not None
    operands = (indices if value in op.data_inputs else value.data for value in op.inputs)
    return np.reshape(op.spec.evaluate(op, *operands), shape)
