"""Checking a rewritten model against its original: whole, and then at the tensors next to each rewrite."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from itertools import chain
from typing import NamedTuple

from service.formats.tflite import ModelFile
from service.rewrite.journal import Rewrite
from service.rules.schedule.aliasing import overwrites_too_early
from service.runtimes.litert import PLAIN, XNNPACK
from service.sandbox import Failed
from service.verify import choice, coverage, edges, feeds, measure
from service.verify.baseline import Baseline
from service.verify.comparison import Check, Comparison
from service.verify.differences import Difference, Differences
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
    """None for edges, which are compared at the outputs alone."""
    baseline: Baseline


class Checker:
    """It runs the original once, and then checks any number of rewritten versions against it.

    Half of the harness's budget goes to the outputs, and half to the inner tensors. With `stays_resizable`, a version
    must also take the sizes that the original takes without declaring them.
    """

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
        self._trials: list[_Trial] = []
        self._obstacles: list[str] = []
        self.disagreement: str | None = None
        """How two runs of the original differ, once that has been seen."""
        self._is_examined = False
        self._may_overwrite = any(map(overwrites_too_early, (op for op in self._original.ops() if op.plain)))
        self._empty_batches: Baseline | None = None
        self._feeds = affordable_feeds(harness)
        if reason := feeds.why_not_compared(self._original):
            self._obstacles.append(f"The whole model: {reason}.")
        else:
            self._run_original()
        if self._may_overwrite and self._trials and PLAIN not in (first := self._trials[0].baseline).recordings:
            self.disagreement = first.gap_to_plain_kernels(
                harness.original, Differences.at_outputs(self._original, self.band)
            )
        if self._trials:
            binding, self._empty_batches = edges.baselines(harness)
            self._add_edges("unusual inputs", binding)
        if self._trials and stays_resizable:
            self._add_edges("sizes that the file does not declare", edges.of_undeclared_sizes(harness))

    def check(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Check:
        comparisons: list[Comparison] = []
        for comparison in chain(self._of_outputs(result), self._of_inner_tensors(result, rewrites)):
            comparisons.append(comparison)
            is_doubtful = comparison.mismatch or any(each.is_noisy for each in comparison.differences)
            if is_doubtful and self._give_up_unsteady_trials():
                return self.check(result, rewrites)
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

    def lost_sizes(self, result: ModelFile, batch_only: bool) -> str | None:
        """What goes wrong at sizes that the original takes without declaring them."""
        return self._mismatch(edges.of_undeclared_sizes(self._harness, batch_only), result)

    def lost_empty_input(self, result: ModelFile) -> str | None:
        """What goes wrong under XNNPACK with an empty input that the original takes."""
        return self._mismatch(self._empty_batches, result)

    def _mismatch(self, baseline: Baseline | None, result: ModelFile) -> str | None:
        return (
            baseline.compare(result, Differences.at_outputs(self._original, self.band)).mismatch if baseline else None
        )

    def _run_original(self) -> None:
        groups: dict[_Group, list[Feed]] = {group: [] for group in _Group}
        for feed in self._feeds:
            groups[_Group.of(feed)].append(feed)
        work = self._harness.work
        plain_allowance = self._harness.budget / 2 - 2 * work.fast * len(self._feeds)
        if self._may_overwrite:
            # Without delegates such an original is no reference, so the result is held to XNNPACK's numbers there.
            plain_allowance = 0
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

    def _add_edges(self, kind: str, baseline: Baseline | None) -> None:
        if baseline:
            labels = dict.fromkeys(call.label for each in baseline.recordings.values() for call in each.calls)
            self._trials.append(_Trial(f"{kind} ({len(labels)})", [], baseline))

    def _of_outputs(self, result: ModelFile) -> Iterator[Comparison]:
        earlier: Sequence[Difference] = ()
        for turn, trial in enumerate(self._trials, 1):
            self._progress(f"outputs, {turn} of {len(self._trials)}")
            metric = Differences.at_outputs(self._original, self.band, earlier)
            found = trial.baseline.compare(result, metric)
            earlier, used_samples = found.differences, any(feed.sample is not None for feed in trial.feeds)
            yield replace(
                found if trial.feeds else found.without_noise(), inputs=trial.label, used_samples=used_samples
            )
        ordinary = [each.baseline for each in self._trials if each.feeds]
        if ordinary and not any(PLAIN in each.recordings for each in ordinary):
            self._progress("outputs, without delegates")
            metric = Differences.at_outputs(self._original, self.band, earlier)
            found = ordinary[0].on_plain_kernels(self._harness.original, result, metric)
            yield from [replace(found, inputs="one input")] if found.differences or found.failure else []

    def _give_up_unsteady_trials(self) -> bool:
        """An original that disagrees with itself is no reference. This is looked into once, at the first doubt."""
        if self._is_examined:
            return False
        self._is_examined, metric, count = True, Differences.at_outputs(self._original, self.band), len(self._trials)
        for trial in list(self._trials):
            if disagreement := trial.baseline.disagreement(metric):
                self._trials.remove(trial)
                self._obstacles.append(f"The whole model on {trial.label}: two runs of the original differ.")
                # On an edge that is no news, since the original need not take one.
                self.disagreement = self.disagreement or (disagreement if trial.feeds else None)
        return len(self._trials) < count

    def _of_inner_tensors(self, result: ModelFile, rewrites: Sequence[Rewrite]) -> Iterator[Comparison]:
        trials = [each for each in self._trials if each.feeds]
        ran = [feed for each in trials for feed in each.feeds if (feed.sample or 0) < choice.EARLY_SAMPLES]
        ran.sort(key=lambda feed: self._feeds.index(feed) if feed in self._feeds else 0)
        fastest = XNNPACK if all(XNNPACK in each.baseline.recordings for each in trials) else PLAIN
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
