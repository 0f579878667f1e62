"""Telling ops apart by what matters to a kernel, whatever their weights hold."""

import hashlib

from service.ir.dims import shape_text
from service.ir.graph import Op


def form(op: Op) -> str:
    """A digest of all that a back end's verdict on one op, or its speed, is likely to depend on."""
    tensors = [(v.dtype.label, shape_text(v.shape), v.is_weight, v.buffer is None) for v in op.inputs + op.outputs]
    settings = [bytes(v.buffer.bytes) for v in op.inputs if v.buffer and v.dtype.label == "int32" and v.size <= 16]
    options = sorted(f"{name}={setting}" for name, setting in op.options.items() if setting)
    return hashlib.sha256(repr((op.label, options, tensors, settings)).encode()).hexdigest()[:16]
