"""TensorFlow's ops, which need the Flex library, as builtin ops."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from service.analysis.matching import either_order, is_float, uniform
from service.formats.tflite.custom_options import flex_attributes
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType
from service.rewrite import Outcome, Refusal, RuleBuilder, translation
from service.rules.lower import rank
from service.rules.lower.spell import logit_of_normal

_NUMBERS = (DType.FLOAT32, DType.INT32)
_MOVED = (*_NUMBERS, DType.INT64, DType.BOOL)
_ARITHMETIC = {
    "FlexAdd": Kind.ADD,
    "FlexAddV2": Kind.ADD,
    "FlexSub": Kind.SUB,
    "FlexMul": Kind.MUL,
    "FlexRealDiv": Kind.DIV,
    "FlexMaximum": Kind.MAXIMUM,
    "FlexMinimum": Kind.MINIMUM,
}
_MOVES = {
    "FlexTranspose": Kind.TRANSPOSE,
    "FlexSlice": Kind.SLICE,
    "FlexStridedSlice": Kind.STRIDED_SLICE,
    "FlexPad": Kind.PAD,
}
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def require_type(value: Value, types: Sequence[DType] = (DType.FLOAT32,)) -> Value:
    if value.dtype not in types or value.quant:
        raise CannotBuild(f"the builtin ops do not take {value.dtype.label}")
    if not value.ranked:
        raise CannotBuild("the rank of its operand is not known")
    return value


def _constant(value: Value) -> Array:
    if value.data is None:
        raise CannotBuild("its axes or places are computed")
    return value.data


def _size(value: Value, axis: int) -> int:
    if not isinstance(size := value.shape[axis], int):
        raise CannotBuild("it works along a dynamic dimension, which shape= can fix")
    return size


def _int32(build: RuleBuilder, value: Value) -> Value:
    if value.data is not None:
        return build.ints(value.data.clip(-(2**31) + 1, 2**31 - 1))
    return value if value.dtype is DType.INT32 else build.op(Kind.CAST, value, like=Value(DType.INT32))


def _at_any_rank(build: RuleBuilder, kind: Kind, operands: Sequence[Value], like: Value, **options: Any) -> Value:
    """The builtin op, in four dimensions if it has more. A high rank is why most of these ops were left to Flex."""
    op = build.several(kind, operands, [like], options)
    forms = (rank.transpose_by_blocks, rank.in_four_dimensions, rank.axis_by_axis)
    for form in forms if max(op.input.rank, op.output.rank) > rank.RANK else ():
        if kind in form.roots and form.on_op and isinstance(result := form.on_op(op, build), Value):
            return result
    return op.output


@translation(*_ARITHMETIC, "FlexBiasAdd", "FlexClipByValue")
def flex_arithmetic(op: Op, build: RuleBuilder) -> Outcome:
    """Flex arithmetic of any rank becomes the builtin op."""
    x, *others = (require_type(value, _NUMBERS) for value in op.inputs)
    if op.custom_name == "FlexClipByValue":
        lowered = _at_any_rank(build, Kind.MINIMUM, [x, others[1]], x)
        return _at_any_rank(build, Kind.MAXIMUM, [lowered, others[0]], x)
    if flex_attributes(op).get("data_format") == b"NCHW":
        others = [build.reshape(others[0], (*others[0].shape, *[1] * (x.rank - 2)))]
    return _at_any_rank(build, _ARITHMETIC.get(op.custom_name, Kind.ADD), [x, *others], op.output)


@translation(*_MOVES, "FlexConcatV2")
def flex_movement(op: Op, build: RuleBuilder) -> Outcome:
    """A Flex transpose, slice, pad or concatenation of any rank becomes the builtin op."""
    x, kind = require_type(op.inputs[0], _MOVED), _MOVES.get(op.custom_name)
    if kind is None:
        parts = [require_type(value, _MOVED) for value in op.inputs[:-1]]
        return _at_any_rank(build, Kind.CONCATENATION, parts, op.output, axis=_constant(op.inputs[-1]).item())
    masks = {name: number for name, number in flex_attributes(op).items() if name in _MASKS}
    return _at_any_rank(build, kind, [x, *(_int32(build, value) for value in op.inputs[1:])], op.output, **masks)


@translation("FlexRoll")
def flex_roll(op: Op, build: RuleBuilder) -> Outcome:
    """Roll puts the end of each axis before its start."""
    x = require_type(op.inputs[0], _MOVED)

    def rolled(value: Value, axis: int, shift: int) -> Value:
        size = _size(value, axis)
        cut = -shift % size if size else 0
        parts = (range(cut, size), range(cut))
        return build.concatenate([build.slice(value, {axis: part}) for part in parts], axis) if cut else value

    for shift, axis in zip(*(_constant(value).ravel().tolist() for value in op.inputs[1:]), strict=True):
        roll = partial(rolled, shift=shift)
        x = rank.along(build, x, axis % x.rank, roll) if x.rank > rank.RANK else roll(x, axis % x.rank)
    return build.copied(x) if x is op.inputs[0] else x


def _erf(build: RuleBuilder, x: Value) -> Value:
    logit = logit_of_normal(build, build.op(Kind.MUL, x, build.number(math.sqrt(2))))
    return build.op(Kind.TANH, build.op(Kind.MUL, logit, build.number(0.5)))


def _scaled(value: Value) -> Iterator[tuple[Value, float]]:
    """The tensors that `value` is a multiple of, each with the factor."""
    yield value, 1
    op = value.made_by(Kind.MUL, Kind.DIV)
    for source, other in either_order(op) if op and not op.activation else ():
        if op and (number := uniform(other)) and source.shape == value.shape:
            yield source, number if op.kind is Kind.MUL else 1 / number


def _next_step(value: Value, kind: Kind) -> tuple[Value, Value] | None:
    """The result and the other operand of the only op that reads `value`, if it is of this kind."""
    op = value.sole_user
    if op is None or not op.plain or op.kind is not kind or op.activation or op.output.rank != value.rank:
        return None
    return op.output, next(second for first, second in either_order(op) if first is value)


@translation("FlexErf")
def flex_gelu(op: Op, build: RuleBuilder) -> Outcome:
    """The product of x and 1 + Erf(x / sqrt(2)) is twice the GELU of x."""
    sources = (source for source, factor in _scaled(op.inputs[0]) if math.isclose(factor, 0.5**0.5, rel_tol=1e-6))
    x, step = next(sources, None), _next_step(op.output, Kind.ADD)
    if x is None or not is_float(x) or step is None or uniform(step[1]) != 1:
        return None
    factor = 2.0
    while step := _next_step(step[0], Kind.MUL):
        product, other = step
        if scale := next((number for source, number in _scaled(other) if source is x), None):
            return {product: build.op(Kind.MUL, build.op(Kind.GELU, x), build.number(factor * scale))}
        if not (number := uniform(other)) or other.size > 1:
            break
        factor *= number
    return None


@translation("FlexErf", "FlexSoftsign", "FlexSoftplus", "FlexSelu")
def flex_function(op: Op, build: RuleBuilder) -> Outcome:
    """Erf, Softsign, Softplus and Selu are spelled out. Erf is a polynomial inside a TANH, and is off by 1e-6."""
    x, one = require_type(op.inputs[0]), build.number(1)
    if op.custom_name == "FlexErf":
        return _erf(build, x)
    if op.custom_name == "FlexSoftsign":
        return build.op(Kind.DIV, x, build.op(Kind.ADD, build.op(Kind.ABS, x), one))
    if op.custom_name == "FlexSoftplus":
        tail = build.op(Kind.EXP, build.op(Kind.NEG, build.op(Kind.ABS, x)))
        return build.op(Kind.ADD, build.op(Kind.RELU, x), build.op(Kind.LOG, build.op(Kind.ADD, tail, one)))
    below = build.op(
        Kind.MUL, build.op(Kind.ELU, build.op(Kind.MINIMUM, x, build.number(0))), build.number(_SELU_ALPHA)
    )
    return build.op(Kind.MUL, build.op(Kind.ADD, build.op(Kind.RELU, x), below), build.number(_SELU_SCALE))


@translation("FlexMatrixBandPart")
def flex_band(op: Op, build: RuleBuilder) -> Outcome:
    """MatrixBandPart selects by a constant mask."""
    x, (lower, upper) = require_type(op.inputs[0], _MOVED), (_constant(value).item() for value in op.inputs[1:])
    below = np.subtract.outer(np.arange(_size(x, -2)), np.arange(_size(x, -1)))
    band = build.constant(((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper)))
    return _at_any_rank(build, Kind.SELECT_V2, [band, x, build.constant(0, x.dtype)], x)


@translation("FlexTensorScatterAdd", "FlexTensorScatterUpdate")
def flex_scatter(op: Op, build: RuleBuilder) -> Outcome:
    """TensorScatterAdd adds a SCATTER_ND. TensorScatterUpdate at constant places gathers from tensor and updates."""
    x, indices, updates = require_type(op.inputs[0], _NUMBERS), *op.inputs[1:]
    if op.custom_name == "FlexTensorScatterAdd":
        shape = build.ints(dims.example(x.shape)) if x.is_static else build.shape_of(x)
        scattered = build.op(Kind.SCATTER_ND, _int32(build, indices), updates, shape, like=x)
        return build.op(Kind.ADD, x, scattered)
    places = _constant(indices).reshape(-1, _size(indices, -1))
    sizes = [_size(x, axis) for axis in range(places.shape[1])]
    if np.any((places < 0) | (places >= sizes)):
        return Refusal("an index is out of range")
    sources, rest = np.arange(math.prod(sizes)).reshape(sizes), dims.product(x.shape[len(sizes) :])
    sources[tuple(places.T)] = sources.size + np.arange(len(places))
    rows = [build.reshape(x, (sources.size, rest)), build.reshape(updates, (len(places), rest))]
    return build.reshape(build.op(Kind.GATHER, build.concatenate(rows, 0), build.ints(sources.ravel())), x.shape)
