"""The good places to cut a graph: where few tensors carry all that its layers have computed."""

from collections.abc import Callable
from typing import NamedTuple

from service.ir.cost import multiply_adds
from service.ir.graph import Graph, Value
from service.ir.table import Trait

_MOST = 32
_MOST_HEADS = 12


class Place(NamedTuple):
    tensors: list[Value]
    work_before: float
    """The share of the graph's multiply-adds."""


def places_to_cut(graph: Graph, can_be_named: Callable[[Value], bool]) -> list[Place]:
    """Between two layers, the smallest tensor that alone leads on. At the end, the results of the last layers.

    What comes from the inputs without any layer, as a mask does, may pass beside a cut: both parts can compute it.
    """

    def can_be_an_end(value: Value) -> bool:
        return value.ranked and bool(value.dtype.bits) and not value.is_output and can_be_named(value)

    def named(value: Value) -> Value:
        while not can_be_named(value) and value.sole_user and value.sole_user.has(Trait.MOVES):
            value = value.sole_user.output
        return value

    order = graph.schedule()
    total, done = sum(map(multiply_adds, order)), 0
    last_use = {value: op for op in order for value in op.inputs}
    alive: dict[Value, None] = {}
    narrowest: dict[int, Value] = {}
    for op in order:
        done += multiply_adds(op)
        if multiply_adds(op) or not alive.keys().isdisjoint(op.inputs):
            alive.update(dict.fromkeys(value for value in op.outputs if value.users or value.is_output))
        for value in (value for value in op.inputs if last_use[value] is op and not value.is_output):
            alive.pop(value, None)
        if len(alive) == 1 and can_be_an_end(only := next(iter(alive))):
            narrowest[done] = min(only, narrowest.get(done, only), key=lambda value: value.nbytes)
    found = [Place([value], work / total) for work, value in narrowest.items() if work < total]
    heads = list(map(named, _last_layers(graph)))
    if heads and len(heads) <= _MOST_HEADS and all(map(can_be_an_end, heads)):
        found.append(Place(heads, 1))
    # The last ones matter most: an embedding, and what a head leaves.
    every = -(-len(found) // _MOST) or 1
    return found[:-4:every] + found[-4:]


def _last_layers(graph: Graph) -> list[Value]:
    """The results of the layers that no other layer reads."""
    read_later: set[Value] = set()
    found = []
    for op in reversed(graph.schedule()):
        is_read = not read_later.isdisjoint(op.outputs)
        if multiply_adds(op) and not is_read:
            found.append(op.output)
        if multiply_adds(op) or is_read:
            read_later.update(op.inputs)
    return found[::-1]
