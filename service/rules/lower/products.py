"""Other forms of matrix products, of which none is the faster one on every processor."""

from service.analysis import linear_layers
from service.analysis.matching import activated, is_float
from service.ir import dims
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.rewrite import Outcome, Refusal, RuleBuilder, alternative
from service.rules.simplify import matmul

_FLAGS = ("adj_x", "adj_y")
_MOST_ROWS = 512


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


@alternative(Kind.FULLY_CONNECTED, Kind.CONV_2D)
def weights_on_the_left(op: Op, build: RuleBuilder) -> Outcome:
    """A layer with few rows multiplies its weights by its input, so that large weights pass through the cache once.

    XNNPACK reads all of the right operand again for every few rows of the left one.
    """
    weights, sizes = op.inputs[1], dims.static(op.output.shape[1:])
    if weights.data is None or sizes is None or not (is_float(op.input) and is_float(weights)):
        return None
    units, depth = len(weights.data), dims.example(weights.shape)[-1]
    is_pointwise = weights.size == units * depth
    is_strided = max(op.options["stride_h"], op.options["stride_w"]) > 1
    if not is_pointwise or is_strided or op.options["weights_format"] or op.input.shape[-1:] != (depth,):
        return None
    if not 1 < op.output.size // units <= min(units, _MOST_ROWS):
        return Refusal("it has one row, or so many that its weights are the smaller operand")
    rows = build.op(Kind.RESHAPE, op.input, build.ints([-1, depth]))
    columns = build.op(Kind.BATCH_MATMUL, build.reshape(weights, (units, depth)), rows, adj_y=True)
    result, bias = build.transpose(columns, (1, 0)), linear_layers.bias_operand(op)
    if bias is None:
        result = activated(build, result, op.activation)
    else:
        result = build.op(Kind.ADD, result, bias, fused_activation_function=op.activation)
    return build.op(Kind.RESHAPE, result, build.ints([-1, *sizes]))
