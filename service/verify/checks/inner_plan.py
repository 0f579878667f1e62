"""Choosing which inner tensors to compare, on which kernels and on how many inputs, within a budget of work."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from service.ir.form import form
from service.ir.graph import Graph, Op
from service.verify import budget, regions
from service.verify.budget import Work
from service.verify.inputs.feeds import Feed
from service.verify.regions import Probe

BATCH_BYTES = 64 << 20
"""The most bytes of probes that are compared at once. The original runs again for each such batch."""
_MEASURING_AN_ELEMENT = 200
_ENOUGH_FEEDS = 3


@dataclass(frozen=True)
class Plan:
    feeds: Sequence[Feed]
    on_both_kernels: list[Probe]
    on_xnnpack: list[Probe]
    left_out: list[Probe]


def plan(before: Graph, probes: list[Probe], cuts: Collection[int], feeds: Sequence[Feed], allowance: float) -> Plan:
    """Give up inputs first, then the repeats of a block, then the plain kernels, and last the dearest probes."""
    whole_run = Work.of(before.ops).fast

    def costs(chosen: Iterable[Probe]) -> Iterator[tuple[Probe, Work]]:
        for probe, ops in _added_steps(chosen, cuts):
            work, measuring = Work.of(ops), _MEASURING_AN_ELEMENT * probe.new.size
            yield (
                probe,
                Work(work.fast + measuring + whole_run * probe.new.nbytes / BATCH_BYTES, work.plain + measuring),
            )

    def feed_count(works: Iterable[Work]) -> int:
        return budget.affordable(feeds, allowance, whole_run + math.fsum(map(sum, works)), least=1)

    own = dict(costs(probes))
    chosen, count = probes, feed_count(own.values())
    if count < min(_ENOUGH_FEEDS, len(feeds)):
        blocks = {tuple(map(form, ops)): probe for probe, ops in reversed(list(_added_steps(probes, cuts)))}
        chosen = list(blocks.values())
        count = feed_count(work for _, work in costs(chosen))
    by_fast = costs(sorted(chosen, key=lambda probe: own[probe].fast))
    compared = _within(((probe, work.fast) for probe, work in by_fast), allowance / count - whole_run)
    by_plain = costs(sorted(compared, key=lambda probe: own[probe].plain))
    left = allowance / count - whole_run - math.fsum(compared.values())
    on_both = _within(((probe, work.plain) for probe, work in by_plain), left)
    return Plan(
        feeds[:count],
        [probe for probe in probes if probe in on_both],
        [probe for probe in probes if probe in compared and probe not in on_both],
        [probe for probe in probes if probe not in compared],
    )


def _added_steps(probes: Iterable[Probe], cuts: Collection[int]) -> Iterator[tuple[Probe, list[Op]]]:
    """Each probe with the ops, of both versions, that it needs beyond those of the probes before it."""
    seen: set[Op] = set()
    for probe in probes:
        last = [value.producer for value in probe if value.producer]
        operands = (value for op in last for value in op.inputs)
        yield probe, [*last, *regions.ops_behind(operands, cuts, seen)]


def _within(costs: Iterable[tuple[Probe, float]], allowance: float) -> dict[Probe, float]:
    """The first probes, as far as the allowance goes."""
    taken = {}
    for probe, cost in costs:
        allowance -= cost
        if allowance < -1:
            break
        taken[probe] = cost
    return taken
