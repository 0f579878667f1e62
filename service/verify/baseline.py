"""What a model gives for some calls on LiteRT's two sets of kernels, to hold other runs against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from service.formats.tflite import ModelFile
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.nudged import NudgedXnnpack
from service.runtimes.protocol import Call, Runtime
from service.sandbox import Failed
from service.verify.compare import compare
from service.verify.comparison import Comparison
from service.verify.harness import Harness
from service.verify.metrics.differences import Differences
from service.verify.subjects import Adapter, Function, Recording, Subject

_BEYOND_ROUNDING = 0.25


def _unchanged(function: Function) -> Function:
    return function


@dataclass(frozen=True)
class Baseline:
    harness: Harness
    recordings: dict[Runtime, Recording]

    @staticmethod
    def of(
        harness: Harness, file: ModelFile, calls: Sequence[Call], plain_calls: int, adapter: Adapter = _unchanged
    ) -> "Baseline | Failed":
        """Make the calls under XNNPACK, and the first `plain_calls` without delegates: all, if XNNPACK fails."""

        def recorded(runtime: Runtime, count: int) -> Recording | Failed:
            return reference(harness, runtime, file, plain_calls >= len(calls)).adapted(adapter).recorded(calls[:count])

        runs: dict[Runtime, Recording | Failed] = {}
        if plain_calls:
            runs[PLAIN] = recorded(PLAIN, plain_calls)
        if not isinstance(runs.get(PLAIN), Failed):
            runs[XNNPACK] = recorded(XNNPACK, len(calls))
        if isinstance(runs.get(XNNPACK), Failed) and plain_calls < len(calls):
            runs[PLAIN] = recorded(PLAIN, len(calls))
        recordings = {runtime: run for runtime, run in runs.items() if isinstance(run, Recording)}
        if not recordings:
            return next(run for run in runs.values() if isinstance(run, Failed))
        return Baseline(harness, recordings)

    def compare(self, file: ModelFile, metric: Differences, adapter: Adapter = _unchanged) -> Comparison:
        """Make the same calls on another file, on each runtime that gave outputs, until one disagrees."""
        found = Comparison()
        for runtime, expected in self.recordings.items():
            actual = self.harness.subject(runtime, file).adapted(adapter).in_other_memory()
            evidence = compare(expected, actual, expected.calls, metric)
            found = found.adding(evidence, f"the result does not run on {runtime.name}")
            if found.mismatch:
                break
        return found

    def on_plain_kernels(self, original: ModelFile, result: ModelFile, metric: Differences) -> Comparison | None:
        """The first call without delegates, for a baseline of XNNPACK alone, which hides faults in planning memory.

        The original takes that time too only if the result does not give what XNNPACK did.
        """
        harness, fast = self.harness, self.recordings[XNNPACK]
        calls, actual = fast.calls[:1], harness.subject(PLAIN, result)
        ran, right = actual.recorded(calls), {}
        if isinstance(ran, Recording):
            across = compare(replace(fast, twins=()), actual := ran, calls, metric).measures
            right = {each.tensor: each for each in across if not each.is_wrong}
            if len(right) == len(across):
                return Comparison(across)
        expected = reference(harness, PLAIN, original, affords_plain=True).recorded(calls)
        if isinstance(expected, Failed):
            return None
        evidence = compare(expected, actual, calls, metric)
        evidence = replace(evidence, measures=[right.get(each.tensor, each) for each in evidence.measures])
        return Comparison().adding(evidence, f"the result does not run on {PLAIN.name}")

    def gap_to_plain_kernels(self, original: ModelFile, metric: Differences) -> str | None:
        """How the first call without delegates differs from a baseline of XNNPACK alone, if by more than rounding."""
        fast = replace(self.recordings[XNNPACK], twins=())
        evidence = compare(fast, self.harness.subject(PLAIN, original), fast.calls[:1], metric)
        gaps = (each for each in evidence.measures if each.error > _BEYOND_ROUNDING)
        return next((f"{each.name!r} is off by {each.error:.3g} without XNNPACK" for each in gaps), None)

    def disagreement(self, metric: Differences) -> str | None:
        """How a second run of the recorded model differs from the first, if it does."""
        for recording in self.recordings.values():
            if again := recording.source:
                evidence = compare(replace(recording, twins=()), again.in_other_memory(), recording.calls, metric)
                if evidence.failure and not evidence.failure.hit_limit:
                    return f"the second one fails: {evidence.failure.reason}"
                if wrong := next((each for each in evidence.measures if each.is_wrong), None):
                    return str(wrong)
        return None


def reference(harness: Harness, runtime: Runtime, file: ModelFile, affords_plain: bool) -> Subject:
    """The file on one set of kernels, with the other as its twin. Where that is dear, a cheaper twin comes first."""
    if runtime is PLAIN:
        return harness.subject(PLAIN, file, [XNNPACK])
    return harness.subject(XNNPACK, file, [PLAIN] if affords_plain else [NudgedXnnpack(), PLAIN])


def recorded_once(harness: Harness, file: ModelFile, calls: Sequence[Call], allowance: float) -> Recording | Failed:
    """All the calls on one set of kernels: the plain ones if the allowance pays for that, or if XNNPACK fails."""
    if harness.plain_runs(calls, allowance) < len(calls):
        found = reference(harness, XNNPACK, file, affords_plain=False).recorded(calls)
        if isinstance(found, Recording):
            return found
    return reference(harness, PLAIN, file, affords_plain=True).recorded(calls)
