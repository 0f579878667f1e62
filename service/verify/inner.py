"""Comparing the tensors next to each rewrite, where no saturated output and no later layer can hide an error."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from service.ir.graph import Graph, Model, Value
from service.runtimes import protocol
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Runtime
from service.verify import feeds, measure, regions
from service.verify.comparison import Comparison
from service.verify.feeds import Feed
from service.verify.harness import Harness
from service.verify.measure import Band
from service.verify.regions import Probe
from service.verify.side_by_side import SideBySide, Tensors

# An inner tensor may be a small difference of large ones, which magnifies rounding.
_FLOAT_SLACK = 10
_BATCH_BYTES = 64 << 20
_SPLITS_ON_FAILURE = 12


@dataclass(frozen=True)
class WholeRun:
    """Feeds that the whole original is known to run on, and the fastest runtime that it does so on."""

    feeds: Sequence[Feed]
    runtime: Runtime


@dataclass(frozen=True)
class InnerChecker:
    harness: Harness
    whole: WholeRun | None
    region_feeds: Sequence[Feed]
    tolerance: float | None
    rerounds: bool

    def comparisons(self, before: Graph, after: Graph, probes: list[Probe]) -> Iterator[Comparison]:
        """Compare the probes on the original's own activations where it runs, and the others on seeded inputs."""
        left = probes
        if probes and self.whole and before in self.harness.original.model.entries():
            left, cuts = [], regions.shared_tensors(before, after)
            rounded = measure.rounded_since(before, cuts) | measure.rounded_since(after, cuts)
            for quantized in (False, True):
                for batch in _batches([probe for probe in probes if (probe.new.id in rounded) == quantized]):
                    if found := self._on_activations(self.whole, before, after, batch, cuts, quantized):
                        yield replace(found, subgraph=after.id)
                    else:
                        left += batch
        if left:
            yield from (replace(found, subgraph=after.id) for found in self._between_barriers(before, after, left))

    def _on_activations(
        self, whole: WholeRun, before: Graph, after: Graph, probes: list[Probe], cuts: Collection[int], quantized: bool
    ) -> Comparison | None:
        """Both versions of each probe's last steps get the same inputs, so that rounding does not add up."""
        old = regions.last_steps(before, [probe.old for probe in probes], cuts)
        new = regions.last_steps(after, [probe.new for probe in probes], cuts)
        fed = {value.id for value in _inputs_of(old, new)}
        computed = [value for op in before.ops for value in op.outputs if value.id in fed]
        exposed = self.harness.write(regions.region(before, computed, None)) if computed else None

        def activations() -> Iterator[Tensors]:
            session = whole.runtime.load(exposed.path) if exposed else None
            for feed in whole.feeds:
                given = self._arrays(before.inputs, feed)
                outputs = protocol.run(session, Call([given[value.id] for value in before.inputs])) if session else []
                yield {**given, **{value.id: array for value, array in zip(computed, outputs, strict=True)}}

        return self._compare(probes, old, new, quantized, activations, whole.feeds)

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

        def seeded() -> Iterator[Tensors]:
            return (self._arrays(_inputs_of(old, new), feed) for feed in chosen)

        found = self._compare(probes, old, new, measure.computes_quantized(old), seeded, chosen)
        is_sampled = any(value.id in self.harness.inputs.samples for value in _inputs_of(old, new))
        return found and replace(found, used_samples=is_sampled and chosen[0].sample is not None)

    def _arrays(self, values: Sequence[Value], feed: Feed) -> Tensors:
        return {value.id: self.harness.inputs.array(value, feed) for value in values}

    def _compare(
        self,
        probes: list[Probe],
        old: Model,
        new: Model,
        quantized: bool,
        inputs: Callable[[], Iterator[Tensors]],
        chosen: Sequence[Feed],
    ) -> Comparison | None:
        harness, usual = self.harness, Band.usual(quantized, None, self.rerounds)
        band = replace(usual, tolerance=max(usual.tolerance, self.tolerance or 0) * (1 if quantized else _FLOAT_SLACK))
        files, values = (harness.write(old), harness.write(new)), [probe.old for probe in probes]
        return SideBySide(harness, *files, values, band, inputs, harness.seconds_for(chosen)).compare([PLAIN, XNNPACK])


def _inputs_of(old: Model, new: Model) -> list[Value]:
    return old.graphs[0].inputs + new.graphs[0].inputs


def _batches(probes: list[Probe]) -> list[list[Probe]]:
    return regions.batches(probes, lambda probe: probe.new.nbytes, _BATCH_BYTES)
