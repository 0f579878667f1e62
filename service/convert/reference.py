"""Comparing a converted model with what its own framework computes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from api_schemas.options import DEFAULT_BUDGET
from service.errors import CannotConvert
from service.formats import tflite
from service.interface.pin import Shapes, of_its_inputs, pin
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Outputs
from service.sandbox import Failed
from service.verify.compare import Evidence, compare
from service.verify.harness import Harness
from service.verify.inputs import choice, edges, feeds
from service.verify.inputs.feeds import Inputs
from service.verify.inputs.samples import SampleFile
from service.verify.metrics import measure
from service.verify.metrics.differences import Difference, Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Recording, Subject

# Other kernels sum in another order.
_FLOAT_TOLERANCE = 1e-3
_BUDGET = DEFAULT_BUDGET * 1e9


@dataclass(frozen=True)
class NotCompared:
    reason: str


@dataclass(frozen=True)
class FrameworkRun:
    """What the framework that a graph came from gave for some calls."""

    framework: str
    calls: list[Call]
    outputs: Outputs
    is_rounded: bool = False
    """Whether the framework rounds to integers or to float16 on its way, so that small differences grow."""


@dataclass(frozen=True)
class Agreement:
    framework: str
    error: float
    tolerance: float
    gap: str | None = None
    """An unusual input that the framework takes, and that the conversion fails on or answers otherwise."""
    empty_input: str | None = None
    """The same for an input without elements, which many of XNNPACK's kernels do not take."""


class Cause(NamedTuple):
    sentence: str
    is_rounding: bool = False
    """Whether every step is right, and the model only magnifies their rounding."""


Explain = Callable[[Sequence[Call], Band], Cause]
"""It finds out why the conversion disagrees for these calls."""


class MakeCalls(Protocol):
    def __call__(self, path: Path, may_fail: bool = False) -> list[Call] | NotCompared:
        """The calls to compare a converted model on."""


def no_calls(path: Path, may_fail: bool = False) -> NotCompared:
    return NotCompared("verify=false")


def calls_for(
    shapes: Shapes, static: bool, samples: SampleFile | None, path: Path, may_fail: bool = False
) -> list[Call] | NotCompared:
    """Calls of every signature on realistic inputs, the last of them with a larger batch.

    `may_fail` is for a framework that leaves out calls which fail, and can fix its noise. It gets the edges too.
    """
    model = tflite.read(path)
    pin(model, of_its_inputs(model, shapes), static)
    if reason := feeds.why_not_compared(model, fixes_noise=may_fail):
        return NotCompared(reason)
    inputs = Inputs(model, samples.fitted(model, choice.EARLY_SAMPLES) if samples and samples.fits(model) else {})
    values = [value for graph in model.entries() for value in graph.inputs]
    only_batch = all(isinstance(dim, int) for value in values for dim in value.shape[1:])
    *first, last = choice.realistic(inputs)
    calls = inputs.calls(model, [*first, replace(last, grown=only_batch)], by_signature=True)
    if may_fail:
        calls += edges.affordable(edges.of(inputs, _BUDGET, by_signature=True), _BUDGET, XNNPACK)
    return calls


def agreement(
    expected: FrameworkRun | NotCompared, harness: Harness, tolerance: float | None, explain: Explain | None = None
) -> Agreement | NotCompared:
    """Run the harness's original on the framework's calls. Raises `CannotConvert` if the results are too far apart."""
    if isinstance(expected, NotCompared):
        return expected
    framework, quantized = expected.framework, expected.is_rounded or measure.computes_quantized(harness.original.model)
    usual = measure.QUANTIZED_TOLERANCE if quantized else _FLOAT_TOLERANCE
    judge = _Judge(expected, harness, Band(usual if tolerance is None else tolerance, quantized), explain)
    ordinary = [call for call in expected.calls if not call.label]
    ordinary = ordinary or [call for call in expected.calls if not _is_degenerate(call)][:1]
    evidence = judge.evidence(ordinary, judge.kernels_for(ordinary))
    if failure := evidence.failure:
        if failure.hit_limit:
            return NotCompared(f"LiteRT ran past a limit: {failure.reason}")
        raise CannotConvert(f"After conversion, LiteRT does not run what {framework} does: {failure.reason}")
    if rounding := judge.excuse(ordinary, evidence.measures):
        return NotCompared(rounding)
    if noisy := next((each for each in evidence.measures if each.is_noisy), None):
        return NotCompared(
            f"the output {noisy.name!r} is off from {framework}'s by {noisy.error:.2g}, which says little, since "
            f"LiteRT's own kernels differ by {noisy.noise:.2g} on it"
        )
    on_edges = judge.on_edges([call for call in expected.calls if call not in ordinary], evidence.measures)
    differences = [*evidence.measures, *on_edges.agreeing]
    if not any(each.varies for each in differences):
        return NotCompared("its outputs were the same on every input, and would hide an error. Samples may help")
    error, allowed = max(each.error for each in differences), max(each.allowed for each in differences)
    return Agreement(framework, error, allowed, on_edges.gap, on_edges.empty_input)


def _is_degenerate(call: Call) -> bool:
    """Empty and constant inputs lead to 0/0 and to ties, which frameworks are free to settle in their own ways."""
    floats = [array for array in call.inputs if array.dtype.kind == "f" and array.size > 1]
    is_constant = bool(floats) and all(np.ptp(array) == 0 for array in floats)
    return is_constant or call.is_empty


class _OnEdges(NamedTuple):
    agreeing: Sequence[Difference] = ()
    gap: str | None = None
    empty_input: str | None = None


@dataclass(frozen=True)
class _Judge:
    """It holds the harness's original against what the framework gave."""

    expected: FrameworkRun
    harness: Harness
    band: Band
    explain: Explain | None

    def kernels_for(self, calls: Sequence[Call]) -> Subject:
        is_dear = self.harness.plain_runs(calls, self.harness.budget / 4) < len(calls)
        first, twin = (XNNPACK, PLAIN) if is_dear else (PLAIN, XNNPACK)
        return self.harness.subject(first, self.harness.original, [twin])

    def evidence(
        self, calls: Sequence[Call], ours: Subject, earlier: Sequence[Difference] = ()
    ) -> Evidence[Difference]:
        answers = dict(zip(self.expected.calls, self.expected.outputs, strict=True))
        theirs = Recording.of(self.expected.framework, self.harness.runner, calls, [answers[call] for call in calls])
        metric = Differences.at_outputs(self.harness.original.model, self.band, earlier)
        found = compare(theirs, ours, calls, metric)
        if not any(each.is_wrong for each in found.measures):
            return found
        # As in the check of rewrites, what LiteRT's own two sets of kernels differ by is rounding.
        between_kernels = compare(replace(ours, twins=()), ours.twins[0], calls, metric).measures
        noises = {each.tensor: each.error for each in between_kernels if each.error < math.inf}
        return Evidence([replace(each, noise=noises.get(each.tensor, 0)) for each in found.measures])

    def excuse(self, calls: Sequence[Call], differences: Sequence[Difference]) -> str | None:
        """None if nothing is wrong. Raises `CannotConvert` if something is, and rounding does not explain it."""
        wrong = next((each for each in differences if each.is_wrong), None)
        if wrong is None:
            return None
        where = f" for {wrong.inputs}" if wrong.inputs else ""
        problem = f"the output {wrong.name!r} is off from {self.expected.framework}'s by {wrong.error:.3g}{where}"
        cause = (
            self.explain([call for call in calls if call.label == wrong.inputs], self.band) if self.explain else None
        )
        if cause and cause.is_rounding:
            return f"{problem} on made-up inputs. {cause.sentence} Samples may help"
        raise CannotConvert(
            f"After conversion, {problem}, and {wrong.allowed:.3g} is allowed. {f'{cause.sentence} ' if cause else ''}"
            "If that is acceptable, raise tolerance."
        )

    def on_edges(self, calls: Sequence[Call], earlier: Sequence[Difference]) -> _OnEdges:
        """Wrong numbers are refused as on ordinary inputs, unless the input is degenerate."""
        if not calls:
            return _OnEdges()
        ours = self.harness.subject(XNNPACK, self.harness.original, [PLAIN])
        ran = ours.recorded_where_it_runs(calls)
        taken = [] if isinstance(ran, Failed) else ran.calls

        def measured(chosen: Sequence[Call]) -> Sequence[Difference]:
            return self.evidence(chosen, ours, earlier).measures if chosen else ()

        def problem(chosen: Sequence[Call]) -> str | None:
            wrong = (str(each) for each in measured([call for call in chosen if call in taken]) if each.is_wrong)
            failures = filter(None, (ours.failure_on([call]) for call in chosen if call not in taken))
            return next(chain(wrong, (f"LiteRT fails {each.reason}" for each in failures)), None)

        sound = [call for call in taken if not _is_degenerate(call)]
        differences = measured(sound)
        self.excuse(sound, differences)
        others = [call for call in calls if call not in sound]
        return _OnEdges(
            agreeing=[each for each in differences if each.error <= each.tolerance],
            gap=problem([call for call in others if not call.is_empty]),
            empty_input=problem([call for call in others if call.is_empty]),
        )
