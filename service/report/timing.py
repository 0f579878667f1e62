"""Timing a result against the caller's model."""

import platform

from api_schemas import Latency, Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source
from service.runtimes.litert import XNNPACK
from service.sandbox import Failed
from service.verify.harness import Harness


def add_latency(result: Result, request: Request, source: Source, candidate: Candidate) -> None:
    request.progress("timing")
    times = Harness.of(request.runner, source.file, request.folder).time(XNNPACK, [source.file, candidate.file])
    if isinstance(times, Failed):
        result.warnings.append(f"The model could not be timed: {times.reason}.")
        return
    method = f"Best run of each, in turns, on one {platform.machine()} thread under XNNPACK."
    result.latency = Latency(before_ms=round(times[0] * 1e3, 5), after_ms=round(times[1] * 1e3, 5), method=method)
