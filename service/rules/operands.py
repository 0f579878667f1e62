"""The same op, with its operands in the one form that a back end reads correctly."""

from service.ir import shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, lowering
from service.rules._window import window_of


@lowering(Kind.TRANSPOSE, Kind.CUMSUM, Kind.STRIDED_SLICE)
def count_from_the_front(op: Op, build: RuleBuilder) -> Outcome:
    """Axes and indices count from the front, and stay inside the tensor."""
    if op.kind is Kind.STRIDED_SLICE:
        window = window_of(op.output)
        return None if window is None else build.reshape(build.slice(op.input, window.ranges), op.output.shape)
    if min(shapes.numbers(op.inputs[1]), default=0) >= 0:
        return None
    return build.copy(op, [op.input, build.ints(op.axis if op.kind is Kind.CUMSUM else shapes.permutation(op))])


@lowering(Trait.BROADCASTS)
def distinct_operands(op: Op, build: RuleBuilder) -> Outcome:
    """An op that reads one tensor twice reads it once and a copy of it once."""
    first, second = op.inputs[-2:]
    return build.copy(op, [*op.inputs[:-1], build.reshape_op(second, second.shape)]) if first is second else None


@lowering(Trait.BROADCASTS)
def constant_of_full_rank(op: Op, build: RuleBuilder) -> Outcome:
    """A constant operand gets the leading axes that broadcasting would give it."""
    rank = op.output.rank
    operands = [build.reshape(v, shapes.padded(v.shape, rank)) if v.is_weight and v.size > 1 else v for v in op.inputs]
    return None if tuple(operands) == op.inputs else build.copy(op, operands)
