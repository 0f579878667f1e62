"""The ways to stripe a graph that are worth trying, by an estimate of their arenas and their multiply-adds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from service.analysis import arenas, stripes
from service.analysis.stripes import Stage, Striped
from service.ir import dims
from service.ir.cost import multiply_adds
from service.ir.graph import Graph, Op, Value
from service.ir.table import Trait
from service.ir.types import Array, DType

_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 28)
_LONGEST_STAGE = 48
# What TFLite Micro keeps for an op with its tensors, and for each channel of an integer layer, with 64-bit pointers.
_BYTES_OF_AN_OP, _BYTES_OF_A_CHANNEL = 200, 8
_PEAKS_TRIED = 48
# The share of the peak that doubling the multiply-adds is worth, in each of several searches.
_PRICES = (0.003, 0.1, 0.4, 1.5, 10)


class Plan(NamedTuple):
    stages: tuple[Stage, ...]
    bytes: int
    """The tensors' peak, and what the added ops keep in the arena's persistent part."""
    extra_work: float
    """The added multiply-adds, as a share of the graph's."""


class _Choice(NamedTuple):
    """How to run the ops from `start` up to a later one: in stripes, or one op as it is."""

    start: int
    stage: Stage | None
    peak: int
    persistent: int = 0
    extra_work: float = 0


def plans(graph: Graph, most_work: float) -> list[Plan]:
    """In the order of their work, each with fewer bytes than those before it. The first has no stripes."""
    order = graph.schedule()
    alive = arenas.in_use(arenas.blocks(graph, order, shares=True), len(order))
    choices = [[_Choice(turn, None, size)] for turn, size in enumerate(alive)]
    total = sum(map(multiply_adds, order)) or 1
    least = max(alive, default=0) // 8
    for last in (last for last in range(len(order)) if max(alive[max(last - _LONGEST_STAGE, 0) : last + 1]) > least):
        for count, axis in _cuts(order[last]):
            choices[last] += _stages(order[: last + 1], alive, axis, count, total, most_work)
    found = [Plan((), max(alive, default=0), 0)]
    for peak in np.geomspace(least + 1, found[0].bytes + 1, _PEAKS_TRIED):
        within = [[each for each in own if each.peak <= peak] for own in choices]
        found += filter(None, (_cheapest(within, price * peak) for price in _PRICES))
    best = [found[0]]
    for plan in sorted(found, key=lambda plan: (plan.extra_work, plan.bytes)):
        best += [plan] * (plan.bytes < best[-1].bytes and plan.extra_work <= most_work)
    return best


def _cuts(op: Op) -> Iterator[tuple[int, int]]:
    """Stripes along the first axis with several places lie in one piece, and so need no copies."""
    shape = dims.example(op.output.shape) if len(op.outputs) == 1 and op.output.dtype is not DType.UINT8 else ()
    axis = next((at for at, size in enumerate(shape[:-1]) if size > 1), None)
    return ((count, axis) for count in _COUNTS if axis is not None and count <= shape[axis])


def _cheapest(choices: Sequence[Sequence[_Choice]], price: float) -> Plan | None:
    """The shortest path along the ops, where a choice costs its persistent bytes and the price of its work."""
    paths: list[tuple[float, tuple[_Choice, ...]] | None] = [(0, ())]
    for own in choices:
        ways = ((path[0] + c.persistent + price * c.extra_work, path[1], c) for c in own if (path := paths[c.start]))
        best = min(ways, key=lambda way: way[0], default=None)
        paths.append(best and (best[0], (*best[1], best[2])))
    if paths[-1] is None or not (chosen := paths[-1][1]):
        return None
    return Plan(
        tuple(each.stage for each in chosen if each.stage),
        max(each.peak for each in chosen) + sum(each.persistent for each in chosen),
        sum(each.extra_work for each in chosen),
    )


def _stages(
    order: Sequence[Op], alive: Sequence[int], axis: int, count: int, total: int, most_work: float
) -> Iterator[_Choice]:
    """Those that end at the last of these ops. Each is the one before it, begun an op earlier."""
    last, result = len(order) - 1, order[-1].output
    turns = {op: turn for turn, op in enumerate(order)}
    working = np.zeros(len(order), int)
    sources: dict[Value, Array] = {}
    persistent, work = _BYTES_OF_AN_OP, 0.0
    for each in stripes.backward(order[-_LONGEST_STAGE:], axis, count):
        op, start = each.op, turns[each.op]
        rows = dims.example(op.output.shape)[each.axis]
        work += multiply_adds(op) * (sum(map(len, each.made)) / rows - 1) / total
        if work > most_work:
            return
        sources.pop(op.output, None)
        if start < last or each.made != each.wanted:
            end = max(turns.get(user, last) for user in op.output.users) if start < last else last
            working[start : end + 1] += max(map(len, each.made)) * op.output.nbytes // rows
        persistent += _kept(each, count)
        for index, at in each.operands.items():
            left = _left_of(op.inputs[index], at, each.read, turns)
            sources[op.inputs[index]] = np.maximum(sources.get(op.inputs[index], 0), left)
        if start == last or any(value.dtype is DType.UINT8 for value in sources):
            continue
        passing = max(alive[start] - sum(map(arenas.room, (op.output, *sources))), 0)
        done = np.arange(1, count + 1) * result.nbytes // count
        peak = passing + int((sum(sources.values()) + done).max() + working.max())
        if peak < max(alive[start : last + 1]):
            slices = _BYTES_OF_AN_OP * count * len(sources)
            yield _Choice(start, Stage(op.output.id, result.id, axis, count), peak, persistent + slices, max(work, 0))


def _kept(each: Striped, count: int) -> int:
    """The persistent bytes of the op's further copies, and of the slices that trim their results."""
    op = each.op
    channels = dims.example(op.output.shape)[-1] if op.has(Trait.LINEAR) else 0
    slices = count * ((each.made != each.wanted) + len(op.output.users) - 1)
    return (count - 1) * (_BYTES_OF_AN_OP + _BYTES_OF_A_CHANNEL * channels) + max(slices, 0) * _BYTES_OF_AN_OP


def _left_of(source: Value, axis: int, read: Sequence[range], turns: dict[Op, int]) -> Array:
    """The bytes of a source that are still needed at each stripe."""
    if source.is_output or any(user not in turns for user in source.users):
        return np.full(len(read), source.nbytes)
    rows = dims.example(source.shape)[axis]
    return np.array([(rows - each.start) * source.nbytes // rows for each in read])
