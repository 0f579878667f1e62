"""Constant arithmetic folded into the weights and biases of convolutions and FULLY_CONNECTED."""

from contextlib import suppress

import numpy as np

from service.analysis import chains, linear_layers, rounding
from service.analysis.absorption import Absorption
from service.analysis.affine import AFFINE_KINDS, Affine, affine_of
from service.analysis.matching import is_float, real
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_LONGEST_CHAIN = 4
_READERS = (Kind.FULLY_CONNECTED, Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D)


def _keeps_shape(affine: Affine, op: Op) -> bool:
    return shapes.padded(affine.source.shape, op.output.rank) == op.output.shape


@rule(*AFFINE_KINDS)
def affine_after_linear(op: Op, build: RuleBuilder) -> Outcome:
    """Adding or multiplying a constant for each channel goes into the bias and weights of the layer before."""
    affine = affine_of(op)
    if affine is None or not _keeps_shape(affine, op):
        return None
    rank = affine.source.rank
    scale, shift = (part.reshape(part.shape[max(part.ndim - rank, 0) :]) for part in affine.parts)
    absorption = Absorption(build, op)
    result = absorption.result(Affine(affine.source, scale, shift))
    return result and {op.output: build.reshape(result, op.output.shape), **absorption.siblings}


def _layers_after(value: Value) -> list[tuple[list[Op], Op]] | None:
    """The layers that alone read `value`, each with the movement on the way, which must keep the last axis."""
    found = []
    for user in value.users:
        chain = chains.onward(user) if chains.is_movement(user) else []
        end = chain[-1].output if chain else value
        for step in chain:
            moves_last = step.kind is Kind.TRANSPOSE and shapes.permutation(step)[-1] != step.input.rank - 1
            if moves_last or step.output.shape[-1:] != value.shape[-1:]:
                return None
        for layer in end.users if chain else [user]:
            if layer.kind not in _READERS or not layer.plain or end in layer.inputs[1:] or end.is_output:
                return None
            found.append((chain, layer))
    return None if value.is_output else found


@rule(*AFFINE_KINDS)
def affine_before_linear(op: Op, build: RuleBuilder) -> Outcome:
    """Adding or multiplying a constant for each channel goes into the bias and weights of the layers after."""
    layers = _layers_after(op.output) if is_float(op.output) and not op.activation and op.output.rank else None
    affine = affine_of(op) if layers else None
    count = op.output.shape[-1] if affine else None
    if not layers or affine is None or not isinstance(count, int) or affine.source.shape != op.output.shape:
        return None
    if affine.along_last_axis(count) is None:
        return Refusal("the constant varies along more than the channels")
    # One op at a time, the scale would go into the weights and hide how large the offset before it is.
    whole = _with_earlier_steps(affine, count)
    rounding.require_small(whole.offsets, rounding.LARGEST_OFFSET)

    def folded(part: Affine) -> Outcome:
        moved = {tuple(chain): chains.repeated(build, chain, part.source) for chain, _ in layers}
        return {layer.output: _reading(build, layer, moved[tuple(chain)], part, count) for chain, layer in layers}

    if whole is not affine:
        with suppress(CannotBuild):
            return folded(whole)
    return folded(affine)


def _with_earlier_steps(affine: Affine, count: int) -> Affine:
    """`affine`, and the run of arithmetic on each channel that only it reads."""
    for _ in range(_LONGEST_CHAIN):
        earlier = affine.source.made_only_for_its_user_by(*AFFINE_KINDS)
        step = affine_of(earlier) if earlier and not earlier.activation else None
        if step is None or step.source.shape != affine.source.shape or step.along_last_axis(count) is None:
            break
        affine = affine.after(step)
    return affine


def _weighted_sums(layer: Op, weights: Array, channels: Array) -> Array:
    """What the layer would make of an input that holds these numbers at every position, without its bias."""
    if layer.kind is Kind.DEPTHWISE_CONV_2D:
        return np.asarray(weights.sum((0, 1, 2)) * channels)
    return np.asarray((weights @ channels.astype(weights.dtype)).reshape(len(weights), -1).sum(1))


def _reading(build: RuleBuilder, layer: Op, source: Value, affine: Affine, count: int) -> Value:
    weights, vectors = layer.inputs[1], affine.along_last_axis(count)
    if not is_float(weights):
        raise CannotBuild("the layer quantizes its input, and would round it otherwise")
    assert vectors is not None
    repeats = linear_layers.channels(layer) // count if layer.kind is Kind.DEPTHWISE_CONV_2D else 1
    scale, shift = (np.repeat(part, repeats) for part in vectors)
    if weights.shape[-1] != len(scale):
        raise CannotBuild("the layer's weights do not follow the channels")
    bias, offsets = None, linear_layers.bias_sizes(layer)
    if shift.any():
        if layer.has(Trait.WINDOWED) and layer.options["padding"] == Padding.SAME and weights.shape[1:3] != (1, 1):
            raise CannotBuild("the layer pads with zeros, which the offset does not reach")
        numbers = real(weights)
        if numbers is None:
            raise CannotBuild("the weights are not a plain constant")
        bias = linear_layers.real_bias(layer) + _weighted_sums(layer, numbers, shift)
        offsets = offsets + _weighted_sums(layer, np.abs(numbers), np.abs(shift))
    rounding.require_small(offsets, rounding.LARGEST_SUM_OF_OFFSETS, layer.output)
    scaled = linear_layers.scaled_weights(build, weights, scale, weights.rank - 1)
    return build.copy(layer, [source, *linear_layers.operands_with(build, layer, scaled, bias)[1:]])
