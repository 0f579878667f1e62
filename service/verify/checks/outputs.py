"""Comparing the outputs of whole models. The original runs once, and all rewritten versions are held to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from service.formats.tflite import ModelFile
from service.rules.schedule.aliasing import overwrites_too_early
from service.runtimes.litert import PLAIN, XNNPACK
from service.sandbox import Failed
from service.verify.baseline import Baseline
from service.verify.checks import on_edges
from service.verify.checks.inner import WholeRun
from service.verify.comparison import Comparison
from service.verify.harness import Harness
from service.verify.inputs import choice, feeds
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style
from service.verify.metrics.differences import Difference, Differences
from service.verify.metrics.measure import Band


class _Reference(NamedTuple):
    """Some inputs, in words too, and what the original gave for them."""

    label: str
    baseline: Baseline
    feeds: Sequence[Feed] = ()
    """Edges have none."""


class OutputChecker:
    """With `stays_resizable`, a version must also take the sizes that the original takes without declaring them."""

    def __init__(self, harness: Harness, band: Band, progress: Callable[[str], object], stays_resizable: bool) -> None:
        self._harness, self._band, self._progress = harness, band, progress
        self.feeds = affordable_feeds(harness)
        self.obstacles: list[str] = []
        self.disagreement: str | None = None
        """How two runs of the original differ, once that has been seen."""
        self._trials: list[_Reference] = []
        self._empty_batches: Baseline | None = None
        self._odd_numbers: list[Feed] = []
        self._is_examined = False
        if reason := feeds.why_not_compared(harness.original.model):
            self.obstacles.append(f"The whole model: {reason}.")
        else:
            self._run_original(stays_resizable)

    @property
    def ran_whole(self) -> bool:
        return bool(self._trials)

    @property
    def whole_run(self) -> WholeRun | None:
        """The early feeds that the original ran on, the most telling first, and then the edges."""
        ran = [feed for each in self._ordinary for feed in each.feeds if choice.is_early(feed)]
        ran.sort(key=lambda feed: self.feeds.index(feed) if feed in self.feeds else 0)
        fastest = XNNPACK if all(XNNPACK in each.baseline.recordings for each in self._ordinary) else PLAIN
        return WholeRun([*ran, *self._odd_numbers], fastest) if ran else None

    def comparisons(self, result: ModelFile) -> Iterator[Comparison]:
        earlier: Sequence[Difference] = ()
        for turn, (label, baseline, chosen) in enumerate(self._trials, 1):
            self._progress(f"outputs, {turn} of {len(self._trials)}")
            found = baseline.compare(result, self._metric(earlier))
            earlier, used_samples = found.differences, any(feed.sample is not None for feed in chosen)
            yield replace(found if chosen else found.without_noise(), inputs=label, used_samples=used_samples)
        if fast := self._on_xnnpack_alone:
            self._progress("outputs, without delegates")
            if found_on_plain := fast.on_plain_kernels(self._harness.original, result, self._metric(earlier)):
                yield replace(found_on_plain, inputs="one input")

    def lost_sizes(self, result: ModelFile, batch_only: bool) -> str | None:
        """What goes wrong at sizes that the original takes without declaring them."""
        resized = on_edges.at_undeclared_sizes(self._harness, batch_only)
        return resized.compare(result, self._metric()).mismatch if resized else None

    def lost_empty_input(self, result: ModelFile) -> str | None:
        """What goes wrong under XNNPACK with an empty input that the original takes."""
        return self._empty_batches.compare(result, self._metric()).mismatch if self._empty_batches else None

    def give_up_unsteady_trials(self) -> bool:
        """Whether the original disagrees with itself on some inputs, which are then left out. It is asked once."""
        unsteady = (
            [] if self._is_examined else [(each, each.baseline.disagreement(self._metric())) for each in self._trials]
        )
        self._is_examined, count = True, len(self._trials)
        for trial, disagreement in unsteady:
            if disagreement:
                self._trials.remove(trial)
                self._odd_numbers = []
                self.obstacles.append(f"The whole model on {trial.label}: two runs of the original differ.")
            # On an edge that is no news, since the original need not take one.
            if trial.feeds:
                self.disagreement = self.disagreement or disagreement
        return len(self._trials) < count

    @property
    def _ordinary(self) -> list[_Reference]:
        return [each for each in self._trials if each.feeds]

    @property
    def _on_xnnpack_alone(self) -> Baseline | None:
        """The first baseline, if the original never ran without delegates."""
        baselines = [each.baseline for each in self._ordinary]
        return baselines[0] if baselines and not any(PLAIN in each.recordings for each in baselines) else None

    def _metric(self, earlier: Sequence[Difference] = ()) -> Differences:
        return Differences.at_outputs(self._harness.original.model, self._band, earlier)

    def _run_original(self, stays_resizable: bool) -> None:
        harness = self._harness
        # Without delegates such an original is no reference, so the result is held to XNNPACK's numbers there.
        may_overwrite = any(overwrites_too_early(op) for op in harness.original.model.ops() if op.plain)
        self._run_feeds(0 if may_overwrite else harness.budget / 2 - 2 * harness.work.fast * len(self.feeds))
        if may_overwrite and (fast := self._on_xnnpack_alone):
            gap = fast.gap_to_plain_kernels(harness.original, self._metric())
            self.disagreement = gap and f"{gap}, since an op there overwrites what another still reads"
        # The stored sizes of dynamic dimensions may be too small to run, where others are not.
        if self._trials or any(feed.grown for feed in self.feeds):
            binding, self._empty_batches, self._odd_numbers = on_edges.baselines(harness)
            self._add_edges("unusual inputs", binding)
        if self._trials and stays_resizable:
            self._add_edges("sizes that the file does not declare", on_edges.at_undeclared_sizes(harness))

    def _run_feeds(self, plain_allowance: float) -> None:
        groups: dict[_Group, list[Feed]] = {group: [] for group in _Group}
        for feed in self.feeds:
            groups[_Group.of(feed)].append(feed)
        for group, chosen in groups.items():
            on_plain = self._harness.plain_runs(chosen, plain_allowance / 2)
            plain_allowance -= 2 * self._harness.work.plain * on_plain
            if not chosen or self._add_trial(group.label(chosen), chosen, on_plain) or group is not _Group.SEEDED:
                continue
            lacks_an_op = any(words in self.obstacles[-1] for words in ("custom op", "Flex delegate"))
            if not lacks_an_op and self._add_trial("inputs of ones", [Feed(Style.ONES)], on_plain):
                for grown in groups[_Group.GROWN][:1]:
                    self._add_trial(_Group.GROWN.value, [replace(grown, style=Style.ONES)], on_plain)
            return
        if (wanted := len(choice.thorough(self._harness.inputs))) > len(self.feeds):
            self.obstacles.append(f"{wanted - len(self.feeds)} of {wanted} inputs: they would take a larger budget.")

    def _add_trial(self, label: str, chosen: list[Feed], on_plain: int) -> bool:
        harness = self._harness
        done = sum(len(each.feeds) for each in self._trials)
        self._progress(f"the original, input {done + 1} of {len(self.feeds)}")
        calls = harness.inputs.calls(harness.original.model, chosen)
        found = Baseline.of(harness, harness.original, calls, on_plain * len(calls) // len(chosen))
        if isinstance(found, Failed):
            self.obstacles.append(f"The whole model on {label}: the original does not run: {found.reason}")
            return False
        self._trials.append(_Reference(label, found, chosen))
        return True

    def _add_edges(self, kind: str, baseline: Baseline | None) -> None:
        if baseline:
            labels = {call.label for each in baseline.recordings.values() for call in each.calls}
            self._trials.append(_Reference(f"{kind} ({len(labels)})", baseline))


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
