"""Other forms of matrix products, of which none is the faster one on every processor."""

from service.ir.graph import Op
from service.ir.kinds import Kind
from service.rewrite import Outcome, RuleBuilder, alternative
from service.rules.simplify import matmul

_FLAGS = ("adj_x", "adj_y")


@alternative(Kind.BATCH_MATMUL)
def explicit_transpose(op: Op, build: RuleBuilder) -> Outcome:
    """A BATCH_MATMUL that reads an operand transposed gets it from a TRANSPOSE."""
    if not any(op.options[flag] for flag in _FLAGS):
        return None
    operands = [
        build.transpose(value, matmul.swap(value.rank)) if op.options[flag] else value
        for value, flag in zip(op.inputs, _FLAGS, strict=True)
    ]
    return build.copy(op, operands, adj_x=False, adj_y=False)


@alternative(Kind.FULLY_CONNECTED)
def merged_products(op: Op, build: RuleBuilder) -> Outcome:
    """FULLY_CONNECTED ops on one input become one and a SPLIT, however large their results are."""
    siblings = matmul.mergeable_with(op)
    return matmul.merged(build, siblings) if len(siblings) > 1 else None
