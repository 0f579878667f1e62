"""Checking a rewritten model against its original: whole, and then at the tensors next to each rewrite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from service.formats.tflite import ModelFile
from service.rewrite.journal import Rewrite
from service.runtimes.litert import PLAIN, XNNPACK
from service.sandbox import Failed
from service.verify import coverage, feeds, measure
from service.verify.comparison import Comparison, Reference
from service.verify.feeds import Feed
from service.verify.harness import Harness
from service.verify.inner import InnerChecker, WholeRun
from service.verify.measure import Band
from service.verify.seeded import Style

SEEDED = [Feed(Style.NORMAL), Feed(Style.POSITIVE), Feed(Style.WIDE)]
_FROM_THE_MODEL = (Style.CENTRED, Style.THRESHOLDS, Style.PADDED, Style.PIXELS, Style.FAINT)
_SAMPLES_INSIDE = 4


@dataclass(frozen=True)
class Check:
    """All that was observed about one rewritten model. It ends with the first comparison that found a mismatch."""

    tolerance: float
    comparisons: Sequence[Comparison]
    obstacles: Sequence[str] = ()
    """The comparisons that could not be made, each with the reason."""
    rewrites_checked: Sequence[bool] = ()
    lost_batch: str | None = None
    """What goes wrong when the rewritten model is resized to a batch that the original takes."""

    @property
    def mismatch(self) -> str | None:
        return self.comparisons[-1].mismatch if self.comparisons else None

    @property
    def of_outputs(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.subgraph is None]

    @property
    def saw_outputs(self) -> bool:
        """Whether the whole model ran, and an error in it could have shown."""
        return any(each.seen for each in self.of_outputs)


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
        self._tolerance, self._rerounds = tolerance, rerounds
        self.band = Band.usual(measure.computes_quantized(self._original), tolerance, rerounds)
        self._baselines: list[_Baseline] = []
        self._obstacles: list[str] = []
        self._run_original()

    def check(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Check:
        comparisons: list[Comparison] = []
        for comparison in self._comparisons(result, rewrites):
            comparisons.append(comparison)
            if comparison.mismatch:
                return Check(self.band.tolerance, comparisons)
        found = Check(self.band.tolerance, comparisons, self._obstacles)
        seen = {value.id for comparison in comparisons for value in comparison.seen}
        ran_whole = bool(self._baselines)
        return replace(
            found, rewrites_checked=coverage.checked(self._original, result.model, rewrites, seen, ran_whole)
        )

    def _run_original(self) -> None:
        inputs = self._harness.inputs
        if reason := feeds.why_not_compared(self._original):
            self._obstacles.append(f"The whole model: {reason}.")
            return
        if samples := inputs.sample_feeds:
            self._add_baseline(f"the caller's samples ({len(samples)})", samples)
        seeded = SEEDED
        if not self._add_baseline(f"{len(seeded)} seeded inputs", seeded):
            seeded = [Feed(Style.ONES)]
            if "custom op" in self._obstacles[-1] or not self._add_baseline("inputs of ones", seeded):
                return
        elif suited := inputs.suited_feeds(_FROM_THE_MODEL):
            styles = ", ".join(feed.style.name.lower() for feed in suited)
            self._add_baseline(f"inputs that suit the model ({styles})", suited)
        if any(value.ranked and not value.is_static for graph in self._original.entries() for value in graph.inputs):
            self._add_baseline("larger dynamic dimensions", [replace(feed, grown=True) for feed in seeded[:2]])

    def _add_baseline(self, label: str, chosen: list[Feed]) -> bool:
        reference = self._harness.reference(self._harness.original, self._harness.inputs.calls(self._original, chosen))
        if isinstance(reference, Failed):
            self._obstacles.append(f"The whole model on {label}: the original does not run: {reference.reason}")
            return False
        self._baselines.append(_Baseline(label, chosen, reference))
        return True

    def _comparisons(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Iterator[Comparison]:
        harness = self._harness
        for baseline in self._baselines:
            calls = harness.inputs.calls(result.model, baseline.feeds)
            values = [call.output_values(self._original) for call in calls]
            found = harness.compare(baseline.reference, result, calls, values, self.band)
            yield replace(found, inputs=baseline.label, used_samples=baseline.feeds[0].sample is not None)
        usable = [feed for each in self._baselines for feed in each.feeds if (feed.sample or 0) < _SAMPLES_INSIDE]
        alone = [*harness.inputs.sample_feeds[:_SAMPLES_INSIDE], *SEEDED, *harness.inputs.suited_feeds(_FROM_THE_MODEL)]
        fastest = XNNPACK if all(XNNPACK in each.reference.outputs for each in self._baselines) else PLAIN
        inner = InnerChecker(
            harness, WholeRun(usable, fastest) if usable else None, alone, self._tolerance, self._rerounds
        )
        affected = {node for rewrite in rewrites for node in rewrite.affected}
        for after in (graph for graph in result.model.graphs if graph.id < len(self._original.graphs)):
            before = self._original.graphs[after.id]
            yield from inner.comparisons(before, after, coverage.probes(before, after, affected))
