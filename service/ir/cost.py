"""What a graph costs to run, counted from its shapes. Dynamic dimensions count at their stored size."""

from api_schemas.placement import InferenceType
from service.ir import dims
from service.ir.graph import ABSENT, Graph, Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType

BYTES_PER_OP = 256
"""About what an op, its result and their names take up in the file."""

_QUANTIZED: dict[DType | None, InferenceType] = {DType.INT8: "int8", DType.UINT8: "uint8", DType.INT16: "int16"}


def multiply_adds(op: Op) -> int:
    if op.defect or not all(value.ranked for value in op.inputs + op.outputs):
        return 0
    if op.kind is Kind.BATCH_MATMUL:
        return op.output.size * dims.example(op.input.shape)[-2 if op.options["adj_x"] else -1]
    if op.has(Trait.LINEAR):
        sliding = op.input if op.kind is Kind.TRANSPOSE_CONV else op.output
        channels = dims.example(sliding.shape[-1:] or (1,))[0]
        return sliding.size // max(channels, 1) * op.inputs[1].size
    return 0


def peak_activation_bytes(graph: Graph) -> int:
    """The most bytes of computed tensors that are alive at once, in execution order."""
    order = graph.schedule()
    last_use = {value: op for op in order for value in op.outputs + op.inputs}
    alive = {value: value.nbytes for value in graph.inputs}
    peak = total = sum(alive.values())
    for op in order:
        for value in op.outputs:
            if value is not ABSENT and not value.is_weight:
                alive[value] = value.nbytes
                total += alive[value]
        peak = max(peak, total)
        for value in op.inputs + op.outputs:
            if last_use[value] is op and not value.is_output:
                total -= alive.pop(value, 0)
    return peak


def inference_type(op: Op) -> InferenceType:
    """The arithmetic that an op does."""
    tensors = [value for value in op.inputs + op.outputs if value.buffer is None]
    if any(value.dtype.is_float for value in op.outputs):
        has_integer_weights = any(value.buffer is not None and value.quant is not None for value in op.inputs)
        if has_integer_weights and not op.has(Trait.UNPACKS):
            return "hybrid"
    quantized = next((value.dtype for value in tensors if value.quant is not None), None)
    if quantized in _QUANTIZED:
        return _QUANTIZED[quantized]
    return "float" if any(value.dtype.is_float for value in tensors) else "other"
