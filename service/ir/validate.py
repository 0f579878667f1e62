"""Finding what is wrong with a model. Structural corruption is refused; other defects become warnings."""

import math

from service.errors import InvalidModel
from service.ir import dims
from service.ir.graph import ABSENT, Cycle, Declared, Graph, Model, Op, Value
from service.ir.infer import infer
from service.ir.table import Trait
from service.ir.text import printable
from service.ir.types import DType

MAX_RANK = 32
_MAX_ELEMENTS = 1 << 48


def validate(model: Model) -> None:
    """Infer shapes, add to `model.warnings`, and mark what rules must leave alone."""
    for graph in model.graphs:
        _check_order(model, graph)
        for value in graph.values():
            if defect := _tensor_defect(value):
                value.exotic = True
                model.warnings.append(f"Tensor {printable(value.name) or value.id!r}: {defect}.")
    infer(model)
    for graph in model.graphs:
        for op in graph.ops:
            if not op.defect and (defect := _op_defect(op)):
                op.defect, op.plain = defect, False
            if op.defect:
                model.warnings.append(f"{describe(graph, op)}: {op.defect}. It is left alone.")


def describe(graph: Graph, op: Op) -> str:
    where = f"Op {op.position} ({printable(op.label)}"
    named = next((f", making {printable(value.name)!r}" for value in op.outputs if value.name), "")
    return f"{where}{named}) of subgraph {graph.id}"


def _check_order(model: Model, graph: Graph) -> None:
    try:
        order = graph.schedule()
    except Cycle as cycle:
        op = _on_the_cycle(cycle.ops)
        raise InvalidModel(
            f"{describe(graph, op)} is on a cycle: it needs its own result. Export the model again."
        ) from None
    inputs = set(graph.inputs)
    for scheduled, op in zip(order, graph.ops, strict=True):
        if scheduled is not op:
            model.untouchable.append(f"{describe(graph, op)} runs before the op that makes its operand")
            return
        for value in op.outputs:
            if value is not ABSENT and (value.producer is not op or value in inputs or value.buffer is not None):
                model.untouchable.append(f"{describe(graph, op)} writes a tensor that has another source too")
                return


def _on_the_cycle(stuck: list[Op]) -> Op:
    waiting, seen, op = set(stuck), set(), stuck[0]
    while op not in seen:
        seen.add(op)
        op = next((value.producer for value in op.inputs if value.producer in waiting and value.producer), op)
    return op


def _tensor_defect(value: Value) -> str | None:
    if value.exotic:
        return None
    if value.rank > MAX_RANK:
        return f"its rank, {value.rank}, is over {MAX_RANK}"
    if math.prod(filter(None, dims.example(value.shape))) > _MAX_ELEMENTS:
        return f"its shape, {dims.shape_text(value.shape)}, is larger than any memory"
    if value.buffer is not None and value.dtype.bits:
        needed = -(-value.size * value.dtype.bits // 8)
        if not value.is_static or len(value.buffer) < needed:
            return f"it holds {len(value.buffer)} bytes, which do not fill the shape {dims.shape_text(value.shape)}"
    quant = value.quant
    if quant is None:
        return None
    if len(quant.zero_points) != len(quant.scales):
        return f"it has {len(quant.scales)} scales and {len(quant.zero_points)} zero points"
    if quant.per_axis and not 0 <= quant.axis < value.rank:
        return f"its quantized dimension, {quant.axis}, is outside [0, {value.rank})"
    if quant.per_axis and not dims.may_be_equal((value.shape[quant.axis],), (len(quant.scales),)):
        return f"it has {len(quant.scales)} scales for a dimension of size {value.shape[quant.axis]}"
    if value.buffer is None and value.dtype is not DType.INT32 and not 0 < min(quant.scales) < float("inf"):
        return "its scale is not a positive number"
    return None


def _op_defect(op: Op) -> str | None:
    if op.spec.shape is None:
        return None
    if op.has(Trait.BROADCASTS) and len({value.dtype for value in op.data_inputs}) > 1:
        return "its operands have different types"
    bias = op.optional(op.spec.operands[0]) if op.has(Trait.LINEAR) else None
    if bias and bias.is_static and op.output.is_static and op.output.rank and bias.size != op.output.shape[-1]:
        return f"its bias has {bias.size} entries for {op.output.shape[-1]} channels"
    for value in op.outputs:
        declared = value.declared or Declared(())
        is_stated = declared.shape and -1 not in declared.signature + declared.shape
        if is_stated and value.is_static and declared.shape != value.shape:
            return f"it makes {dims.shape_text(value.shape)}, and the file says {dims.shape_text(declared.shape)}"
    return None
