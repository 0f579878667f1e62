"""Ranges that a model carries, as FAKE_QUANT or as QUANTIZE and DEQUANTIZE around float ops."""

import numpy as np

from service.analysis.matching import Interval, real, representable
from service.formats.tflite import sparse
from service.ir.graph import Graph, Model, Op, Value, redirect_producer, redirect_users
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.types import Array, Buffer, DType

Ranges = dict[Value, Interval]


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


def strip(model: Model) -> Ranges:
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
