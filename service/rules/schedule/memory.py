"""A small arena for TFLite Micro: the order of the ops, and where each tensor lies."""

import struct
from collections.abc import Callable

from service.analysis import arenas
from service.analysis.arenas import Block
from service.formats.tflite.metadata import MEMORY_PLAN
from service.ir.graph import Model
from service.ir.types import Buffer
from service.rewrite import ignored_by_litert, model_rule

# Both searches take time with the square of the count. No microcontroller holds a graph near this size.
_MOST_OPS = 4000
_LARGEST_OFFSET = (1 << 31) - 1
_PLAN_HEADER = struct.pack("<2i", 1, 0)


def _largest_first(block: Block) -> tuple[int, ...]:
    """The runtime's own planner."""
    return -block.size, -next(iter(block.places)).id


_PACKINGS: list[Callable[[Block], tuple[int, ...]]] = [
    _largest_first,
    lambda block: (-block.size, block.first),
    lambda block: (-block.size * (block.last - block.first + 1),),
    lambda block: (block.first - block.last, -block.size),
    lambda block: (block.first,),
    lambda block: (-block.last,),
    # Stripes fill a result from its start as they free their source from its start, so the result belongs below.
    lambda block: (0, -block.last) if len(block.parts) > 2 else (1, -block.size),
]


@model_rule
def order_for_memory(model: Model) -> str | None:
    """Ops run in the order that keeps the fewest bytes alive at once."""
    saved = 0
    for graph in (graph for graph in model.graphs if len(graph.ops) <= _MOST_OPS):
        order = arenas.frugal_order(graph)
        old, new = (arenas.peak(graph, each, shares=False) for each in (graph.schedule(), order))
        if new < old:
            graph.reorder(order)
            saved += old - new
    return f"The peak is {saved:,} bytes lower." if saved else None


@ignored_by_litert
@model_rule
def plan_memory(model: Model) -> str | None:
    """The file says where each tensor lies in the arena, if that packs them tighter than TFLite Micro's planner."""
    graph = model.graphs[0]
    if graph.offsets or len(graph.ops) > _MOST_OPS or not all(value.is_static for value in graph.values()):
        return None
    order = graph.schedule()
    usual = arenas.extent(arenas.first_fit(arenas.blocks(graph, order, False), _largest_first))
    shared = arenas.blocks(graph, order, True)
    best = min((arenas.first_fit(shared, key) for key in _PACKINGS), key=arenas.extent)
    if arenas.extent(best) >= min(usual, _LARGEST_OFFSET):
        return None
    graph.offsets = {value: offset + at for block, offset in best.items() for value, at in block.places.items()}
    model.metadata = [entry for entry in model.metadata if entry[0] != MEMORY_PLAN]
    model.metadata.append((MEMORY_PLAN, Buffer(_PLAN_HEADER)))
    return f"Tensors take {arenas.extent(best):,} bytes, where the runtime would take {usual:,}."
