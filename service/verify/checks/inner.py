"""Comparing the tensors next to each rewrite, where no saturated output and no later layer can hide an error."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from service.ir.cost import multiply_adds
from service.ir.graph import Graph, Model, Value
from service.ir.types import Array
from service.runtimes import protocol
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Runtime
from service.verify import regions
from service.verify.baseline import reference
from service.verify.checks import inner_plan
from service.verify.compare import compare
from service.verify.comparison import Comparison
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.inputs.feeds import Feed
from service.verify.metrics import measure
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band
from service.verify.regions import Probe

# An inner tensor may be a small difference of large ones, which magnifies rounding.
_FLOAT_SLACK = 10
# Over a few quantized ops with the same inputs, rounding has little room to spread.
_LOCAL_QUANTIZED_TOLERANCE = 0.01
_BOTH = (PLAIN, XNNPACK)
_SPLITS_ON_FAILURE = 12
_MOST_LOCAL_OPS = 64

_Tensors = Mapping[int, Array]
"""The contents of some tensors, by their ids."""


@dataclass(frozen=True)
class WholeRun:
    """Feeds that the whole original is known to run on, and the fastest runtime that it does so on."""

    feeds: Sequence[Feed]
    runtime: Runtime


class _Batch(NamedTuple):
    probes: list[Probe]
    quantized: bool
    runtimes: Sequence[Runtime]
    is_local: bool = True
    """Whether each probe lies only a few ops behind the inputs of its region."""


@dataclass(frozen=True)
class _RegionCalls:
    """A call for each feed, with the tensors of `ids`. They are made one at a time, since they may be large."""

    ids: Sequence[int]
    feeds: Sequence[Feed]
    tensors: Callable[[], Iterator[_Tensors]]

    def __iter__(self) -> Iterator[Call]:
        return (Call([each[tensor] for tensor in self.ids]) for each in self.tensors())

    def __len__(self) -> int:
        return len(self.feeds)


@dataclass(frozen=True)
class InnerChecker:
    harness: Harness
    whole: WholeRun | None
    region_feeds: Sequence[Feed]
    tolerance: float | None
    rerounds: bool
    progress: Callable[[str], object]

    @cached_property
    def _entries(self) -> set[Graph]:
        return set(self.harness.original.model.entries())

    def comparisons(self, before: Graph, after: Graph, probes: list[Probe]) -> Iterator[Comparison]:
        """Compare the probes on the original's own activations where it runs, and the others on seeded inputs."""
        left = probes
        if probes and self.whole and before in self._entries:
            left, cuts = [], regions.shared_tensors(before, after)
            share = self.harness.budget / 2 / len(self._entries)
            plan = inner_plan.plan(before, probes, cuts, self.whole.feeds, share)
            rounded = measure.rounded_since(before, cuts) | measure.rounded_since(after, cuts)
            batches = list(_planned_batches(plan, rounded, cuts))
            for turn, batch in enumerate(batches, 1):
                self.progress(f"inner tensors, {turn} of {len(batches)}")
                if found := self._on_activations(replace(self.whole, feeds=plan.feeds), before, after, batch, cuts):
                    yield replace(found, subgraph=after.id)
                else:
                    left += batch.probes
            if plan.left_out:
                yield Comparison(subgraph=after.id, left_out=[probe.old.id for probe in plan.left_out])
        if left:
            yield from (replace(found, subgraph=after.id) for found in self._between_barriers(before, after, left))

    def _on_activations(
        self, whole: WholeRun, before: Graph, after: Graph, batch: _Batch, cuts: Collection[int]
    ) -> Comparison | None:
        """Both versions of each probe's last steps get the same inputs, so that rounding does not add up."""
        old = regions.last_steps(before, [probe.old for probe in batch.probes], cuts)
        new = regions.last_steps(after, [probe.new for probe in batch.probes], cuts)
        fed = {value.id for value in _inputs_of(old, new)}
        computed = [value for op in before.ops for value in op.outputs if value.id in fed]
        exposed = self.harness.write(regions.last_steps(before, computed, ())) if computed else None

        def activations() -> Iterator[_Tensors]:
            session = whole.runtime.load(exposed.path) if exposed else None
            for feed in whole.feeds:
                given = self._arrays(before.inputs, feed)
                taken = exposed.model.graphs[0].inputs if exposed else []
                outputs = protocol.run(session, Call([given[value.id] for value in taken])) if session else []
                yield {**given, **{value.id: array for value, array in zip(computed, outputs, strict=True)}}

        return self._compare(batch, old, new, activations, whole.feeds)

    def _between_barriers(self, before: Graph, after: Graph, probes: list[Probe]) -> Iterator[Comparison]:
        """Regions that start at the graph's inputs or behind an op that may not run, such as a custom op or a loop."""
        cuts = regions.cut_points(before, after)
        lost = regions.out_of_reach(before, cuts) | regions.out_of_reach(after, cuts)
        pending = _batches([probe for probe in probes if lost.isdisjoint(probe) and probe.new.id not in cuts])
        for _ in range(len(pending) + _SPLITS_ON_FAILURE):
            if not pending:
                break
            batch = pending.pop(0)
            if found := self._on_feeds(before, after, batch, cuts, self.region_feeds):
                yield found
                if not all(probe.new.is_static for probe in batch):
                    yield from filter(None, [self._on_feeds(before, after, batch, cuts, [Feed(grown=True)])])
            elif len(batch) > 1:
                pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def _on_feeds(
        self, before: Graph, after: Graph, probes: list[Probe], cuts: Collection[int], chosen: Sequence[Feed]
    ) -> Comparison | None:
        old = regions.region(before, [probe.old for probe in probes], cuts)
        new = regions.region(after, [probe.new for probe in probes], cuts)
        if feeds.why_not_fed(old) or feeds.why_not_fed(new):
            return None

        def seeded() -> Iterator[_Tensors]:
            return (self._arrays(_inputs_of(old, new), feed) for feed in chosen)

        found = self._compare(
            _Batch(probes, measure.computes_quantized(old), _BOTH, is_local=False), old, new, seeded, chosen
        )
        is_sampled = any(value.id in self.harness.inputs.samples for value in _inputs_of(old, new))
        return found and replace(found, used_samples=is_sampled and chosen[0].sample is not None)

    def _arrays(self, values: Sequence[Value], feed: Feed) -> _Tensors:
        return {value.id: self.harness.inputs.array(value, feed) for value in values}

    def _compare(
        self, batch: _Batch, old: Model, new: Model, inputs: Callable[[], Iterator[_Tensors]], chosen: Sequence[Feed]
    ) -> Comparison | None:
        harness, usual = self.harness, Band.usual(batch.quantized, None, self.rerounds)
        is_tight = batch.quantized and batch.is_local and not self.rerounds
        tolerance = max(_LOCAL_QUANTIZED_TOLERANCE if is_tight else usual.tolerance, self.tolerance or 0)
        band = replace(usual, tolerance=tolerance * (1 if batch.quantized else _FLOAT_SLACK))
        ids = list(dict.fromkeys(value.id for value in _inputs_of(old, new)))
        calls, metric = _RegionCalls(ids, chosen, inputs), Differences.at_outputs(old, band)
        old_file, new_file = harness.write(old), harness.write(new)
        found = Comparison()
        for runtime in _BOTH[::-1]:
            if runtime not in batch.runtimes and found.differences:
                continue
            expected = reference(harness, runtime, old_file, True).adapted(regions.given(ids, old.graphs[0].inputs))
            actual = harness.subject(runtime, new_file).adapted(regions.given(ids, new.graphs[0].inputs))
            found = found.adding(compare(expected, actual, calls, metric), "a region of the result does not run")
            if found.mismatch:
                break
        return found if (found.differences or found.failure) and not found.hit_limit else None


def _planned_batches(plan: inner_plan.Plan, rounded: Collection[int], cuts: Collection[int]) -> Iterator[_Batch]:
    planned = (*plan.on_both_kernels, *plan.on_xnnpack)
    far = {probe: None for probe in planned if probe.new.id in rounded and _starts_apart(probe, cuts)}
    for probes, runtimes in ((plan.on_both_kernels, _BOTH), (plan.on_xnnpack, (XNNPACK,))):
        for quantized in (False, True):
            alike = [probe for probe in probes if (probe.new.id in rounded) == quantized and probe not in far]
            yield from (_Batch(batch, quantized, runtimes) for batch in _batches(alike))
    yield from (_Batch(batch, True, (XNNPACK,), is_local=False) for batch in _batches(list(far)))


def _starts_apart(probe: Probe, cuts: Collection[int]) -> bool:
    """Whether one version computes through several layers what the other is given, or both through many ops.

    It is given what XNNPACK computed, so on the plain kernels the two would differ by those kernels' own rounding.
    """
    operands = [value.producer.inputs if value.producer else () for value in probe]
    if any(next(islice(regions.ops_behind(each, cuts, set()), _MOST_LOCAL_OPS, None), None) for each in operands):
        return True
    old, new = (regions.needed_for(each, cuts) for each in operands)
    given = [{value.id for value in values if value.id in cuts} for _, values in (old, new)]
    return given[0] != given[1] and any(sum(bool(multiply_adds(op)) for op in ops) > 1 for ops, _ in (old, new))


def _inputs_of(old: Model, new: Model) -> list[Value]:
    return old.graphs[0].inputs + new.graphs[0].inputs


def _batches(probes: list[Probe]) -> list[list[Probe]]:
    return regions.batches(probes, lambda probe: probe.new.nbytes, inner_plan.BATCH_BYTES)
