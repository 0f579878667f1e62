"""Computing an op's outputs ahead of time, where numpy gives what LiteRT would."""

import numpy as np

from service.ir import dims
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.table import Trait
from service.ir.types import CLAMPS, Array, DType

SIZE_TYPES = (DType.INT32, DType.INT64)
# Kernels for narrower types saturate or round in their own ways.
_ARITHMETIC_TYPES = {DType.FLOAT32, DType.FLOAT16, DType.FLOAT64, DType.BOOL, *SIZE_TYPES}
_EXACT_ON_ANY_TYPE = {Kind.CAST, Kind.BITWISE_XOR, Kind.MAXIMUM, Kind.MINIMUM}


def evaluate(op: Op) -> list[Array] | None:
    """The outputs' contents, or None where they are not known. Entries may be dynamic sizes."""
    if op.kind in (Kind.SHAPE, Kind.RANK):
        return [_typed(np.array(op.input.shape if op.kind is Kind.SHAPE else op.input.rank, object), op.output)]
    operands = [value for value in op.inputs if value is not ABSENT]
    if op.spec.evaluate is None or any(value.buffer is None and value.known is None for value in operands):
        return None
    arrays = [contents for value in operands if (contents := value.contents) is not None]
    readable = all(value.is_static and value.dtype.numpy is not None for value in op.outputs)
    if len(arrays) < len(operands) or not readable or not _numpy_agrees(op, operands):
        return None
    if any(array.dtype == object for array in arrays):
        if not op.has(Trait.SIZES) or op.activation or any(value.dtype not in SIZE_TYPES for value in op.outputs):
            return None
        arrays = [
            array.astype(object) if value in op.data_inputs else array
            for value, array in zip(operands, arrays, strict=True)
        ]
    try:
        # Kernels disagree on division by zero and on overflow, so such ops are left to them.
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            computed = op.spec.evaluate(op, *arrays)
            if op.activation:
                computed = np.clip(computed, *CLAMPS[op.activation])
            results = computed if isinstance(computed, list) else [computed]
            return [_typed(np.asarray(result), value) for result, value in zip(results, op.outputs, strict=True)]
    except (Unknown, ShapeError, ArithmeticError, ValueError, IndexError, TypeError):
        return None


def _numpy_agrees(op: Op, operands: list[Value]) -> bool:
    if op.activation and not (op.has(Trait.CLAMPS) and op.activation in CLAMPS):
        return False
    if op.has(Trait.MOVES) or op.kind in (Kind.QUANTIZE, Kind.DEQUANTIZE):
        return True
    any_type = op.kind in _EXACT_ON_ANY_TYPE or op.has(Trait.COMPARES)
    return all(
        value.quant is None and (any_type or value.dtype in _ARITHMETIC_TYPES) for value in (*operands, *op.outputs)
    )


def _typed(array: Array, like: Value) -> Array:
    array = array.reshape(dims.example(like.shape))
    if array.dtype == object and dims.static(array.flat) is None:
        return array
    return array.astype(like.dtype.numpy, copy=False)
