"""The range that each float tensor is quantized to, be it calibrated or trained into the model."""

from collections.abc import Container, Sequence

import numpy as np

from service.analysis.matching import CLAMP_OPS, Interval, overlap, real, representable, uniform
from service.formats.tflite import sparse
from service.ir.graph import Graph, Model, Op, Value, redirect_producer, redirect_users
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, Buffer, DType, Quant

Ranges = dict[Value, Interval]
FIXED = {Kind.SOFTMAX: (0.0, 255 / 256), Kind.LOGISTIC: (0.0, 255 / 256), Kind.TANH: (-1.0, 127 / 128)}
"""The kernels of these ops prescribe the scale of their results."""
JOINS = (Kind.CONCATENATION, Kind.PACK)
_SELECT_OR_AVERAGE = (Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D, Kind.RESIZE_BILINEAR, Kind.MAXIMUM, Kind.MINIMUM)


def _grid(op: Op) -> tuple[Interval, float]:
    """A FAKE_QUANT's range, moved so that zero is one of its steps, and the step."""
    low, high = op.options["min"], op.options["max"]
    steps = 2 ** op.options["num_bits"] - 1 - op.options["narrow_range"]
    step = (high - low) / steps
    below = min(max(int(-low / step + 0.5), 0), steps)
    return (-below * step, (steps - below) * step), step


def _marked(op: Op) -> tuple[Value, Interval] | None:
    """The float tensor that `op` only gives back rounded, and the range that it rounds to."""
    if op.kind is Kind.FAKE_QUANT and op.options["min"] < op.options["max"] and 1 < op.options["num_bits"] <= 16:
        return op.input, _grid(op)[0]
    first = op.input.made_by(Kind.QUANTIZE) if op.kind is Kind.DEQUANTIZE else None
    if first and first.input.dtype is DType.FLOAT32 and op.input.quant and not op.input.quant.per_axis:
        return first.input, representable(op.input)
    return None


def _weights(op: Op) -> Array | None:
    if op.kind is Kind.DENSIFY:
        return sparse.dense(op.input)
    if op.kind is Kind.DEQUANTIZE and op.input.data is not None:
        return real(op.output)
    if op.kind is Kind.FAKE_QUANT and op.input.data is not None and _marked(op):
        limits, step = _grid(op)
        return np.asarray(np.floor(np.clip(op.input.data, *limits) / step + 0.5) * step)
    return None


def _bypass(graph: Graph, op: Op, source: Value) -> Value | None:
    """The tensor that is left of `source` and the op's result."""
    result = op.output
    if result.is_output and (source.is_output or source.producer is None):
        return None
    first = op.input.producer if op.input is not source else None
    graph.remove(op)
    if first is not None and not first.output.users and not first.output.is_output:
        graph.remove(first)
    if not result.is_output:
        redirect_users(result, source)
        return source
    redirect_producer(source, result)
    redirect_users(source, result)
    return result


def strip_trained_ranges(model: Model) -> Ranges:
    """Leave plain float ops on float32 weights, and return the ranges that stood between them."""
    ranges: Ranges = {}
    count = len(list(model.ops()))
    for graph in model.graphs:
        for op in (op for op in graph.schedule() if op in graph.ops and op.inputs and not op.defect):
            if (numbers := _weights(op)) is not None:
                graph.remove(op)
                op.output.buffer = Buffer.of(numbers.astype(op.output.dtype.numpy))
            elif op.plain and (marked := _marked(op)) and (kept := _bypass(graph, op, marked[0])):
                low, high = ranges.pop(marked[0], marked[1])
                ranges[kept] = min(low, marked[1][0]), max(high, marked[1][1])
    model.edited |= len(list(model.ops())) < count
    infer(model)
    return ranges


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
