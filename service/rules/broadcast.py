"""Copies that an op's own broadcasting makes needless."""

from service.ir import shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, rule


def broadcast_source(value: Value) -> Value | None:
    """The smaller tensor that `value` only repeats along axes of size 1."""
    op = value.made_by(Kind.BROADCAST_TO, Kind.TILE, Kind.FILL)
    if op is None:
        return None
    if op.kind is Kind.TILE and any(a not in (1, b) for a, b in zip(op.input.shape, value.shape, strict=True)):
        return None
    return op.input


@rule(Trait.BROADCASTS)
def implicit_broadcast(op: Op, build: RuleBuilder) -> Outcome:
    """A TILE, BROADCAST_TO or FILL is dropped where the op that reads it broadcasts by itself."""
    refusal = None
    for index, value in enumerate(op.inputs):
        source = broadcast_source(value)
        if source is None or (op.kind is Kind.PRELU and index == 0):
            continue
        operands = [*op.inputs[:index], source, *op.inputs[index + 1 :]]
        if shapes.broadcast(*(operand.shape for operand in operands)) == op.output.shape:
            return build.copy(op, operands)
        refusal = Refusal("the other operand does not have the full shape")
    return refusal
