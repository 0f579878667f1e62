"""Weights in fp16."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from service.ir.builder import Builder
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Buffer, DType
from service.quantization.layers import halvable


def halve(model: Model, layers: Iterable[Op]) -> None:
    """A constant that a float layer also reads stays as it is."""
    chosen = set(layers)

    @cache
    def halved(buffer: Buffer) -> Buffer:
        return Buffer.of(np.frombuffer(buffer.bytes, np.float32).astype(np.float16))

    for graph in model.graphs:
        for op in [op for op in graph.schedule() if op in chosen]:
            for value in (value for value in halvable(op) if chosen.issuperset(value.users)):
                stored = Value(DType.FLOAT16, value.shape, buffer=halved(value.buffer), id=model.new_id())
                unpack = Builder().several(Kind.DEQUANTIZE, [stored], [value], {})
                unpack.outputs, unpack.id, unpack.position, value.buffer = (value,), model.new_id(), op.position, None
                graph.add(unpack)
    model.edited = True
