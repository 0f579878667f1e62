"""Timing a candidate against another form of the model."""

from dataclasses import replace

from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source
from service.runtimes.litert import XNNPACK
from service.runtimes.timing import Speed
from service.sandbox import Failed

_QUICK_SECONDS, _BENCHMARK_SECONDS = 0.05, 2


def measure(request: Request, given: Source, candidate: Candidate) -> Candidate:
    """Time the candidate against the caller's model: briefly if the check ran it, and at length for `benchmark`."""
    if candidate.speed and not request.options.benchmark:
        return candidate
    checks = (revision.check for revision in candidate.revisions if revision.check)
    has_run = any(check.of_outputs for check in checks) or bool(
        candidate.quantization and candidate.quantization.errors
    )
    if not (request.options.benchmark or (request.options.verify and has_run and not given.model.custom_ops())):
        return candidate
    request.progress("timing")
    duration = _BENCHMARK_SECONDS if request.options.benchmark else _QUICK_SECONDS
    times = request.harness(given, most_samples=0).time(XNNPACK, [given.file, candidate.file], duration)
    return replace(candidate, speed=times if isinstance(times, Failed) else Speed(*times))
