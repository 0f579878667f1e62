"""Copies that an op's own broadcasting makes needless."""

from service.analysis.failures import takes_any_contents
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, rule


def broadcast_source(build: RuleBuilder, value: Value) -> Value | None:
    """The smaller tensor that `value` only repeats along axes of size 1."""
    op = value.made_by(Kind.BROADCAST_TO, Kind.TILE, Kind.FILL, Kind.ZEROS_LIKE, Trait.RESHAPES)
    if op is None:
        return None
    if op.kind is Kind.ZEROS_LIKE:
        return None if value.quant else build.constant(0, value.dtype)
    if op.has(Trait.RESHAPES):
        return (
            op.input
            if op.input.rank < value.rank and shapes.padded(op.input.shape, value.rank) == value.shape
            else None
        )
    if op.kind is Kind.TILE and any(a not in (1, b) for a, b in zip(op.input.shape, value.shape, strict=True)):
        return None
    return op.input


@rule(Trait.BROADCASTS)
def implicit_broadcast(op: Op, build: RuleBuilder) -> Outcome:
    """A TILE, BROADCAST_TO, FILL or reshape is dropped where the op that reads it broadcasts by itself."""
    refusal = None
    for index, value in enumerate(op.inputs):
        source = broadcast_source(build, value)
        if source is None or (op.kind is Kind.PRELU and index == 0):
            continue
        operands = [*op.inputs[:index], source, *op.inputs[index + 1 :]]
        others = [operand.shape for operand in (*op.inputs[:index], *op.inputs[index + 1 :])]
        is_reshaped = value.made_by(Trait.RESHAPES) is not None
        if op.output.shape not in (shapes.broadcast(*others), shapes.broadcast(source.shape, *others)):
            refusal = None if is_reshaped else Refusal("the other operand does not have the full shape")
            continue
        made = build.copy_op(op, operands)
        if is_reshaped or index == 0 or takes_any_contents(made) or not any(map(dims.may_be_zero, value.shape)):
            return made.output
        refusal = Refusal("the op would check a divisor or an exponent of which there may be no copy")
    return refusal


@rule(Trait.ELEMENTWISE)
def repeat_afterwards(op: Op, build: RuleBuilder) -> Outcome:
    """An elementwise op works on a tensor before it is broadcast, where there are fewer elements."""
    shape = dims.static(op.output.shape)
    for index, value in enumerate(op.inputs):
        source = broadcast_source(build, value) if value.sole_user else None
        repeat = value.made_by(Kind.BROADCAST_TO, Kind.TILE)
        if source is None or repeat is None or shape != value.shape or op.inputs.count(value) > 1:
            continue
        if op.kind is Kind.PRELU or not op.output.same_elements(value):
            return None
        small = build.copy(op, [*op.inputs[:index], source, *op.inputs[index + 1 :]])
        if small.size < value.size and (repeat.kind is Kind.BROADCAST_TO or small.shape == source.shape):
            return build.copy(repeat, [small, repeat.inputs[1]])
    return None
