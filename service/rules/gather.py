"""Gathers whose indices are constants."""

import math

import numpy as np

from service.ir import dims
from service.ir.builder import new_ops
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array
from service.rewrite import Outcome, RuleBuilder, lowering, rule


def _along_one_axis(op: Op, build: RuleBuilder) -> tuple[Value, int, Array] | None:
    """The operand, with the axes that the op indexes made one; that axis; and the indices along it."""
    indices = op.inputs[1].data
    if indices is None or not indices.size or op.options["batch_dims"] or op.input.is_weight:
        return None
    if op.kind is Kind.GATHER:
        return (op.input, op.axis, indices.ravel()) if isinstance(op.input.shape[op.axis], int) else None
    depth = indices.shape[-1]
    indexed = dims.static(op.input.shape[:depth])
    if not indexed:
        return None
    flat = np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), indexed)
    return build.reshape(op.input, (math.prod(indexed), *op.input.shape[depth:])), 0, np.asarray(flat)


def _as_slice(op: Op, build: RuleBuilder) -> Value | None:
    found = _along_one_axis(op, build)
    if found is None:
        return None
    source, axis, indices = found
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step < 1 or np.any(np.diff(indices) != step):
        return None
    return build.reshape(build.slice(source, {axis: range(indices[0], indices[-1] + 1, step)}), op.output.shape)


@rule(Kind.GATHER, Kind.GATHER_ND)
def gather_as_slice(op: Op, build: RuleBuilder) -> Outcome:
    """A gather of evenly spaced, constant indices is a slice."""
    result = _as_slice(op, build)
    return result if result is not None and len(new_ops([result])) <= 1 else None


@lowering(Kind.GATHER, Kind.GATHER_ND)
def gather_as_movement(op: Op, build: RuleBuilder) -> Outcome:
    """A gather of constant indices becomes a slice or, if it shuffles channels, a transpose, between reshapes."""
    found, result = _along_one_axis(op, build), _as_slice(op, build)
    if found is None or result is not None:
        return result
    source, axis, indices = found
    count = len(indices)
    inner = int(indices[1])
    if count != source.shape[axis] or inner < 2 or count % inner:
        return None
    if not np.array_equal(indices, np.arange(count).reshape(-1, inner).T.ravel()):
        return None
    blocks = (dims.product(source.shape[:axis]), count // inner, inner, dims.product(source.shape[axis + 1 :]))
    return build.reshape(build.transpose(build.reshape(source, blocks), (0, 2, 1, 3)), op.output.shape)
