"""Few partitions, once each op has its device."""

import heapq
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby

from service.formats.tflite import metadata
from service.ir.graph import Graph, Model, Op
from service.ir.types import Buffer
from service.rewrite import model_rule


def runs(graph: Graph, side: Callable[[Op], Hashable], start: Hashable = None) -> Iterator[list[Op]]:
    """The ops in an order that stays on one side for as long as it can, which is how LiteRT makes partitions."""
    dependencies = graph.dependencies()
    turn = {op: index for index, op in enumerate(graph.schedule())}
    waiting = {op: len(earlier) for op, earlier in dependencies.items()}
    followers: dict[Op, list[Op]] = {op: [] for op in dependencies}
    ready: dict[Hashable, list[tuple[int, Op]]] = {side(op): [] for op in dependencies}
    for op, earlier in dependencies.items():
        for other in earlier:
            followers[other].append(op)
        if not earlier:
            heapq.heappush(ready[side(op)], (turn[op], op))
    while any(ready.values()):
        queue = ready.get(start) or min(filter(None, ready.values()), key=lambda queue: queue[0][0])
        run, start = [], None
        while queue:
            run.append(heapq.heappop(queue)[1])
            for follower in followers[run[-1]]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready[side(follower)], (turn[follower], follower))
        yield run


def fewest_runs(graph: Graph) -> list[list[Op]]:
    """Weights are unpacked just before their first reader, whichever run that is in."""

    def with_weights(op: Op) -> Iterator[Op]:
        if op not in seen:
            seen.add(op)
            for value in (value for value in op.inputs if value.is_weight):
                yield from with_weights(value.producer) if value.producer else ()
            yield op

    orders = []
    for first in dict.fromkeys(op.device for op in graph.schedule()):
        seen: set[Op] = set()
        sides = {op: first if op.unpacks_weights else op.device for op in graph.ops}
        merged = runs(graph, sides.__getitem__, first)
        lazy = [op for run in merged for op in run if not op.unpacks_weights or op.output.is_output]
        order = [each for op in [*lazy, *graph.schedule()] for each in with_weights(op)]
        orders.append(by_device(order))
    return min(orders, key=len, default=[])


def by_device(order: list[Op]) -> list[list[Op]]:
    return [list(run) for _, run in groupby(order, lambda op: op.device)]


@model_rule
def group_by_device(model: Model) -> str | None:
    """Ops of one device follow one another where they can, and the model's metadata lists the partitions."""
    if not all(op.device for op in model.ops()):
        return None
    for graph in model.graphs:
        fewest = fewest_runs(graph)
        if len(fewest) < len(by_device(graph.schedule())):
            graph.reorder(op for run in fewest for op in run)
    orders = [graph.schedule() for graph in model.graphs]
    listed = metadata.placement(orders)
    if any(name == metadata.PLACEMENT and buffer.bytes == listed for name, buffer in model.metadata):
        return None
    model.metadata = [entry for entry in model.metadata if entry[0] != metadata.PLACEMENT]
    model.metadata.append((metadata.PLACEMENT, Buffer(listed)))
    return f"Partitions: {sum(len(by_device(order)) for order in orders)}."
