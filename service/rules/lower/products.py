"""Other forms of matrix products: faster on some processors, or the only ones that a back end takes."""

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import activated, is_float, stored
from service.analysis.permutations import inverted
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, alternative, lowering
from service.rules.lower.kernels import POINTWISE
from service.rules.lower.rank import transposed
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


@lowering(Kind.BATCH_MATMUL)
def batch_of_one(op: Op, build: RuleBuilder) -> Outcome:
    """A product of two computed matrices gets a batch axis."""
    if any(value.is_weight or value.rank != 2 for value in op.inputs):
        return None
    operands = [build.reshape(value, (1, *value.shape)) for value in op.inputs]
    return build.reshape(build.copy(op, operands), op.output.shape)


@lowering(Kind.BATCH_MATMUL)
def constant_batch_as_layer(op: Op, build: RuleBuilder) -> Outcome:
    """A product with a batch of constant matrices is a FULLY_CONNECTED, or a 1x1 convolution with a group for each."""
    is_left = op.inputs[0].is_weight
    x, weights = op.inputs[::-1] if is_left else op.inputs
    if x.is_weight or stored(weights).data is None or not (x.is_static and x.size and weights.size):
        return None
    if not (is_float(x) and is_float(weights)):
        return None
    rank = op.output.rank
    x_shape, weights_shape = (shapes.padded(value.shape, rank) for value in (x, weights))
    # Of each operand's last two axes, one goes into the result and the other is summed over.
    left_axes = (rank - 1, rank - 2) if op.options["adj_x"] else (rank - 2, rank - 1)
    right_axes = (rank - 2, rank - 1) if op.options["adj_y"] else (rank - 1, rank - 2)
    x_axes, weights_axes = (right_axes, left_axes) if is_left else (left_axes, right_axes)
    row_axis, unit_axis = (rank - 1, rank - 2) if is_left else (rank - 2, rank - 1)
    # A batch axis gives more rows, more units or groups, as only x, only the weights or both vary along it.
    rows = [axis for axis in range(rank - 2) if weights_shape[axis] == 1]
    units = [axis for axis in range(rank - 2) if axis not in rows and x_shape[axis] == 1]
    groups = [axis for axis in range(rank - 2) if axis not in rows + units]

    depth, count = x_shape[x_axes[1]], dims.product(x_shape[axis] for axis in groups)
    image_shape = (1, 1, x.size // (count * depth), count * depth)
    image = transposed(build, x, x_shape, (*units, *rows, x_axes[0], *groups, x_axes[1]), image_shape)
    filters = build.transpose(build.reshape(weights, weights_shape), (*rows, *groups, *units, *weights_axes))
    result = _in_groups(build, image, build.reshape(filters, (weights.size // depth, depth)))
    order = (*rows, row_axis, *groups, *units, unit_axis)
    return transposed(build, result, tuple(op.output.shape[axis] for axis in order), inverted(order), op.output.shape)


def _in_groups(build: RuleBuilder, image: Value, matrix: Value) -> Value:
    units, depth = dims.example(matrix.shape)
    if image.shape[3] == depth:
        return build.dense(image, matrix)
    filters, bias = build.reshape(matrix, (units, 1, 1, depth)), build.constant(np.zeros(units), DType.FLOAT32)
    return build.op(Kind.CONV_2D, image, filters, bias, **POINTWISE)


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
