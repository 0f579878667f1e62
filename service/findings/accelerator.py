"""Findings about the target's back end."""

from collections.abc import Iterator

from api_schemas import AcceleratorReport, Finding, Result
from service.findings.codes import finding


def of_result(result: Result) -> Iterator[Finding]:
    found, gpu_backend = result.accelerator, result.options.gpu_backend
    if found is None:
        return
    match found.verdict:
        case "wrong":
            yield finding("accelerator-wrong", "error", found.sentence)
        case "fails":
            yield finding("accelerator-fails", "error", found.sentence)
        case "partial":
            is_asked_for = result.placement is not None or (found.classic is not None and gpu_backend == "classic")
            yield finding("accelerator-partial", "notice" if is_asked_for else "caution", found.sentence)
        case "unasked":
            yield finding("accelerator-unjudged", "caution", found.sentence)
    yield from _in_fp16(found)
    classic = found.classic
    if classic and classic.verdict != "whole" and gpu_backend != "accelerator":
        is_planned = result.placement is not None and classic.verdict == "partial"
        yield finding("classic-delegate", "notice" if is_planned else "caution", classic.sentence)


def _in_fp16(found: AcceleratorReport) -> Iterator[Finding]:
    half, was_compared = found.fp16, found.tolerance is not None
    if half and half.failure:
        sentence = f"There are no numbers from fp16, the accelerator's default precision: {half.failure.rstrip('.')}."
        yield finding("fp16-unsafe", "caution", sentence)
    elif half and (half.overflows or (half.holds is False and was_compared)):
        size = "is not finite" if half.largest_error is None else f"is off by {half.largest_error:.2g}"
        sentence = f"In fp16, the GPU's default, an output {size}{', and numbers overflow' * bool(half.overflows)}."
        yield finding("fp16-unsafe", "caution", sentence, "Have the app ask for float32, or try real inputs.")
