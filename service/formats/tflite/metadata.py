"""Metadata that speaks of the graph, and so must be rewritten when the graph changes."""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from service.formats.tflite.extras import GraphExtras
from service.ir.graph import Model, Op, Value
from service.ir.releases import oldest_runtime, release_text
from service.ir.types import Buffer

MEMORY_PLAN = "OfflineMemoryAllocation"
PLACEMENT = "graphopt_placement"
DIMENSION_NAMES = "graphopt_dimensions"
_CONTROL_EDGES = "model_control_dependencies"
_REDUCED_PRECISION = "reduced_precision_support"
_RUNTIME = "min_runtime_version"
_CONTROL_EDGES_FORMAT = 1


def read_control_edges(model: Model) -> None:
    """The format: a version, then for each subgraph a list of (earlier op, later op), all as varints."""
    for name, buffer in model.metadata:
        if name != _CONTROL_EDGES:
            continue
        numbers = _varints(buffer.bytes)
        try:
            if next(numbers) != _CONTROL_EDGES_FORMAT or next(numbers) != len(model.graphs):
                raise IndexError
            for graph in model.graphs:
                ops = list(graph.ops)
                for _ in range(next(numbers)):
                    # Op indices are zigzag-coded, which doubles them.
                    earlier, later = ops[next(numbers) // 2], ops[next(numbers) // 2]
                    earlier.ordered = later.ordered = True
                    graph.extras.control_edges.append((earlier, later))
        except (StopIteration, IndexError):
            model.untouchable.append(f"Its {_CONTROL_EDGES} metadata cannot be read")


def read_dimension_names(model: Model) -> None:
    """The format is JSON: for each input of the main graph, a name for each dimension, or none at all."""
    for buffer in (buffer for name, buffer in model.metadata if name == DIMENSION_NAMES):
        with suppress(ValueError, TypeError, RecursionError):
            for value, names in list(zip(model.graphs[0].inputs, json.loads(bytes(buffer.bytes)), strict=True)):
                if value.declared and len(names) == value.rank:
                    value.declared = value.declared._replace(names=tuple(map(str, names)))


def _dimension_names(model: Model) -> list[tuple[str, ...]]:
    declared = (value.declared for value in model.graphs[0].inputs)
    return [each.names if each and -1 in each.signature else () for each in declared]


def _varints(data: memoryview) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80 or shift > 35:
            yield number
            number = shift = 0


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _control_edges(model: Model, orders: list[list[Op]]) -> bytes:
    numbers = [_CONTROL_EDGES_FORMAT, len(model.graphs)]
    for graph, order in zip(model.graphs, orders, strict=True):
        edges = (graph.extras or GraphExtras()).control_edges
        turn = {op: index for index, op in enumerate(order)}
        kept = [edge for edge in edges if all(op in turn for op in edge)]
        numbers += [len(kept), *(2 * turn[op] for edge in kept for op in edge)]
    return b"".join(map(_varint, numbers))


def placement(orders: list[list[Op]]) -> bytes:
    def partitions(order: list[Op]) -> Iterator[dict[str, object]]:
        for device, run in groupby(range(len(order)), lambda index: order[index].device):
            indices = list(run)
            yield {"device": device, "first_op": indices[0], "ops": len(indices)}

    return json.dumps({"format": 1, "subgraphs": [list(partitions(order)) for order in orders]}).encode()


def with_fp16_arithmetic(model: Model) -> None:
    """Allow XNNPACK to compute and to add up in fp16, on processors that have it."""
    others = [entry for entry in model.metadata if entry[0] != _REDUCED_PRECISION]
    model.metadata, model.edited = [*others, (_REDUCED_PRECISION, Buffer(b"fp16accfp16"))], True


def current(model: Model, orders: list[list[Op]], tensors: list[Value]) -> list[tuple[str, Buffer]]:
    """The model's metadata, true of the file about to be written."""
    if not model.edited:
        return model.metadata

    def rewritten(name: str, buffer: Buffer) -> Buffer:
        if name == _RUNTIME:
            return Buffer(release_text(oldest_runtime(model.ops())).encode().ljust(16, b"\0"))
        if name == _CONTROL_EDGES:
            return Buffer(_control_edges(model, orders))
        if name == MEMORY_PLAN:
            # Lifetimes may have changed, so no offset from the file is safe. -1 leaves a tensor to the runtime.
            offsets = [model.graphs[0].offsets.get(value, -1) for value in tensors]
            return Buffer(bytes(buffer.bytes[:8]) + struct.pack(f"<{len(offsets) + 1}i", len(offsets), *offsets))
        if name == DIMENSION_NAMES:
            return Buffer(json.dumps(_dimension_names(model), separators=(",", ":")).encode())
        return Buffer(placement(orders)) if name == PLACEMENT else buffer

    applies = {PLACEMENT: all(op.device for op in model.ops()), DIMENSION_NAMES: any(_dimension_names(model))}
    return [(name, rewritten(name, buffer)) for name, buffer in model.metadata if applies.get(name, True)]
