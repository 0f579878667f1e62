"""Constant arithmetic folded into the weights and biases of convolutions and FULLY_CONNECTED."""

import numpy as np

from service.ir import shapes
from service.ir.graph import Op
from service.ir.table import Trait
from service.ir.types import Activation
from service.rewrite import Outcome, Refusal, RuleBuilder, rule
from service.rules import _linear
from service.rules._affine import AFFINE_KINDS, affine_of
from service.rules._match import covers, output_range


@rule(*AFFINE_KINDS)
def affine_after_linear(op: Op, build: RuleBuilder) -> Outcome:
    """Adding or multiplying a constant for each channel goes into the bias and weights of the layer before."""
    affine = affine_of(op)
    layer = affine.source.made_by(Trait.LINEAR) if affine else None
    if affine is None or layer is None:
        return None
    if not affine.source.sole_user:
        return Refusal("other ops read the layer's result")
    vectors = affine.along_last_axis(_linear.channels(layer))
    if vectors is None or shapes.padded(layer.output.shape, op.output.rank) != op.output.shape:
        return Refusal("the constant varies along more than the channels")
    scale, shift = vectors
    activation = op.activation
    if layer.activation:
        commutes = layer.activation == Activation.RELU and not shift.any() and scale.min() > 0
        if not commutes or activation not in (Activation.NONE, Activation.RELU, Activation.RELU6):
            return Refusal("the layer's activation stands between them")
        activation = activation or Activation.RELU
    if layer.output.quant is not None:
        ends = [end * scale + shift for end in output_range(layer)]
        low, high = output_range(op)
        if not covers(
            (np.minimum(*ends), np.maximum(*ends)), (max(low, 0) if layer.activation else low, high), op.output
        ):
            return Refusal("the layer's quantized result saturates where the sum or product would not")
    weights = _linear.scaled_weights(build, layer.inputs[1], scale, _linear.channel_axis(layer))
    bias = _linear.real_bias(layer) * scale + shift if shift.any() or _linear.bias_operand(layer) else None
    operands = _linear.operands_with(build, layer, weights, bias)
    return build.reshape(build.copy(layer, operands, op.output, fused_activation_function=activation), op.output.shape)
