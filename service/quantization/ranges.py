"""The range that each float tensor is quantized to."""

from collections.abc import Container, Sequence

from service.analysis.matching import CLAMP_OPS, Interval, overlap, uniform
from service.ir.graph import Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType, Quant
from service.quantization.carried import Ranges

FIXED = {Kind.SOFTMAX: (0.0, 255 / 256), Kind.LOGISTIC: (0.0, 255 / 256), Kind.TANH: (-1.0, 127 / 128)}
"""The kernels of these ops prescribe the scale of their results."""
JOINS = (Kind.CONCATENATION, Kind.PACK)
_SELECT_OR_AVERAGE = (Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D, Kind.RESIZE_BILINEAR, Kind.MAXIMUM, Kind.MINIMUM)


def keeps_scale(op: Op) -> bool:
    """Whether the op's integer kernel needs one scale for its operands and its results."""
    if op.has(Trait.PADS) and (filler := op.optional(2)):
        # Before a maximum, the lowest step serves as well as any lower number.
        pool = op.output.sole_user
        return pool is not None and pool.kind is Kind.MAX_POOL_2D and (uniform(filler) or 0) < 0
    computed = any(value.buffer is None for value in op.data_inputs)
    return computed and op.kind is not Kind.FILL and (op.has(Trait.MOVES) or op.kind in _SELECT_OR_AVERAGE)


def step(limits: Interval, dtype: DType) -> float:
    low, high = min(limits[0], 0), max(limits[1], 1e-6)
    return (high - low) / 255 if dtype is DType.INT8 else max(-low, high) / 32767


def element_type(limits: Interval, dtype: DType) -> Value:
    """The type whose steps span the range. LiteRT's int16 is symmetric."""
    scale = step(limits, dtype)
    return Value(dtype, quant=Quant.of(scale, round(-128 - min(limits[0], 0) / scale) if dtype is DType.INT8 else 0))


def completed(graph: Graph, known: Ranges, in_float: Container[Value] = ()) -> Ranges:
    """With the ranges that follow from these, and one range for all tensors that share a scale."""
    ranges = dict(known)
    order = [op for op in graph.schedule() if op.plain and op.inputs and not op.graphs]
    _forwards(order, ranges)
    for op in reversed(order):
        joins = op.kind in (*JOINS, Kind.TRANSPOSE) or op.has(Trait.RESHAPES)
        if joins and op.output in ranges and op.output not in in_float:
            ranges |= {value: ranges[op.output] for value in op.data_inputs if value.sole_user and value.buffer is None}
    _forwards(order, ranges)
    return ranges


def _forwards(order: Sequence[Op], ranges: Ranges) -> None:
    for op in order:
        if op.kind in FIXED:
            ranges[op.output] = FIXED[op.kind]
        elif (keeps_scale(op) or op.kind in CLAMP_OPS) and all(
            v in ranges or v.data is not None for v in op.data_inputs
        ):
            given = [
                ranges[v] if v.data is None else (v.data.min(initial=0), v.data.max(initial=0)) for v in op.data_inputs
            ]
            union = float(min(low for low, _ in given)), float(max(high for _, high in given))
            if keeps_scale(op) and len(given) == 1:
                ranges |= dict.fromkeys(op.outputs, union)
            else:
                ranges.setdefault(op.output, overlap(union, CLAMP_OPS.get(op.kind, union)))
