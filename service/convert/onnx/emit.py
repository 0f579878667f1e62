"""Arithmetic on tensors, written as numpy would be. What is constant is computed at once, and numbers stay numbers."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from service.analysis.bounds import bounds, type_limits, within
from service.ir import dims, fold
from service.ir.builder import Builder, CannotBuild
from service.ir.dims import Shape
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.ir.types import Array, DType

Operand = Value | float | Sequence[int] | Array
"""Anything but a `Value` becomes a constant."""
FLOAT, INT32, INT64, BOOL = DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL
LARGEST_INT32 = 2**31 - 1
_LONGEST_AXIS = 2**30 - 1
"""A documented limit, so that the sum of two sizes fits int32."""
_LARGEST_GROWN_CONSTANT = 1 << 14
_DEEPEST_NARROWING = 16
# LiteRT takes these for quantized types, or has no kernels for them.
_WIDENED = dict.fromkeys((DType.INT8, DType.UINT8, DType.INT16, DType.UINT16), INT32) | {DType.UINT32: INT64}
_WITHOUT_INT64 = (Kind.DIV, Kind.FLOOR_DIV, Kind.POW, Kind.RANGE)
_WRAP_AROUND = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.REDUCE_PROD)
_NEVER_OVERFLOW = (Kind.DIV, Kind.FLOOR_DIV, Kind.FLOOR_MOD, Kind.RANGE, Kind.MAXIMUM, Kind.MINIMUM, Kind.SELECT_V2)
_KEEP_COUNTS = (
    *(Trait.RESHAPES, Trait.SLICES, Kind.CONCATENATION, Kind.GATHER, Kind.CAST),
    *(Kind.ADD, Kind.MUL, Kind.FLOOR_DIV, Kind.REDUCE_PROD),
)
_serial = itertools.count()


class _Numbering(Builder):
    """An op's position tells when it was made, and so whether that was inside a branch or a loop."""

    def several(
        self,
        kind: Kind,
        inputs: Sequence[Value],
        like: Sequence[Value],
        options: dict[str, Any],
        graphs: tuple[Graph, ...] = (),
    ) -> Op:
        made = super().several(kind, inputs, like, options, graphs)
        made.position = now()
        return made

    def copy_op(
        self, op: Op, inputs: Sequence[Value] | None = None, like: Sequence[Value] | None = None, **changes: Any
    ) -> Op:
        return self.several(op.kind, inputs or op.inputs, like or op.outputs, {**op.options, **changes}, op.graphs)


build = _Numbering()


def now() -> int:
    return next(_serial)


def tensor(given: Operand, dtype: DType = INT32) -> Value:
    return given if isinstance(given, Value) else build.constant(given, dtype)


def several(kind: Kind, operands: Sequence[Value], like: Sequence[Value], **options: Any) -> list[Value]:
    """An op as it is asked for. `like` has its results' types, and their shapes where inference finds none."""
    made = build.several(kind, operands, like, options)
    if kind is Kind.DEQUANTIZE or not made.plain:
        return list(made.outputs)
    known = [value.known for value in made.outputs if value.known is not None]
    largest = max(_LARGEST_GROWN_CONSTANT, sum(value.size for value in operands if value is not ABSENT))
    results = known or (fold.evaluate(made) if made.output.size <= largest else None)
    if not results or any(result.dtype == object for result in results):
        return list(made.outputs)
    return [build.constant(result, quant=value.quant) for result, value in zip(results, made.outputs, strict=True)]


def op(kind: Kind, *given: Operand, dtype: DType | None = None, shape: Shape = (), **options: Any) -> Value:
    """An op with one result, in types that LiteRT has kernels for. `shape` is for where inference finds none."""
    spec = TABLE[kind]
    places = range(len(given))[spec.data]
    own = next((each.dtype for at, each in enumerate(given) if at in places and isinstance(each, Value)), INT32)
    operands = [tensor(each, own if at in places else INT32) for at, each in enumerate(given)]
    working = _working_type(kind, own, [operands[at] for at in places])
    operands = [
        cast(each, working) if at in places and working is not own else each for at, each in enumerate(operands)
    ]
    result_type = BOOL if Trait.COMPARES in spec.traits else dtype
    [result] = several(kind, operands, [Value(working if result_type is None else result_type, shape)], **options)
    if result.buffer is None and Trait.MOVES not in spec.traits:
        _require_kernel(kind, working)
    if kind in _WRAP_AROUND and _is_small_size(result):
        result = cast(result, INT32)
    return cast(result, own) if result_type is None else result


def _working_type(kind: Kind, dtype: DType, data: Sequence[Value]) -> DType:
    moves = Trait.MOVES in TABLE[kind].traits
    if dtype is INT64 and any(value.buffer is None for value in data) and all(map(fits_int32, data)):
        return INT32 if moves or kind in _NEVER_OVERFLOW else dtype
    return dtype if moves else _WIDENED.get(dtype, dtype)


def _is_small_size(value: Value) -> bool:
    """Whether it is an int64 that follows from tensors' sizes, and that provably fits int32."""
    return value.dtype is INT64 and value.known is not None and within(bounds(value, _LONGEST_AXIS), type_limits(INT32))


def _require_kernel(kind: Kind, dtype: DType) -> None:
    if dtype in (DType.FLOAT64, DType.UINT64) or (dtype is INT64 and kind in _WITHOUT_INT64):
        raise CannotBuild(f"LiteRT has no {kind.name} for {dtype.label}")


def saturated(x: Value) -> Value:
    """Integers as int32, with the nearest end of its range for those beyond."""
    return cast(x if fits_int32(x) else clip(cast(x, INT64), -LARGEST_INT32, LARGEST_INT32), INT32)


def fits_int32(value: Value) -> bool:
    """Whether it is a small constant, or was widened from int32, as sizes and indices are."""
    if value.data is not None:
        return bool(np.all((value.data >= -LARGEST_INT32) & (value.data <= LARGEST_INT32)))
    widening = value.made_by(Kind.CAST)
    return value.dtype is INT32 or (widening is not None and widening.input.dtype in (INT32, BOOL))


def is_count(value: Value) -> bool:
    """Whether it is made of tensors' sizes and of constants by steps that give nothing negative."""
    found, seen = [value], set()
    for each in (each for each in found if each not in seen):
        seen.add(each)
        if each.dtype not in (INT32, INT64) or (each.data is not None and np.any(each.data < 0)):
            return False
        if step := each.made_by(*_KEEP_COUNTS):
            found += step.data_inputs
        elif each.data is None and not each.made_by(Kind.SHAPE):
            return False
    return True


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype is dtype:
        return x
    if (widening := x.made_by(Kind.CAST)) and x.dtype is INT64 and widening.input.dtype is INT32:
        return cast(widening.input, dtype)
    if dtype is INT32 and x.dtype is INT64:
        return _narrowed(x)
    return several(Kind.CAST, [x], [Value(dtype)])[0]


def _narrowed(wide: Value) -> Value:
    """The low 32 bits. Those of a sum or a product follow from the operands' own, so sizes need no int64 for them."""

    @cache
    def low_bits(x: Value, depth: int) -> Value:
        if (widening := x.made_by(Kind.CAST)) and widening.input.dtype is INT32:
            return widening.input
        step = x.made_by(*_WRAP_AROUND, Trait.RESHAPES, Trait.SLICES, Kind.CONCATENATION, Kind.GATHER)
        if step is None or x.known is None or not depth:
            return several(Kind.CAST, [x], [Value(INT32)])[0]
        operands = [low_bits(each, depth - 1) if each in step.data_inputs else each for each in step.inputs]
        return several(step.kind, operands, [Value(INT32, x.shape)], **step.options)[0]

    return low_bits(wide, _DEEPEST_NARROWING)


def _binary(kind: Kind, on_numbers: Callable[[Any, Any], Any], neutral: int | None, a: Any, b: Any) -> Any:
    if not isinstance(a, Value) and not isinstance(b, Value):
        return on_numbers(a, b)
    return a if isinstance(b, int | float) and b == neutral else op(kind, a, b)


add, sub = partial(_binary, Kind.ADD, operator.add, 0), partial(_binary, Kind.SUB, operator.sub, 0)
mul, div = partial(_binary, Kind.MUL, operator.mul, 1), partial(_binary, Kind.DIV, operator.truediv, 1)
floor_div = partial(_binary, Kind.FLOOR_DIV, operator.floordiv, 1)
maximum, minimum = partial(_binary, Kind.MAXIMUM, max, None), partial(_binary, Kind.MINIMUM, min, None)
less, greater, equal = partial(op, Kind.LESS), partial(op, Kind.GREATER), partial(op, Kind.EQUAL)
exp, log, sqrt = partial(op, Kind.EXP), partial(op, Kind.LOG), partial(op, Kind.SQRT)


def product(factors: Sequence[Any]) -> Any:
    return reduce(mul, sorted(factors, key=lambda factor: not isinstance(factor, Value)) or [1])


def negative(x: Value) -> Value:
    return op(Kind.NEG, x)


def absolute(x: Value) -> Value:
    return op(Kind.ABS, x) if x.dtype is FLOAT else op(Kind.MAXIMUM, x, op(Kind.SUB, 0, x)) if _is_signed(x) else x


def _is_signed(x: Value) -> bool:
    return not x.dtype.label.startswith("u")


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return op(Kind.MINIMUM, op(Kind.MAXIMUM, x, low), high)


def where(condition: Value, yes: Operand, no: Operand, dtype: DType = FLOAT) -> Value:
    """`dtype` is for where both choices are numbers."""
    is_typed = isinstance(yes, Value) or isinstance(no, Value)
    return op(Kind.SELECT_V2, condition, yes if is_typed else tensor(yes, dtype), no)


def reduced(kind: Kind, x: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
    return op(kind, x, list(axes), keep_dims=keep_dims) if axes else x


def unknown_shape(rank: int) -> Shape:
    return tuple(dims.unknown() for _ in range(rank))
