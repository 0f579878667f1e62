"""Checking a rewritten model against its original: whole, and then at the tensors next to each rewrite."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from service.formats.tflite import ModelFile
from service.ir.graph import Graph, Value
from service.rewrite.journal import Rewrite
from service.runtimes.protocol import Call, Runtime
from service.sandbox import Failed
from service.verify import coverage, feeds, measure, regions
from service.verify.comparison import Band, Difference, Reference
from service.verify.feeds import Feed, Style
from service.verify.harness import Harness
from service.verify.regions import Probe

_SEEDED = [Feed(Style.NORMAL), Feed(Style.POSITIVE), Feed(Style.WIDE)]
# An inner tensor may be a small difference of large ones, which magnifies rounding.
_INNER_FLOAT_SLACK = 10
_PROBE_BYTES = 128 << 20
_REGION_ATTEMPTS = 12


@dataclass(frozen=True)
class Comparison:
    """The record of running one model, or one region, beside its original."""

    differences: Sequence[Difference] = ()
    failure: str | None = None
    """Why the rewritten model did not run where the original did."""
    inputs: str = ""
    """The inputs in words, if the whole model ran."""
    subgraph: int | None = None
    """The subgraph whose inner tensors were compared, if those and not the outputs were."""

    @property
    def mismatch(self) -> str | None:
        return self.failure or next((str(each) for each in self.differences if each.is_wrong), None)

    @property
    def runtimes(self) -> list[Runtime]:
        return list(dict.fromkeys(each.runtime for each in self.differences))

    @property
    def seen(self) -> set[Value]:
        """The tensors in which an error would have shown."""
        return {each.value for each in self.differences if each.varies}


@dataclass(frozen=True)
class Check:
    """All that was observed about one rewritten model. It ends with the first comparison that found a mismatch."""

    tolerance: float
    comparisons: Sequence[Comparison]
    obstacles: Sequence[str] = ()
    """The comparisons that could not be made, each with the reason."""
    rewrites_checked: Sequence[bool] = field(default_factory=list)

    @property
    def mismatch(self) -> str | None:
        return self.comparisons[-1].mismatch if self.comparisons else None


@dataclass(frozen=True)
class _Baseline:
    """The original's outputs on some inputs."""

    label: str
    feeds: list[Feed]
    reference: Reference


class Checker:
    """It runs the original once, and then checks any number of rewritten versions against it."""

    def __init__(self, harness: Harness, tolerance: float | None, rerounds: bool = False) -> None:
        self._harness, self._original = harness, harness.original.model
        quantized = measure.computes_quantized(self._original)
        usual = measure.REROUNDED_TOLERANCE if rerounds else measure.FLOAT_TOLERANCE
        usual = measure.QUANTIZED_TOLERANCE if quantized else usual
        self._band = Band(usual if tolerance is None else tolerance, quantized)
        inner_tolerance = max(self._band.tolerance, usual) * (1 if quantized else _INNER_FLOAT_SLACK)
        self._inner_band = replace(self._band, tolerance=inner_tolerance)
        self._baselines: list[_Baseline] = []
        self._obstacles: list[str] = []
        self._run_original()

    def check(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Check:
        comparisons: list[Comparison] = []
        seen: set[Value] = set()
        for comparison in self._comparisons(result, rewrites, seen):
            comparisons.append(comparison)
            if comparison.mismatch:
                return Check(self._band.tolerance, comparisons)
            seen |= comparison.seen
        checked = coverage.checked(self._original, result.model, rewrites, seen, bool(self._baselines))
        return Check(self._band.tolerance, comparisons, self._obstacles, checked)

    def _run_original(self) -> None:
        if reason := feeds.why_not_compared(self._original):
            self._obstacles.append(f"The whole model: {reason}.")
            return
        if samples := self._harness.inputs.sample_feeds:
            self._add_baseline(f"the caller's samples ({len(samples)})", samples)
        seeded = _SEEDED
        if not self._add_baseline(f"{len(seeded)} seeded inputs", seeded):
            seeded = [Feed(Style.ONES)]
            if "custom op" in self._obstacles[-1] or not self._add_baseline("inputs of ones", seeded):
                return
        if any(value.ranked and not value.is_static for graph in self._original.entries() for value in graph.inputs):
            self._add_baseline("larger dynamic dimensions", [replace(feed, grown=True) for feed in seeded[:2]])

    def _add_baseline(self, label: str, chosen: list[Feed]) -> bool:
        reference = self._harness.reference(self._harness.original, self._harness.inputs.calls(self._original, chosen))
        if isinstance(reference, Failed):
            self._obstacles.append(f"The whole model on {label}: the original does not run: {reference.reason}")
            return False
        self._baselines.append(_Baseline(label, chosen, reference))
        return True

    def _comparisons(self, result: ModelFile, rewrites: Sequence[Rewrite], seen: set[Value]) -> Iterator[Comparison]:
        """The caller adds to `seen` as it goes, so that no tensor is compared twice."""
        for baseline in self._baselines:
            calls = self._harness.inputs.calls(result.model, baseline.feeds)
            yield replace(self._compare(baseline.reference, result, calls, self._band), inputs=baseline.label)
        affected = {node for rewrite in rewrites for node in rewrite.affected}
        for after in (graph for graph in result.model.graphs if graph.id < len(self._original.graphs)):
            before = self._original.graphs[after.id]
            probes = [probe for probe in coverage.probes(before, after, affected) if probe.new not in seen]
            yield from self._inner_comparisons(before, after, probes)

    def _inner_comparisons(self, before: Graph, after: Graph, probes: list[Probe]) -> Iterator[Comparison]:
        """Compare the probes within the whole graph where that runs, and the others in regions of their own."""
        left = []
        for batch in _batches(probes):
            baselines = self._baselines if before in self._original.entries() else []
            made = [found for each in baselines if (found := self._probe(before, after, batch, None, each.feeds))]
            left += [] if made else batch
            yield from made
        if not left:
            return
        cuts = regions.cut_points(before, after)
        lost = regions.out_of_reach(before, cuts) | regions.out_of_reach(after, cuts)
        pending = _batches([probe for probe in left if lost.isdisjoint(probe) and probe.new.id not in cuts])
        for _ in range(len(pending) + _REGION_ATTEMPTS):
            if not pending:
                break
            batch = pending.pop(0)
            if found := self._probe(before, after, batch, cuts, _SEEDED):
                yield found
                if not all(probe.new.is_static for probe in batch):
                    yield from filter(None, [self._probe(before, after, batch, cuts, [Feed(grown=True)])])
            elif len(batch) > 1:
                pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def _probe(
        self, before: Graph, after: Graph, probes: list[Probe], cuts: Collection[int] | None, chosen: list[Feed]
    ) -> Comparison | None:
        """Compare these tensors. There is no comparison if the original's cannot be computed."""
        harness = self._harness
        old = regions.region(before, [probe.old for probe in probes], cuts)
        new = regions.region(after, [probe.new for probe in probes], cuts)
        if feeds.why_not_fed(old) or feeds.why_not_fed(new):
            return None
        reference = harness.reference(harness.write(old), harness.inputs.calls(old, chosen))
        if isinstance(reference, Failed):
            return None
        found = self._compare(reference, harness.write(new), harness.inputs.calls(new, chosen), self._inner_band)
        return replace(found, subgraph=after.id)

    def _compare(self, reference: Reference, result: ModelFile, calls: list[Call], band: Band) -> Comparison:
        differences: list[Difference] = []
        values = [call.output_values(result.model) for call in calls]
        for runtime in reference.outputs:
            run = self._harness.run(runtime, result, calls)
            if isinstance(run, Failed):
                return Comparison(failure=f"the result does not run on {runtime.name}: {run.reason}")
            differences += reference.differences(runtime, run.outputs, values, band)
            if any(each.is_wrong for each in differences):
                break
        return Comparison(differences)


def _batches(probes: list[Probe]) -> list[list[Probe]]:
    return regions.batches(probes, lambda probe: probe.new.nbytes, _PROBE_BYTES)
