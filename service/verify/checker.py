"""Checking a rewritten model against its original: whole, and then at the tensors next to each rewrite."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from itertools import chain
from typing import NamedTuple

from service.formats.tflite import ModelFile
from service.rewrite.journal import Rewrite
from service.runtimes.litert import PLAIN, XNNPACK
from service.sandbox import Failed
from service.verify import choice, coverage, feeds, measure
from service.verify.baseline import Baseline
from service.verify.comparison import Check, Comparison
from service.verify.differences import Differences
from service.verify.feeds import Feed
from service.verify.harness import Harness
from service.verify.inner import InnerChecker, WholeRun
from service.verify.measure import Band
from service.verify.seeded import Style

_ONES = Feed(Style.ONES)


class _Trial(NamedTuple):
    """Some feeds, in words too, and what the original gave for them."""

    label: str
    feeds: list[Feed]
    baseline: Baseline


class Checker:
    """It runs the original once, and then checks any number of rewritten versions against it.

    Half of the harness's budget goes to the outputs, and half to the inner tensors.
    """

    def __init__(
        self, harness: Harness, tolerance: float | None, rerounds: bool, progress: Callable[[str], object]
    ) -> None:
        self._harness, self._original, self._progress = harness, harness.original.model, progress
        self._tolerance, self._rerounds = tolerance, rerounds
        self.band = Band.usual(measure.computes_quantized(self._original), tolerance, rerounds)
        self._trials: list[_Trial] = []
        self._obstacles: list[str] = []
        self._feeds = affordable_feeds(harness)
        if reason := feeds.why_not_compared(self._original):
            self._obstacles.append(f"The whole model: {reason}.")
        else:
            self._run_original()

    def check(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Check:
        comparisons: list[Comparison] = []
        for comparison in chain(self._of_outputs(result), self._of_inner_tensors(result, rewrites)):
            comparisons.append(comparison)
            if comparison.mismatch:
                return Check(self.band.tolerance, comparisons)
        found = Check(self.band.tolerance, comparisons, self._obstacles)
        seen = {tensor for comparison in comparisons for tensor in comparison.seen}
        if found.of_outputs and all(value.id in seen for graph in self._original.entries() for value in graph.outputs):
            seen |= {tensor for comparison in comparisons for tensor in comparison.left_out}
        ran_whole = bool(self._trials)
        return replace(
            found, rewrites_checked=coverage.checked(self._original, result.model, rewrites, seen, ran_whole)
        )

    def _run_original(self) -> None:
        groups: dict[_Group, list[Feed]] = {group: [] for group in _Group}
        for feed in self._feeds:
            groups[_Group.of(feed)].append(feed)
        work = self._harness.work
        plain_allowance = self._harness.budget / 2 - 2 * work.fast * len(self._feeds)
        for group, chosen in groups.items():
            on_plain = self._harness.plain_runs(chosen, plain_allowance / 2)
            plain_allowance -= 2 * work.plain * on_plain
            if not chosen or self._add_trial(group.label(chosen), chosen, on_plain) or group is not _Group.SEEDED:
                continue
            lacks_an_op = any(words in self._obstacles[-1] for words in ("custom op", "Flex delegate"))
            if not lacks_an_op and self._add_trial("inputs of ones", [_ONES], on_plain):
                for grown in groups[_Group.GROWN][:1]:
                    self._add_trial(_Group.GROWN.value, [replace(grown, style=Style.ONES)], on_plain)
            return
        if (wanted := len(choice.thorough(self._harness.inputs))) > len(self._feeds):
            self._obstacles.append(f"{wanted - len(self._feeds)} of {wanted} inputs: they would take a larger budget.")

    def _add_trial(self, label: str, chosen: list[Feed], on_plain: int) -> bool:
        harness = self._harness
        done = sum(len(each.feeds) for each in self._trials)
        self._progress(f"the original, input {done + 1} of {len(self._feeds)}")
        calls = harness.inputs.calls(self._original, chosen)
        found = Baseline.of(harness, harness.original, calls, on_plain * len(calls) // len(chosen))
        if isinstance(found, Failed):
            self._obstacles.append(f"The whole model on {label}: the original does not run: {found.reason}")
            return False
        self._trials.append(_Trial(label, chosen, found))
        return True

    def _of_outputs(self, result: ModelFile) -> Iterator[Comparison]:
        for turn, (label, chosen, baseline) in enumerate(self._trials, 1):
            self._progress(f"outputs, {turn} of {len(self._trials)}")
            found = baseline.compare(result, Differences.at_outputs(self._original, self.band))
            yield replace(found, inputs=label, used_samples=chosen[0].sample is not None)

    def _of_inner_tensors(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Iterator[Comparison]:
        ran = [feed for each in self._trials for feed in each.feeds if (feed.sample or 0) < choice.EARLY_SAMPLES]
        ran.sort(key=lambda feed: self._feeds.index(feed) if feed in self._feeds else 0)
        fastest = XNNPACK if all(XNNPACK in each.baseline.recordings for each in self._trials) else PLAIN
        alone = [feed for feed in self._feeds if (feed.sample or 0) < choice.EARLY_SAMPLES and not feed.grown]
        whole = WholeRun(ran, fastest) if ran else None
        inner = InnerChecker(self._harness, whole, alone, self._tolerance, self._rerounds, self._progress)
        affected = {node for rewrite in rewrites for node in rewrite.affected}
        for after in (graph for graph in result.model.graphs if graph.id < len(self._original.graphs)):
            before = self._original.graphs[after.id]
            yield from inner.comparisons(before, after, coverage.probes(before, after, affected))


class _Group(Enum):
    """Feeds that are run together. If the original fails on one, the other groups still count."""

    SAMPLES = "the caller's samples ({count})"
    SEEDED = "{count} seeded input{s}"
    SUITED = "inputs that suit the model ({styles})"
    GROWN = "larger dynamic dimensions"

    @staticmethod
    def of(feed: Feed) -> "_Group":
        if feed.sample is not None or feed.grown:
            return _Group.GROWN if feed.grown else _Group.SAMPLES
        return _Group.SEEDED if feed in choice.SEEDED else _Group.SUITED

    def label(self, chosen: list[Feed]) -> str:
        return self.value.format(
            count=len(chosen), s="s" * (len(chosen) > 1), styles=", ".join(feed.style.name.lower() for feed in chosen)
        )


def affordable_feeds(harness: Harness) -> list[Feed]:
    """The feeds that the budget pays for, on the original and on the result, the most telling first."""
    return harness.affordable(choice.thorough(harness.inputs), share=1 / 4, least=2)
