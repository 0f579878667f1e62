"""Computing ahead of time what does not depend on the inputs' contents."""

from service.ir import dims, fold
from service.ir.graph import ABSENT, Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_FREE_GROWTH = 4096


@rule(Trait.PURE)
def fold_constants(op: Op, build: RuleBuilder) -> Outcome:
    """An op whose operands are constants, or sizes that are fixed, becomes a constant."""
    if op.output.known is None:
        if not all(value.buffer is not None or value.known is not None or value is ABSENT for value in op.inputs):
            if op.kind not in (Kind.SHAPE, Kind.RANK):
                return None
        elif sum(value.nbytes for value in op.outputs) > 1.1 * sum(value.nbytes for value in op.inputs) + _FREE_GROWTH:
            return None if op.has(Trait.UNPACKS) else Refusal("the constant would be much larger than its operands")
    if op.has(Trait.UNPACKS) and sum(dim != 1 for dim in op.output.shape) > 1:
        return None
    results = fold.evaluate(op)
    if results is None or any(result.dtype == object for result in results):
        return None
    return [build.constant(result, quant=value.quant) for result, value in zip(results, op.outputs, strict=True)]


@rule(Kind.RESHAPE)
def constant_reshape(op: Op, build: RuleBuilder) -> Outcome:
    """A RESHAPE whose computed shape has one dynamic dimension at most takes a constant shape, with -1 for it."""
    target = op.optional(1)
    if target is None or target.buffer is not None:
        return None
    shape = op.output.shape
    dynamic = [dim for dim in shape if isinstance(dim, dims.Dynamic)]
    if len(dynamic) > 1:
        return Refusal("more than one dimension is dynamic")
    return build.reshape_op(op.input, shape)
