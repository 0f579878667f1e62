"""Booleans and selections."""

import numpy as np

from service.analysis.matching import either_order, filler
from service.ir import dims
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_OPPOSITES = {Kind.EQUAL: Kind.NOT_EQUAL, Kind.LESS: Kind.GREATER_EQUAL, Kind.GREATER: Kind.LESS_EQUAL}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@rule(Kind.LOGICAL_AND, Kind.LOGICAL_OR)
def decided_logic(op: Op, build: RuleBuilder) -> Outcome:
    """AND with false and OR with true are constants, and either of a tensor with itself is that tensor."""
    deciding, shape = op.kind is Kind.LOGICAL_OR, dims.static(op.output.shape)
    if op.inputs[0] is op.inputs[1]:
        return op.input
    if shape is not None and any(filler(other) == deciding for _, other in either_order(op)):
        return build.constant(np.broadcast_to(deciding, shape))
    return None


@rule(Kind.LOGICAL_NOT)
def absorb_not(op: Op, build: RuleBuilder) -> Outcome:
    """A LOGICAL_NOT cancels another, or turns the comparison before it around."""
    if twin := op.input.made_by(Kind.LOGICAL_NOT):
        return twin.input
    comparison = op.input.made_only_for_its_user_by(Trait.COMPARES)
    if comparison is None:
        return None
    if comparison.input.dtype.is_float and not comparison.has(Trait.COMMUTES):
        return Refusal("a NaN fails both the comparison and its opposite")
    return build.op(_OPPOSITES[comparison.kind], *comparison.inputs, like=op.output)


@rule(Kind.SELECT, Kind.SELECT_V2)
def simpler_select(op: Op, build: RuleBuilder) -> Outcome:
    """A selection with a fixed outcome is left out, and one on a negated condition swaps its choices."""
    condition, yes, no = op.inputs
    fixed = 1 if yes is no else filler(condition)
    if fixed is not None:
        chosen = yes if fixed else no
        return chosen if chosen.shape == op.output.shape and chosen.same_elements(op.output) else None
    negation = condition.made_by(Kind.LOGICAL_NOT)
    return None if negation is None else build.copy(op, [negation.input, no, yes])
