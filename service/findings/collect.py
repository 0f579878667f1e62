"""All findings of a result, for each way in which one comes about."""

from collections.abc import Iterator, Sequence

from api_schemas import Finding, Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source
from service.findings import accelerator, checking, grading, interface, micro, quantization, speed
from service.findings.codes import finding
from service.report import timing
from service.report.bundle import Part


def of_run(result: Result, request: Request, source: Source, candidate: Candidate) -> Iterator[Finding]:
    """Call this after the request's last native run."""
    yield from speed.of_run(request, candidate)
    yield from interface.of_run(result, request, source, candidate)
    yield from checking.of_run(result, request, candidate)
    yield from micro.of_run(request, candidate)
    yield from of_result(result)
    yield from checking.of_limits(request.runner)


def of_result(result: Result) -> Iterator[Finding]:
    """Those that the report's own figures show."""
    for subject in (quantization, checking, accelerator, interface, speed):
        yield from subject.of_result(result)


def of_bundle(parts: Sequence[Part]) -> Iterator[Finding]:
    for name, result in parts:
        for each in result.findings:
            yield each.model_copy(update={"subject": name, "sentence": f"{name}: {each.sentence}"})


def migrated(result: Result) -> Result:
    """An earlier release's result gets the findings that its figures show, and one for each other caution."""
    if result.grade is None:
        shown, cautions = list(of_result(result)), result.cautions
        said = {each.text for each in shown}
        grading.record(
            result, [*(finding("earlier-caution", "caution", text) for text in cautions if text not in said), *shown]
        )
        result.cautions = cautions
    if result.latency and not result.latency.sentence:
        result.latency.sentence = f"{timing.comparison(result.latency)}."
    return result
