"""Metadata that speaks of the graph, and so must be rewritten when the graph changes."""

import struct
from collections.abc import Iterator

from service.formats.tflite.extras import GraphExtras
from service.ir.graph import Model, Op
from service.ir.releases import oldest_runtime, release_text
from service.ir.types import Buffer

MEMORY_PLAN = "OfflineMemoryAllocation"
_CONTROL_EDGES = "model_control_dependencies"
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


def current(model: Model, orders: list[list[Op]], tensor_count: int) -> list[tuple[str, Buffer]]:
    """The model's metadata, true of the file about to be written."""
    if not model.edited:
        return model.metadata

    def rewritten(name: str, buffer: Buffer) -> Buffer:
        if name == _RUNTIME:
            return Buffer(release_text(oldest_runtime(model.ops())).encode().ljust(16, b"\0"))
        if name == _CONTROL_EDGES:
            return Buffer(_control_edges(model, orders))
        if name == MEMORY_PLAN:
            # Lifetimes have changed, so no old offset is safe; -1 leaves a tensor to the runtime's planner.
            offsets = struct.pack(f"<{tensor_count + 1}i", tensor_count, *[-1] * tensor_count)
            return Buffer(bytes(buffer.bytes[:8]) + offsets)
        return buffer

    return [(name, rewritten(name, buffer)) for name, buffer in model.metadata]
