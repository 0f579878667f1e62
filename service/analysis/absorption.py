"""Having the ops that compute a tensor scale and shift it too, at no cost, through their constants."""

import math

import numpy as np

from service.analysis import chains, linear_layers, rounding
from service.analysis.affine import AFFINE_KINDS, ONE, ZERO, Affine, affine_of, emit
from service.analysis.matching import covers, is_float, output_range
from service.analysis.permutations import inverted
from service.ir import dims, shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Activation, Array
from service.rewrite import RuleBuilder

_LOOK_BACK = 8
_LARGEST_CONSTANT = 1 << 20
_MILDEST_SCALE = 2.0**16
_NOT_BY_CHANNEL = "the constant varies along more than the channels"


class Absorption:
    """`root` is the op that goes. Its activation and its output's scale pass to the layer that takes its work."""

    def __init__(self, build: RuleBuilder, root: Op) -> None:
        self.build, self.root = build, root
        self.siblings: dict[Value, Value] = {}
        """Stand-ins for the other parts of a split on the way."""

    def result(self, affine: Affine, depth: int = 0, whole: bool = True) -> Value | None:
        """None if no constant can take it. `whole`: only movement lies between here and the root."""
        value = affine.source
        op = value.made_by(Trait.PURE)
        if op is None or depth > _LOOK_BACK or value.is_weight:
            return None
        if op.has(Trait.LINEAR):
            if not value.sole_user:
                raise CannotBuild("other ops read the layer's result")
            return self._into_layer(op, affine, whole)
        if not value.sole_user or value.sole_user.inputs.count(value) > 1:
            return None
        if chains.is_movement(op):
            scale, shift = (_before_movement(part, op) for part in affine.parts)
            source = self.result(Affine(op.input, scale, shift), depth + 1, whole)
            return source and chains.repeated(self.build, [op], source)
        if self.root.activation or op.activation or not is_float(value):
            return None
        if op.has(Trait.SPLITS):
            return self._through_split(op, affine, depth + 1)
        return self._through_arithmetic(op, affine, depth + 1)

    def _through_split(self, op: Op, affine: Affine, depth: int) -> Value | None:
        lengths = dims.static(1 if op.kind is Kind.UNPACK else part.shape[op.axis] for part in op.outputs)
        if lengths is None or self.siblings:
            return None
        turn = op.outputs.index(affine.source)
        parts = []
        for numbers, neutral in zip(affine.parts, (1.0, 0.0), strict=True):
            padded = numbers.reshape(dims.example(shapes.padded(numbers.shape, affine.source.rank)))
            padded = np.expand_dims(padded, op.axis) if op.kind is Kind.UNPACK else padded
            widened = np.full(dims.example(shapes.spliced(padded.shape, op.axis, sum(lengths))), neutral)
            np.split(widened, np.cumsum(lengths), op.axis)[turn][...] = padded
            parts.append(np.array(neutral) if np.all(numbers == neutral) else widened)
        source = self.result(Affine(op.input, *parts), depth, whole=False)
        if source is None:
            return None
        made = self.build.copy_op(op, [source if value is op.input else value for value in op.inputs]).outputs
        self.siblings = {old: new for old, new in zip(op.outputs, made, strict=True) if old is not affine.source}
        return made[turn]

    def _through_arithmetic(self, op: Op, affine: Affine, depth: int) -> Value | None:
        sizes = np.abs(affine.scale)
        if (
            op.kind not in (*AFFINE_KINDS, Kind.BATCH_MATMUL)
            or not 1 / _MILDEST_SCALE < sizes.min() <= sizes.max() < _MILDEST_SCALE
        ):
            return None
        shifts = affine.shift.any()
        if own := affine_of(op):
            merged = affine.after(own)
            fits = depth > 1 and not shifts and merged.size <= own.size and merged.ops <= 1
            if not fits or own.source.shape != op.output.shape:
                return None
            rounding.require_small(np.asarray(merged.offsets.max()), rounding.LARGEST_OFFSET, self.root.output)
            return emit(self.build, merged)
        if op.kind is Kind.ADD and not shifts:
            if any(value.shape != op.output.shape for value in op.inputs):
                return None
            scaled = [self._attempt(Affine(value, affine.scale, ZERO), depth) for value in op.inputs]
            if None in scaled or self.siblings:
                self.siblings = {}
                return None
            return self.build.copy(op, list(filter(None, scaled)))
        for index, value in enumerate(op.inputs):
            if op.kind is Kind.ADD:
                passed = None if affine.scales or value.shape != op.output.shape else Affine(value, ONE, affine.shift)
            else:
                passes = op.kind in (Kind.MUL, Kind.BATCH_MATMUL) and not shifts and affine.scale.size == 1
                passed = Affine(value, affine.scale.reshape(()), ZERO) if passes else None
            if passed and (changed := self._attempt(passed, depth)):
                return self.build.copy(op, [*op.inputs[:index], changed, *op.inputs[index + 1 :]])
        return None

    def _attempt(self, affine: Affine, depth: int) -> Value | None:
        try:
            return self.result(affine, depth, whole=False)
        except CannotBuild:
            return None

    def _into_layer(self, layer: Op, affine: Affine, whole: bool) -> Value:
        vectors = affine.along_last_axis(linear_layers.channels(layer))
        if vectors is None:
            raise CannotBuild(_NOT_BY_CHANNEL)
        scale, shift = vectors
        root, activation = self.root, self.root.activation
        if layer.activation:
            commutes = layer.activation == Activation.RELU and not shift.any() and scale.min() > 0
            if not commutes or activation not in (Activation.NONE, Activation.RELU, Activation.RELU6):
                raise CannotBuild("the layer's activation stands between them")
            activation = activation or Activation.RELU
        if layer.output.quant is not None:
            ends = [end * scale + shift for end in output_range(layer)]
            low, high = output_range(root)
            kept = max(low, 0) if layer.activation else low, high
            if not covers((np.minimum(*ends), np.maximum(*ends)), kept, root.output):
                raise CannotBuild("the layer's quantized result saturates where the sum or product would not")
            if (
                root.output.quant
                and layer.output.quant.scales[0] * np.abs(scale).max() > 2 * root.output.quant.scales[0]
            ):
                raise CannotBuild("the product magnifies how the layer rounds")
        else:
            self._require_precision(layer, affine, scale, shift)
        weights = linear_layers.scaled_weights(self.build, layer.inputs[1], scale, linear_layers.channel_axis(layer))
        bias = (
            linear_layers.real_bias(layer) * scale + shift if shift.any() or linear_layers.bias_operand(layer) else None
        )
        operands = linear_layers.operands_with(self.build, layer, weights, bias)
        like = root.output if whole and root.output.quant else None
        return self.build.copy(layer, operands, like, fused_activation_function=activation)

    def _require_precision(self, layer: Op, affine: Affine, scale: Array, shift: Array) -> None:
        offsets = linear_layers.bias_sizes(layer) * np.abs(scale) + np.abs(shift)
        keeps_channels = affine.source in self.root.inputs
        largest = offsets if keeps_channels else np.asarray(offsets.max(initial=0))
        rounding.require_small(largest, rounding.LARGEST_SUM_OF_OFFSETS, self.root.output)


def _before_movement(numbers: Array, op: Op) -> Array:
    """Numbers that broadcast against the op's result, laid out against its operand."""
    if numbers.size == 1:
        return numbers.reshape(())
    old, new = op.input.shape, op.output.shape
    padded = numbers.reshape(dims.example(shapes.padded(numbers.shape, len(new)))[-len(new) :])
    if op.kind is Kind.TRANSPOSE:
        return padded.transpose(inverted(shapes.permutation(op)))
    varying = next(axis for axis, size in enumerate(padded.shape) if size > 1)
    tails = {dims.product(old[axis:]): old[axis:] for axis in range(len(old))}
    for axis in range(varying, -1, -1):
        tail, old_tail = dims.static(new[axis:]), dims.static(tails.get(dims.product(new[axis:]), ()))
        if tail and old_tail and math.prod(tail) <= _LARGEST_CONSTANT:
            return np.broadcast_to(padded.reshape(padded.shape[axis:]), tail).reshape(old_tail)
    raise CannotBuild(_NOT_BY_CHANNEL)
