"""Conversions between quantized and float tensors."""

import numpy as np

from service.analysis import linear_layers
from service.analysis.bounds import bounds, within
from service.analysis.matching import covers, either_order, output_range, representable
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import CLAMPS, DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_BYTES = (DType.INT8, DType.UINT8)
# The share of one step that is lost in any kernel's own rounding.
_NEGLIGIBLE = 1 / 256
# Kernels hold the factor between two scales in a fixed-point number of limited range.
_WIDEST_RESCALE = 64
_INTEGER_MOVES = (
    *(Kind.TRANSPOSE, Kind.CONCATENATION, Kind.PACK, Kind.SLICE, Kind.STRIDED_SLICE, Kind.GATHER, Kind.PAD),
    *(Kind.MIRROR_PAD, Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH, Kind.RESIZE_NEAREST_NEIGHBOR, Kind.MAX_POOL_2D),
)


def _step(value: Value) -> float:
    return value.quant.scales[0] if value.quant else 0


def _can_requantize(source: Value, like: Value) -> bool:
    if source.dtype is DType.FLOAT32:
        return True
    both_bytes = source.dtype in _BYTES and like.dtype in _BYTES and source.quant is not None
    return both_bytes and _step(like) / _WIDEST_RESCALE < _step(source) < _step(like) * _WIDEST_RESCALE


@rule(Kind.QUANTIZE)
def quantize_of_dequantize(op: Op, build: RuleBuilder) -> Outcome:
    """Quantizing a dequantized tensor gives it back or, to another scale, needs no floats on the way."""
    dequantize = op.input.made_by(Kind.DEQUANTIZE)
    if dequantize is None:
        return None
    if dequantize.input.same_elements(op.output):
        return dequantize.input
    direct = op.input.sole_user and not op.input.is_weight and _can_requantize(dequantize.input, op.output)
    return build.copy(op, [dequantize.input]) if direct else None


@rule(Kind.QUANTIZE, Kind.DEQUANTIZE)
def requantization_chain(op: Op, build: RuleBuilder) -> Outcome:
    """A QUANTIZE is left out before another conversion, if it loses nothing that the second keeps."""
    first = op.input.made_only_for_its_user_by(Kind.QUANTIZE)
    if first is None or op.input.is_weight:
        return None
    source, middle = first.input, op.input
    lossless = _step(source) == _step(middle) and within(representable(source), representable(middle))
    if op.kind is Kind.DEQUANTIZE:
        return build.copy(op, [source]) if lossless and source.dtype in _BYTES else None
    fine = _step(middle) <= _step(op.output) and covers(representable(middle), representable(op.output), op.output)
    if not (lossless or fine):
        return Refusal("the scale in between rounds or saturates more than the last one")
    if source.same_elements(op.output):
        return source
    return build.copy(op, [source]) if _can_requantize(source, op.output) else None


@rule(Kind.QUANTIZE)
def quantize_into_producer(op: Op, build: RuleBuilder) -> Outcome:
    """A layer writes in the scale that its reader needs, such as the one scale of a CONCATENATION."""
    source = op.input
    producer = source.made_only_for_its_user_by(Trait.LINEAR, Kind.ADD, Kind.SUB, Kind.MUL)
    if producer is None or source.dtype is not op.output.dtype or not _can_requantize(source, op.output):
        return None
    kept = (
        max(representable(op.output)[0], CLAMPS[producer.activation][0]),
        min(representable(op.output)[1], CLAMPS[producer.activation][1]),
    )
    if _step(source) > 2 * _step(op.output) or not covers(output_range(producer), kept, op.output):
        return Refusal("the first scale rounds or saturates more than the second")
    return build.copy(producer, like=op.output)


@rule(Kind.QUANTIZE)
def float_island(last: Op, build: RuleBuilder) -> Outcome:
    """An op between DEQUANTIZE and QUANTIZE works on the integers, where it has a kernel that gives the same."""
    op = last.input.made_only_for_its_user_by(Trait.MOVES, Kind.ADD, Kind.SUB, Kind.MUL, Kind.SQUARE, Kind.MAX_POOL_2D)
    if op is None or len(op.outputs) > 1 or last.output.dtype not in _BYTES:
        return None
    sources = {value: unpack.input for value in op.data_inputs if (unpack := value.made_by(Kind.DEQUANTIZE))}
    if len(sources) < len(set(op.data_inputs)) or not all(value.sole_user for value in sources):
        return None
    if any(s.dtype is not last.output.dtype or s.quant is None or s.quant.per_axis for s in sources.values()):
        return None
    operands = [sources.get(value, value) for value in op.inputs]
    if op.has(Trait.ELEMENTWISE):
        steps = [_step(value) for value in operands] * (2 if op.kind is Kind.SQUARE else 1)
        factors = steps if op.kind in (Kind.ADD, Kind.SUB) else [steps[0] * steps[1]]
        if max(factors) > _WIDEST_RESCALE * _step(last.output) or not min(factors):
            return Refusal("the scales are too far apart for the integer kernel")
        if op.kind is Kind.SQUARE:
            return build.op(Kind.MUL, *operands, *operands, like=last.output)
        return build.copy(op, operands, last.output)
    if op.kind not in _INTEGER_MOVES and not op.has(Trait.RESHAPES):
        return None
    if not all(source.same_elements(last.output) for source in sources.values()):
        return Refusal(f"{op.kind.name} needs one scale for its operands and its result")
    return None if op.optional(2) and op.has(Trait.PADS) else build.copy(op, operands, last.output)


@rule(Kind.ADD, Kind.SUB)
def negligible_addend(op: Op, build: RuleBuilder) -> Outcome:
    """A quantized sum leaves out a term that can never reach a 256th of the result's step."""
    for source, other in either_order(op) if op.output.quant and op.output.dtype in _BYTES else ():
        if source.shape != op.output.shape or max(map(abs, bounds(other))) > _NEGLIGIBLE * _step(op.output):
            continue
        if not covers(CLAMPS[op.activation], representable(op.output), op.output):
            return Refusal("its activation still clamps")
        if source.same_elements(op.output):
            return source
        if _can_requantize(source, op.output):
            return build.op(Kind.QUANTIZE, source, like=op.output)
    return None


@rule(Kind.CONV_2D, Kind.FULLY_CONNECTED, Kind.TRANSPOSE_CONV)
def int32_accumulator(op: Op, build: RuleBuilder) -> Outcome:
    """An int16x8 layer whose sums provably fit 32 bits takes an int32 bias, which selects a much faster kernel."""
    weights, bias = op.inputs[1], linear_layers.bias_operand(op)
    if op.input.dtype is not DType.INT16 or weights.dtype is not DType.INT8 or weights.data is None:
        return None
    if bias is None or bias.dtype is not DType.INT64 or bias.data is None or not weights.size:
        return None
    if any(any(value.quant.zero_points) for value in (op.input, weights, op.output) if value.quant):
        return None
    largest = np.abs(weights.data.reshape(len(weights.data), -1).astype(np.int16)).sum(1) * 2.0**15
    if bias.size != len(largest) or np.max(largest + np.abs(bias.data.ravel().astype(float))) >= 2**31:
        return Refusal("its sums could overflow 32 bits")
    narrow = build.constant(bias.data, DType.INT32, bias.quant)
    operands = [narrow if value is bias else value for value in op.inputs]
    return build.copy(op, operands, quantized_bias_type=int(DType.INT32))
