"""The readable text form of the IR."""

import json

from service.ir.dims import shape_text
from service.ir.graph import ABSENT, Graph, Model, Op, Value
from service.ir.types import Activation, Padding

_LONGEST_INLINE = 8
_NAMED_OPTIONS = {"padding": Padding, "fused_activation_function": Activation}
_USUAL = {"dilation_d_factor": 1, "dilation_h_factor": 1, "dilation_w_factor": 1, "pot_scale_int16": True}


def printable(text: str) -> str:
    """Text from a model, with control characters and undecodable bytes written as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def type_text(value: Value) -> str:
    text = value.dtype.label + (shape_text(value.shape) if value.ranked else "[*]")
    if value.quant is None:
        return text
    if value.quant.per_axis:
        return f"{text}{{{len(value.quant.scales)} scales on axis {value.quant.axis}}}"
    return f"{text}{{{value.quant.scales[0]:.6g},{(*value.quant.zero_points, 0)[0]}}}"


def constant_text(value: Value) -> str | None:
    """A small constant's contents."""
    data = value.data if value.buffer is not None and len(value.buffer) <= 8 * _LONGEST_INLINE else None
    if data is None or data.size > _LONGEST_INLINE or value.quant is not None:
        return None
    entries = ",".join(f"{x:.6g}" if isinstance(x, float) else str(x) for x in data.ravel().tolist())
    return f"[{entries}]" if data.ndim else entries


def options_text(op: Op) -> str:
    shown = []
    for name, setting in op.options.items():
        if name in _NAMED_OPTIONS and isinstance(setting, int) and 0 <= setting < len(_NAMED_OPTIONS[name]):
            if setting or name == "padding":
                shown.append(
                    f"{name.removeprefix('fused_').removesuffix('_function')}={_NAMED_OPTIONS[name](setting).name}"
                )
        elif (setting or name == "axis") and setting != _USUAL.get(name):
            plain = f"{setting:.6g}" if isinstance(setting, float) else printable(str(setting))
            shown.append(f"{name}={plain if len(plain) <= 40 else plain[:37] + '...'}")
    shown += [f"@{callee.id}" for callee in op.graphs]
    return " ".join(shown)


def operand_text(value: Value) -> str:
    if value is ABSENT:
        return "none"
    return f"%{value.id}" if value.buffer is None else constant_text(value) or f"const {type_text(value)}"


def op_text(op: Op) -> str:
    options = options_text(op)
    results = ", ".join(f"%{value.id}: {type_text(value)}" for value in op.outputs)
    call = f"{printable(op.label)}({', '.join(map(operand_text, op.inputs))})" + (f" {options}" if options else "")
    return f"{results} = {call}" if results else call


def _named(value: Value) -> str:
    return f"%{value.id} {json.dumps(value.name)}: {type_text(value)}"


def graph_text(graph: Graph) -> str:
    lines = [f"graph @{graph.id} {json.dumps(graph.name)}({', '.join(map(_named, graph.inputs))}):"]
    lines += [f"  {op_text(op)}" for op in graph.schedule()]
    return "\n".join([*lines, f"  return {', '.join(map(_named, graph.outputs))}"])


def model_text(model: Model) -> str:
    signatures = [f"signature {json.dumps(signature.key)} -> @{signature.graph.id}" for signature in model.signatures]
    return "\n".join([*signatures, *map(graph_text, model.graphs)]) + "\n"
