"""Choosing which inner tensors to compare, on which kernels and on how many inputs, within a budget of work."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from service.ir.form import form
from service.ir.graph import Graph, Op, Value
from service.verify import budget, regions
from service.verify.budget import Work
from service.verify.feeds import Feed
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
    steps = {probe: _last_steps(probe.old, cuts) + _last_steps(probe.new, cuts) for probe in probes}
    whole_run = Work.of(before.ops).fast
    fast, plain = {}, {}
    for probe, ops in steps.items():
        work, measuring = Work.of(ops), _MEASURING_AN_ELEMENT * probe.new.size
        fast[probe] = work.fast + measuring + whole_run * probe.new.nbytes / BATCH_BYTES
        plain[probe] = work.plain + measuring

    def feed_count(chosen: list[Probe]) -> int:
        return budget.affordable(feeds, allowance, whole_run + math.fsum(fast[p] + plain[p] for p in chosen), least=1)

    chosen = probes
    if feed_count(probes) < min(_ENOUGH_FEEDS, len(feeds)):
        blocks = {tuple(map(form, steps[probe])): probe for probe in reversed(probes)}
        chosen = list(blocks.values())
    count = feed_count(chosen)
    compared = _cheapest(chosen, fast, allowance / count - whole_run)
    on_both = _cheapest(compared, plain, allowance / count - whole_run - math.fsum(fast[p] for p in compared))
    return Plan(
        feeds[:count],
        [probe for probe in probes if probe in on_both],
        [probe for probe in probes if probe in compared and probe not in on_both],
        [probe for probe in probes if probe not in compared],
    )


def _last_steps(value: Value, cuts: Collection[int]) -> list[Op]:
    op = value.producer
    return [op, *regions.needed_for(op.inputs, cuts)[0]] if op else []


def _cheapest(probes: Collection[Probe], costs: dict[Probe, float], allowance: float) -> dict[Probe, None]:
    taken: dict[Probe, None] = {}
    for probe in sorted(probes, key=costs.__getitem__):
        allowance -= costs[probe]
        if allowance < -1:
            break
        taken[probe] = None
    return taken
