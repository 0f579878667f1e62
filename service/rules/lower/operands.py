"""The same op, with its operands in the one form that a back end reads correctly."""

import numpy as np

from service.analysis.matching import is_float
from service.analysis.windows import window_of
from service.ir import dims, shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, lowering

LANES = 4


@lowering(Kind.TRANSPOSE, Kind.CUMSUM, Kind.STRIDED_SLICE)
def count_from_the_front(op: Op, build: RuleBuilder) -> Outcome:
    """Axes and indices count from the front, and stay inside the tensor."""
    if op.kind is Kind.STRIDED_SLICE:
        window = window_of(op.output)
        return None if window is None else build.reshape(build.slice(op.input, window.ranges), op.output.shape)
    if min(shapes.numbers(op.inputs[1]), default=0) >= 0:
        return None
    return build.copy(op, [op.input, build.ints(op.axis if op.kind is Kind.CUMSUM else shapes.permutation(op))])


@lowering(Trait.BROADCASTS, Kind.BATCH_MATMUL)
def distinct_operands(op: Op, build: RuleBuilder) -> Outcome:
    """An op that reads one tensor twice reads it once and a copy of it once."""
    first, second = op.inputs[-2:]
    return build.copy(op, [*op.inputs[:-1], build.reshape_op(second, second.shape)]) if first is second else None


@lowering(Trait.BROADCASTS)
def constant_of_full_rank(op: Op, build: RuleBuilder) -> Outcome:
    """A constant operand gets the leading axes that broadcasting would give it or, if it is one number, none."""
    rank = op.output.rank
    operands = [
        build.reshape(value, shapes.padded(value.shape, rank) if value.size > 1 else ()) if value.is_weight else value
        for value in op.inputs
    ]
    if tuple(operands) == op.inputs or max(value.rank for value in operands) < rank:
        return None
    return build.copy(op, operands)


@lowering(Kind.ARG_MAX, Kind.TOPK_V2)
def fill_up_channels(op: Op, build: RuleBuilder) -> Outcome:
    """ARG_MAX and TOPK_V2 get a multiple of four channels, the added ones such that they are never picked."""
    x, shape = op.input, dims.static(op.input.shape)
    if not shape or not shape[-1] % LANES or (op.kind is Kind.ARG_MAX and op.axis != x.rank - 1):
        return None
    missing = -shape[-1] % LANES
    if op.kind is Kind.ARG_MAX:
        # Of equal elements the first wins, so repeats of it do not.
        filled = build.op(Kind.GATHER, x, build.ints([*range(shape[-1]), *[0] * missing]), axis=x.rank - 1)
    elif is_float(x):
        filled = build.concatenate([x, build.constant(np.full((*shape[:-1], missing), -np.inf), x.dtype)], x.rank - 1)
    else:
        return None
    return build.copy_op(op, [filled, op.inputs[1]]).outputs
