"""Giving a model an interface that LiteRT.js can call."""

from service.interface.editor import Editor, settle
from service.interface.forms import reformed
from service.ir.graph import Model, Value
from service.ir.kinds import Kind
from service.ir.types import DType

TYPES = (DType.FLOAT32, DType.INT32, DType.UINT8)
_QUANTIZED = (DType.INT8, DType.INT16)
_AS_FLOAT = (DType.FLOAT16, DType.FLOAT64)
_AS_INT = (DType.BOOL, DType.INT8, DType.INT16, DType.INT64, DType.UINT16, DType.UINT32)


def _outer(value: Value) -> Value | None:
    if value.dtype in (_QUANTIZED if value.quant else _AS_FLOAT):
        return Value(DType.FLOAT32, value.shape)
    return Value(DType.INT32, value.shape) if value.dtype in _AS_INT and not value.quant else None


def _conversion(edit: Editor, value: Value, like: Value) -> Value:
    kind = Kind.DEQUANTIZE if value.quant else Kind.QUANTIZE if like.quant else Kind.CAST
    return edit.op(kind, value, like=like)


def adapt(model: Model) -> list[str]:
    """Add an op at each input and output of a type that a browser lacks. Returns those types."""
    ends = reformed(model, _outer, _conversion)
    settle(model, "interface")
    return sorted({old.dtype.label for old in ends.values()})
