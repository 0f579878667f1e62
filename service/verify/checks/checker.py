"""Checking a rewritten model against its original: whole, and then at the tensors next to each rewrite."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from service.formats.tflite import ModelFile
from service.rewrite.journal import Rewrite
from service.verify import coverage
from service.verify.checks.inner import InnerChecker
from service.verify.checks.outputs import OutputChecker
from service.verify.comparison import Check, Comparison
from service.verify.harness import Harness
from service.verify.inputs import choice
from service.verify.metrics import measure
from service.verify.metrics.measure import Band


class Checker:
    """It checks any number of rewritten versions. Half of the budget goes to the outputs, and half to inner tensors."""

    def __init__(
        self,
        harness: Harness,
        tolerance: float | None,
        rerounds: bool,
        progress: Callable[[str], object],
        stays_resizable: bool = False,
    ) -> None:
        self._harness, self._original, self._progress = harness, harness.original.model, progress
        self._tolerance, self._rerounds = tolerance, rerounds
        self.band = Band.usual(measure.computes_quantized(self._original), tolerance, rerounds)
        self.outputs = OutputChecker(harness, self.band, progress, stays_resizable)

    def check(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Check:
        comparisons: list[Comparison] = []
        for comparison in chain(self.outputs.comparisons(result), self._of_inner_tensors(result, rewrites)):
            comparisons.append(comparison)
            is_doubtful = comparison.mismatch or any(each.is_noisy for each in comparison.differences)
            if is_doubtful and self.outputs.give_up_unsteady_trials():
                return self.check(result, rewrites)
            if comparison.mismatch:
                return Check(self.band.tolerance, comparisons)
        found = Check(self.band.tolerance, comparisons, self.outputs.obstacles, disagreement=self.outputs.disagreement)
        seen = {tensor for comparison in comparisons for tensor in comparison.seen}
        if found.of_outputs and all(value.id in seen for graph in self._original.entries() for value in graph.outputs):
            seen |= {tensor for comparison in comparisons for tensor in comparison.left_out}
        checked = coverage.checked(self._original, result.model, rewrites, seen, self.outputs.ran_whole)
        return replace(found, rewrites_checked=checked)

    def _of_inner_tensors(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Iterator[Comparison]:
        alone = [feed for feed in self.outputs.feeds if choice.is_early(feed) and not feed.grown]
        whole = self.outputs.whole_run
        inner = InnerChecker(self._harness, whole, alone, self._tolerance, self._rerounds, self._progress)
        affected = {node for rewrite in rewrites for node in rewrite.affected}
        for after in (graph for graph in result.model.graphs if graph.id < len(self._original.graphs)):
            before = self._original.graphs[after.id]
            yield from inner.comparisons(before, after, coverage.probes(before, after, affected))
