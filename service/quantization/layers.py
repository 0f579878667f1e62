"""Which ops a mode quantizes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from service.analysis import linear_layers
from service.ir.graph import Model, Op, Value, redirect_producer, redirect_users
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.quantization.carried import Ranges
from service.quantization.followers import can_follow

STATIC_BITS = {"int8": 8, "int16x8": 16}
WITH_WEIGHTS = (
    *(Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.TRANSPOSE_CONV, Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL),
    Kind.EMBEDDING_LOOKUP,
)
_ON_INTEGERS = (
    *WITH_WEIGHTS[:-1],
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.MEAN, Kind.SUM, Kind.RSQRT, Kind.SQUARED_DIFFERENCE, Kind.MAXIMUM, Kind.RELU),
    *(Kind.SOFTMAX, Kind.LOGISTIC, Kind.TANH, Kind.GELU, Kind.HARD_SWISH),
)
# A constant with fewer elements would save fewer bytes than the op that unpacks it takes.
_LEAST_HALVED = 128
# A mask, which one scale cannot hold beside ordinary numbers.
_MASK = 1e7


def weights(op: Op) -> list[Value]:
    return [value for value in dict.fromkeys(op.inputs) if value.dtype is DType.FLOAT32 and value.data is not None]


def largest(value: Value) -> float:
    assert value.data is not None
    return float(np.maximum(value.data.max(initial=0), -value.data.min(initial=0)))


def halvable(op: Op) -> list[Value]:
    limit = float(np.finfo(np.float16).max)
    found = weights(op) if op.plain and not op.graphs else []
    return [value for value in found if value.size >= _LEAST_HALVED and not value.is_output and largest(value) <= limit]


def _has_ranges(op: Op, ranges: Ranges) -> bool:
    tensors = (*op.data_inputs, *op.outputs) if op.has(Trait.PADS) else op.inputs + op.outputs
    floats = [value for value in tensors if value.dtype is DType.FLOAT32]
    sizes = (largest(v) if v.data is not None else max(map(abs, ranges.get(v, (np.inf,)))) for v in floats)
    return op.plain and op.output.dtype is DType.FLOAT32 and all(size < _MASK for size in sizes)


def _has_constant_weights(op: Op) -> bool:
    return all(value.data is not None for value in filter(None, (op.inputs[1], linear_layers.bias_operand(op))))


def of_model(model: Model, mode: str, ranges: Ranges) -> list[Op]:
    """The ops that round something of their own."""
    ops = [op for graph in model.graphs for op in graph.schedule()]
    if mode == "fp16":
        return list(filter(halvable, ops))
    if mode == "dynamic":
        return [op for op in ops if op.plain and op.kind in WITH_WEIGHTS and op.inputs[1] in weights(op)]
    tables = (op for op in ops if op.kind is Kind.GATHER and op.plain and op.input.buffer is not None)
    computing = (op for op in ops if op.kind in _ON_INTEGERS and op.plain)
    # Kernels want symmetric weights, and a computed tensor's range is not.
    able = (op for op in computing if not op.has(Trait.LINEAR) or _has_constant_weights(op))
    return [op for op in (*able, *tables) if _has_ranges(op, ranges)]


def following(model: Model, layers: Collection[Op], mode: str, ranges: Ranges) -> set[Op]:
    """The other ops to quantize: where a quantized op feeds them, or is all that they feed."""
    chosen = set(layers)
    for graph in model.graphs:
        able = [
            op for op in graph.schedule() if op.plain and op.inputs and can_follow(op, mode) and _has_ranges(op, ranges)
        ]
        for op in able:
            if any(value.producer in chosen for value in op.data_inputs):
                chosen.add(op)
        for op in reversed(able):
            readers = {user for value in op.outputs for user in value.users}
            if readers and readers <= chosen:
                chosen.add(op)
    return chosen.difference(layers)


def flatten_biases(model: Model) -> None:
    """A scale for each channel needs the channels on the first axis."""
    for op in (op for op in model.ops() if op.plain and op.has(Trait.LINEAR)):
        bias = linear_layers.bias_operand(op)
        if bias and bias.buffer is not None and bias.rank != 1:
            flat = Value(bias.dtype, (bias.size,), buffer=bias.buffer, name=bias.name, id=model.new_id())
            op.inputs = tuple(flat if value is bias else value for value in op.inputs)
            del bias.users[op]
            flat.users[op] = None


def shield_outputs(model: Model, carried: Ranges) -> None:
    """Each float output gets a CAST that changes nothing. The quantizer changes the type of one that ops also read."""
    for graph in model.graphs:
        for output in dict.fromkeys(graph.outputs):
            if output.dtype is DType.FLOAT32 and output.producer is not None:
                inner = replace(output, id=model.new_id(), is_output=False, users={})
                redirect_users(output, inner)
                redirect_producer(output, inner)
                position = inner.producer.position if inner.producer else 0
                graph.add(Op(Kind.CAST, (inner,), (output,), id=model.new_id(), position=position))
                carried |= {inner: carried.pop(output)} if output in carried else {}
