"""The cheapest device for each node of a graph, given what nodes and the tensors between them cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

HOST = -1
"""The last device. It holds the graph's inputs and outputs, and other devices exchange tensors through it."""
# Partial assignments kept at each node, and over all nodes. The search is exact while it need not drop any.
_WIDEST_BEAM, _NARROWEST_BEAM, _SEARCH_STEPS = 20_000, 16, 2_000_000


@dataclass(frozen=True)
class Net:
    """A tensor and the nodes that make and read it."""

    nodes: Sequence[int]
    """In ascending order."""
    on_host: bool
    """It is an input or an output."""
    transfer: Sequence[float]
    """For each device, the cost of moving it there or from there. The host's is 0."""

    def cost(self, devices: int) -> float:
        """`devices` has a bit for each device whose nodes touch it."""
        devices |= self.on_host << len(self.transfer) + HOST
        if devices.bit_count() < 2:
            return 0
        return sum(cost for device, cost in enumerate(self.transfer) if devices >> device & 1)


@dataclass
class Problem:
    compute: list[list[float]]
    """For each node and device. Infinite where it cannot run there."""
    nets: list[Net]

    def cost(self, choice: Sequence[int]) -> float:
        transfers = (net.cost(sum({1 << choice[node] for node in net.nodes})) for net in self.nets)
        return sum(costs[device] for costs, device in zip(self.compute, choice, strict=True)) + sum(transfers)


class _Partial(NamedTuple):
    cost: float
    device: int = HOST
    before: "_Partial | None" = None


def solve(problem: Problem) -> list[int]:
    """Never dearer than putting on one device all that it can run."""
    devices = range(len(problem.compute[0]) if problem.compute else 0)
    plain = (
        [d if math.isfinite(costs[d]) else min(devices, key=costs.__getitem__) for costs in problem.compute]
        for d in devices
    )
    return min([_search(problem), *plain], key=problem.cost)


def _search(problem: Problem) -> list[int]:
    """Node by node. Assignments that leave the unfinished tensors on the same devices have the same future."""
    touching: list[list[int]] = [[] for _ in problem.compute]
    for index, net in enumerate(problem.nets):
        for node in net.nodes:
            touching[node].append(index)
    unfinished: list[int] = []
    beam: dict[tuple[int, ...], _Partial] = {(): _Partial(0)}
    for node, costs in enumerate(problem.compute):
        fresh = [index for index in touching[node] if problem.nets[index].nodes[0] == node]
        unfinished += fresh
        touched = [(unfinished.index(index), problem.nets[index]) for index in touching[node]]
        kept = [slot for slot, index in enumerate(unfinished) if problem.nets[index].nodes[-1] > node]
        longer: dict[tuple[int, ...], _Partial] = {}
        for state, partial in beam.items():
            for device in (device for device, cost in enumerate(costs) if math.isfinite(cost)):
                masks, total = [*state, *[0] * len(fresh)], partial.cost + costs[device]
                for slot, net in touched:
                    total += net.cost(masks[slot] | 1 << device) - net.cost(masks[slot])
                    masks[slot] |= 1 << device
                key = tuple(map(masks.__getitem__, kept))
                if key not in longer or total < longer[key].cost:
                    longer[key] = _Partial(total, device, partial)
        unfinished = [unfinished[slot] for slot in kept]
        affordable = _SEARCH_STEPS // (len(problem.compute) * (len(unfinished) + 8))
        width = min(max(affordable, _NARROWEST_BEAM), _WIDEST_BEAM)
        beam = dict(sorted(longer.items(), key=lambda item: item[1].cost)[:width])
    choice, [partial] = [], beam.values()
    while partial.before is not None:
        choice.append(partial.device)
        partial = partial.before
    return choice[::-1]
