"""The range that a tensor's elements provably lie in, NaN aside."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from service.analysis.matching import Interval, output_range, real, representable, squared
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

LARGEST_FP16 = float(np.finfo(np.float16).max)
_ANY = (-math.inf, math.inf)
_FINITE = (-1e30, 1e30)
_LOOK_BACK = 24
_MOST_OPERANDS = 4
_FIXED: dict[Kind, Interval] = {
    **dict.fromkeys((Kind.EXP, Kind.SQRT, Kind.SQUARED_DIFFERENCE), (0.0, math.inf)),
    **dict.fromkeys((Kind.LOGISTIC, Kind.SOFTMAX), (0.0, 1.0)),
    **dict.fromkeys((Kind.TANH, Kind.SIGN), (-1.0, 1.0)),
}
_STAY_INSIDE = (
    *(Kind.MEAN, Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.MAX_POOL_2D, Kind.MAXIMUM, Kind.MINIMUM, Kind.SELECT),
    *(Kind.SELECT_V2, Kind.TOPK_V2, Kind.ONE_HOT),
)
_ARITHMETIC = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.FLOOR_DIV, Kind.FLOOR_MOD)
_ROUNDING = (Kind.FLOOR, Kind.CEIL, Kind.ROUND)
_KEEP_FINITE = (
    *_STAY_INSIDE,
    *_ARITHMETIC,
    *_ROUNDING,
    Kind.NEG,
    Kind.ABS,
    Kind.SUM,
    Kind.CUMSUM,
    Kind.CAST,
    Trait.MOVES,
)
_FILLS = (Kind.PAD, Kind.PADV2, Kind.SPACE_TO_BATCH_ND)


def type_limits(dtype: DType) -> Interval:
    if dtype is DType.BOOL:
        return 0, 1
    if dtype.numpy is None or dtype.numpy.kind not in "iu":
        return _ANY
    return np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max


def within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def bounds(value: Value, largest_size: int = 2**31 - 1) -> Interval:
    @cache
    def of(value: Value, depth: int) -> Interval:
        if value.made_by(Kind.SHAPE):
            return 0, largest_size
        return _bounds(value, (lambda operand: of(operand, depth - 1)) if depth else None)

    return of(value, _LOOK_BACK)


def _bounds(value: Value, of_operand: Callable[[Value], Interval] | None) -> Interval:
    limits = representable(value) if value.quant else type_limits(value.dtype)
    numbers = real(value)
    if numbers is not None and numbers.size and numbers.dtype.kind != "c" and not np.isnan(numbers).any():
        return float(numbers.min()), float(numbers.max())
    op = value.made_by(Trait.PURE)
    if op is None or of_operand is None or op.graphs or len(op.data_inputs) > _MOST_OPERANDS:
        return limits
    found = _computed(op, value, of_operand) if value.quant is None else _ANY
    # An integer that leaves its type's range wraps around.
    found = found if within(found, limits) and not any(map(math.isnan, found)) else limits
    low, high = output_range(op) if value.same_elements(op.output) else _ANY
    return min(max(found[0], low), high), max(min(found[1], high), low)


def _computed(op: Op, result: Value, of: Callable[[Value], Interval]) -> Interval:
    kind, is_integer = op.kind, not result.dtype.is_float
    if kind is Kind.ABS:
        low, high = of(op.input)
        return 0, max(-low, high)
    if kind in _FIXED:
        return _FIXED[kind]
    if not is_integer and squared(result):
        return 0, math.inf
    if kind in (Kind.ARG_MAX, Kind.ARG_MIN):
        return _indices(op.input.shape[op.axis] if op.inputs[1].data is not None else None)
    if kind is Kind.TOPK_V2 and result is not op.output:
        return _indices(op.input.shape[-1])
    if _may_reduce_nothing(op):
        return _ANY
    if kind in _STAY_INSIDE or (op.has(Trait.MOVES) and kind not in _FILLS):
        lows, highs = zip(*map(of, op.data_inputs), strict=True)
        return (max if kind is Kind.MAXIMUM else min)(lows), (min if kind is Kind.MINIMUM else max)(highs)
    if kind is Kind.PAD and op.optional(2) is None:
        return min(of(op.input)[0], 0), max(of(op.input)[1], 0)
    if kind is Kind.NEG:
        return -of(op.input)[1], -of(op.input)[0]
    if kind in _ROUNDING or (kind is Kind.CAST and op.input.quant is None):
        return _rounded(op, of)
    if kind in (Kind.SUM, Kind.CUMSUM):
        (low, high), count = of(op.input), _terms(op)
        return min(low * count, 0) if low else 0, max(high * count, 0) if high else 0
    return _arithmetic(kind, of(op.inputs[0]), of(op.inputs[1]), is_integer) if kind in _ARITHMETIC else _ANY


def _may_reduce_nothing(op: Op) -> bool:
    """The mean, maximum or minimum of no elements is whatever the kernel starts from, such as the lowest float."""
    if op.kind not in (Kind.MEAN, Kind.REDUCE_MAX, Kind.REDUCE_MIN) or not op.input.rank:
        return False
    return any(dims.may_be_zero(op.input.shape[axis]) for axis in op.axes)


def _indices(length: dims.Dim | None) -> Interval:
    return 0, length - 1 if isinstance(length, int) else 2**31 - 1


def _terms(op: Op) -> float:
    if dims.static(op.input.shape) is None:
        return math.inf
    if op.kind is Kind.CUMSUM and op.inputs[1].data is not None:
        return dims.example(op.input.shape)[op.axis]
    return op.input.size // max(op.output.size, 1) if op.kind is Kind.SUM else op.input.size


def _rounded(op: Op, of: Callable[[Value], Interval]) -> Interval:
    low, high = of(op.input)
    if op.kind is Kind.CAST and op.output.dtype.is_float:
        # A narrower type rounds, so it may step over either end.
        with np.errstate(over="ignore"):
            ends = np.array([low, high], np.float64).astype(op.output.dtype.numpy or np.float16)
        return min(float(ends[0]), low), max(float(ends[1]), high)
    if op.kind is Kind.CAST and not _is_never_nan(op.input, of):
        return _ANY
    return (low, high) if not op.input.dtype.is_float else (float(np.floor(low)), float(np.ceil(high)))


def _is_never_nan(value: Value, of: Callable[[Value], Interval]) -> bool:
    """Whether it comes from integers and constants, by steps that stay finite. A NaN may be cast to any integer."""
    layer = {value}
    for _ in range(_LOOK_BACK):
        floats = [each for each in layer if each.dtype.is_float and not _is_finite_constant(each)]
        makers = [each.made_by(*_KEEP_FINITE) for each in floats]
        if not makers or None in makers or not all(within(of(each), _FINITE) for each in floats):
            return not makers
        layer = {operand for op in makers if op for operand in op.data_inputs}
    return False


def _is_finite_constant(value: Value) -> bool:
    numbers = real(value)
    return numbers is not None and bool(np.isfinite(numbers).all())


def _arithmetic(kind: Kind, a: Interval, b: Interval, is_integer: bool) -> Interval:
    if kind is Kind.ADD:
        return a[0] + b[0], a[1] + b[1]
    if kind is Kind.SUB:
        return a[0] - b[1], a[1] - b[0]
    if kind is Kind.MUL:
        corners = [x * y if x and y else 0 for x in a for y in b]
        return min(corners), max(corners)
    if b[0] < 1:
        return _ANY
    if kind is Kind.FLOOR_MOD:
        return 0, b[1] - is_integer
    low, high = min(a[0] / b[0], 0), max(a[1] / b[0], 0)
    return (float(np.floor(low)), float(np.ceil(high))) if is_integer or kind is Kind.FLOOR_DIV else (low, high)
