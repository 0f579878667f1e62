"""Comparing a converted model with what its own framework computes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from service.errors import CannotConvert
from service.formats import tflite
from service.ir import dims
from service.ir.pin import pin
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Outputs
from service.verify import feeds, measure
from service.verify.compare import Evidence, compare
from service.verify.differences import Difference, Differences
from service.verify.feeds import Feed, Inputs
from service.verify.harness import Harness
from service.verify.measure import Band
from service.verify.samples import SampleFile
from service.verify.seeded import Style
from service.verify.subjects import Recording

# Other kernels sum in another order.
_FLOAT_TOLERANCE = 1e-3
_MOST_SAMPLES = 4
# Five halvings of an image leave something of it.
_USUAL_SIZE = 64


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


Explain = Callable[[FrameworkRun, Band], str]
"""From a run that the conversion disagrees with, it finds a sentence on the cause."""


class MakeCalls(Protocol):
    def __call__(self, path: Path, may_fail: bool = False) -> list[Call] | NotCompared:
        """The calls to compare a converted model on."""


def no_calls(path: Path, may_fail: bool = False) -> NotCompared:
    return NotCompared("verify=false")


def _larger(axis: int, dim: dims.Dim) -> int:
    return dim if isinstance(dim, int) else max(2 * dims.example([dim])[0], _USUAL_SIZE if axis else 0)


def calls_for(
    shapes: Mapping[str, tuple[int, ...]], static: bool, samples: SampleFile | None, path: Path, may_fail: bool = False
) -> list[Call] | NotCompared:
    """Calls of every signature, on the caller's samples and on seeded inputs, the last of them with a larger batch.

    `may_fail` is for a framework that leaves out calls which fail or are random. It adds one with all sizes larger.
    """
    model = tflite.read(path)
    pin(model, shapes, static)
    if reason := (feeds.why_not_fed if may_fail else feeds.why_not_compared)(model):
        return NotCompared(reason)
    inputs = Inputs(model, samples.fitted(model, _MOST_SAMPLES) if samples else {})
    values = [value for graph in model.entries() for value in graph.inputs]
    only_batch = all(isinstance(dim, int) for value in values for dim in value.shape[1:])
    chosen = [*inputs.sample_feeds, Feed(Style.NORMAL), Feed(Style.POSITIVE, grown=only_batch)]
    calls = inputs.calls(model, chosen, by_signature=True)
    if may_fail and not only_batch:
        for value in values:
            value.shape = tuple(map(_larger, range(value.rank), value.shape))
        calls += Inputs(model).calls(model, [Feed(Style.NORMAL)], by_signature=True)
    return calls


def _evidence(expected: FrameworkRun, harness: Harness, band: Band) -> Evidence[Difference]:
    calls, metric = expected.calls, Differences.at_outputs(harness.original.model, band)
    is_dear = harness.plain_runs(calls, harness.budget / 4) < len(calls)
    ours, twin = (
        harness.subject(each, harness.original) for each in ((XNNPACK, PLAIN) if is_dear else (PLAIN, XNNPACK))
    )
    found = compare(Recording.of(expected.framework, harness.runner, calls, expected.outputs), ours, calls, metric)
    if not any(each.is_wrong for each in found.measures):
        return found
    # As in the check of rewrites, what LiteRT's own two sets of kernels differ by is rounding.
    noises = {each.tensor: each.error for each in compare(ours, twin, calls, metric).measures if each.error < math.inf}
    return Evidence([replace(each, noise=noises.get(each.tensor, 0)) for each in found.measures])


def agreement(
    expected: FrameworkRun | NotCompared, harness: Harness, tolerance: float | None, explain: Explain | None = None
) -> Agreement | NotCompared:
    """Run the harness's original on the framework's calls. Raises `CannotConvert` if the results are too far apart."""
    if isinstance(expected, NotCompared):
        return expected
    framework, quantized = expected.framework, expected.is_rounded or measure.computes_quantized(harness.original.model)
    usual = measure.QUANTIZED_TOLERANCE if quantized else _FLOAT_TOLERANCE
    band = Band(usual if tolerance is None else tolerance, quantized)
    evidence = _evidence(expected, harness, band)
    if failure := evidence.failure:
        if failure.hit_limit:
            return NotCompared(f"LiteRT ran past a limit: {failure.reason}")
        raise CannotConvert(f"After conversion, LiteRT does not run what {framework} does: {failure.reason}")
    differences = evidence.measures
    if wrong := next((each for each in differences if each.is_wrong), None):
        cause = f"{explain(expected, band)} " if explain else ""
        raise CannotConvert(
            f"After conversion, the output {wrong.name!r} is off from {framework}'s by {wrong.error:.3g}, and "
            f"{wrong.allowed:.3g} is allowed. {cause}If that is acceptable, raise tolerance."
        )
    if noisy := next((each for each in differences if each.is_noisy), None):
        return NotCompared(
            f"the output {noisy.name!r} is off from {framework}'s by {noisy.error:.2g}, which says little, since "
            f"LiteRT's own kernels differ by {noisy.noise:.2g} on it"
        )
    if not any(each.varies for each in differences):
        return NotCompared("its outputs were the same on every input, and would hide an error. Samples may help")
    errors, allowed = [each.error for each in differences], [each.allowed for each in differences]
    return Agreement(framework, max(errors, default=0), max(allowed, default=band.tolerance))
