"""Booleans and small integers as floats, which hold them exactly."""

import numpy as np

from service.analysis.bounds import bounds, within
from service.analysis.matching import is_float, real, uniform
from service.ir import dims
from service.ir.builder import Builder
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

EXACT_IN_FP16 = (-2048, 2048)
"""GPUs compute in fp16, which has every whole number in this range."""
_FLOAT = Value(DType.FLOAT32)
_LOOK_BACK = 12
_HALF = 0.5
_KEEP_WHOLE = (
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.ABS, Kind.MAXIMUM, Kind.MINIMUM, Kind.SUM, Kind.CUMSUM),
    *(Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.SELECT, Kind.SELECT_V2, Kind.CAST, Trait.MOVES),
)


def is_whole(value: Value) -> bool:
    """Whether every element is provably a whole number."""
    layer = {value}
    for _ in range(_LOOK_BACK):
        makers = [each.made_by(*_KEEP_WHOLE) for each in layer if not _is_plainly_whole(each)]
        if not makers or None in makers:
            return not makers
        layer = {operand for op in makers if op for operand in (*op.data_inputs, *op.inputs[2:3] * op.has(Trait.PADS))}
    return False


def _is_plainly_whole(value: Value) -> bool:
    if not value.dtype.is_float:
        return value.quant is None
    numbers = real(value)
    if numbers is not None:
        return bool(np.all(numbers == np.round(numbers)))
    return value.made_by(Kind.FLOOR, Kind.CEIL, Kind.ROUND, Kind.SIGN) is not None


def is_small(value: Value) -> bool:
    """Whether it holds booleans, or integers that fp16 has."""
    is_integer = value.dtype in (DType.INT32, DType.INT64) and value.quant is None
    return value.dtype is DType.BOOL or (is_integer and within(bounds(value), EXACT_IN_FP16))


def as_float(build: Builder, value: Value) -> Value:
    """The same numbers in float32, with true as 1. What `from_float` made is undone."""
    if is_float(value):
        return value
    if value.data is not None:
        return build.constant(value.data, DType.FLOAT32)
    if (test := value.made_by(Kind.GREATER)) and uniform(test.inputs[1]) == _HALF and test.input.shape == value.shape:
        source, exact = test.input, (0, 1)
    elif cast := value.made_by(Kind.CAST):
        source, exact = cast.input, (0, 1) if value.dtype is DType.BOOL else EXACT_IN_FP16
    else:
        return build.op(Kind.CAST, value, like=_FLOAT)
    if not (within(bounds(source), exact) and is_whole(source)):
        return build.op(Kind.CAST, value, like=_FLOAT)
    return as_float(build, source)


def from_float(build: Builder, numbers: Value, like: Value) -> Value:
    """Whole numbers in the type of `like`. Booleans come from a comparison, since not every GPU casts to them."""
    if like.dtype is DType.BOOL:
        return build.op(Kind.GREATER, numbers, build.number(_HALF), like=like)
    return build.op(Kind.CAST, numbers, like=like)


def flags(build: Builder, condition: Value) -> Value:
    """One where the condition holds, and zero elsewhere."""
    return build.op(Kind.SELECT_V2, condition, build.number(1), build.number(0))


def matches(build: Builder, indices: Value, count: int) -> Value:
    """Booleans of shape [1, 1, indices, count] that are true in the column that each row's index names."""
    column = build.reshape(as_float(build, indices), (1, 1, dims.product(indices.shape), 1))
    return build.op(Kind.EQUAL, column, build.constant(np.arange(count), DType.FLOAT32), like=Value(DType.BOOL))
