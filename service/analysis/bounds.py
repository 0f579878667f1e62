"""The range that a tensor's elements provably lie in, NaN aside."""

import math

import numpy as np

from service.analysis.matching import Interval, output_range, real, representable, squared
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

_ANY = (-math.inf, math.inf)
_LOOK_BACK = 8
_MOST_OPERANDS = 4
_FIXED: dict[Kind, Interval] = {
    **dict.fromkeys((Kind.ABS, Kind.EXP, Kind.SQRT, Kind.SQUARED_DIFFERENCE), (0.0, math.inf)),
    **dict.fromkeys((Kind.LOGISTIC, Kind.SOFTMAX), (0.0, 1.0)),
    Kind.TANH: (-1.0, 1.0),
}
_STAY_INSIDE = (Kind.MEAN, Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.MAX_POOL_2D, Kind.MAXIMUM, Kind.MINIMUM)
_FILLS = (Kind.PAD, Kind.PADV2, Kind.SPACE_TO_BATCH_ND)


def type_limits(dtype: DType) -> Interval:
    if dtype is DType.BOOL:
        return 0, 1
    if dtype.numpy is None or dtype.numpy.kind not in "iu":
        return _ANY
    return np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max


def within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def bounds(value: Value, depth: int = _LOOK_BACK) -> Interval:
    limits = representable(value) if value.quant else type_limits(value.dtype)
    numbers = real(value)
    if numbers is not None and numbers.size and numbers.dtype.kind != "c" and not np.isnan(numbers).any():
        return float(numbers.min()), float(numbers.max())
    op = value.made_by(Trait.PURE)
    if op is None or not depth or op.graphs or len(op.data_inputs) > _MOST_OPERANDS:
        return limits
    found = _computed(op, depth - 1) if value.quant is None else _ANY
    # An integer that leaves its type's range wraps around.
    found = found if within(found, limits) and not any(map(math.isnan, found)) else limits
    low, high = output_range(op)
    return min(max(found[0], low), high), max(min(found[1], high), low)


def _computed(op: Op, depth: int) -> Interval:
    kind = op.kind
    if kind in _FIXED:
        return _FIXED[kind]
    if op.output.dtype.is_float and squared(op.output):
        return 0, math.inf
    if kind in (Kind.ARG_MAX, Kind.ARG_MIN):
        length = op.input.shape[op.axis] if op.inputs[1].data is not None else None
        return 0, length - 1 if isinstance(length, int) else 2**31 - 1
    if kind is Kind.SHAPE:
        return 0, 2**31 - 1
    if kind in _STAY_INSIDE or (op.has(Trait.MOVES) and kind not in _FILLS):
        lows, highs = zip(*(bounds(value, depth) for value in op.data_inputs), strict=True)
        return (max if kind is Kind.MAXIMUM else min)(lows), (min if kind is Kind.MINIMUM else max)(highs)
    if kind is Kind.CAST and not op.input.dtype.is_float and op.input.quant is None:
        return bounds(op.input, depth)
    if kind is Kind.SUM:
        low, high = bounds(op.input, depth)
        count = op.input.size // max(op.output.size, 1) if dims.static(op.input.shape) else math.inf
        return min(low * count, 0) if low else 0, max(high * count, 0) if high else 0
    if kind in (Kind.ADD, Kind.SUB, Kind.MUL, Kind.FLOOR_DIV, Kind.FLOOR_MOD):
        return _arithmetic(kind, *(bounds(value, depth) for value in op.inputs))
    return _ANY


def _arithmetic(kind: Kind, a: Interval, b: Interval) -> Interval:
    if kind is Kind.ADD:
        return a[0] + b[0], a[1] + b[1]
    if kind is Kind.SUB:
        return a[0] - b[1], a[1] - b[0]
    if kind is Kind.MUL:
        corners = [x * y if x and y else 0 for x in a for y in b]
        return min(corners), max(corners)
    if b[0] < 1:
        return _ANY
    return (0, b[1]) if kind is Kind.FLOOR_MOD else (a[0] - 1 if a[0] < 0 else 0, max(a[1], 0))
