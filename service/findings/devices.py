"""Findings about what devices measured. They come after a result is stored, so they join it when it is read."""

from collections.abc import Iterator

from api_schemas import Finding, Measurement, Result
from service.findings import grading
from service.findings.codes import finding
from service.report import measurements


def measured(result: Result, reported: list[Measurement]) -> Result:
    """The result with the measurements, the newest first, and graded by each device's newest too."""
    result.measurements = reported
    processor = "gpu" if "gpu" in (result.options.target, *result.options.devices) else "cpu"
    newest = {measurements.title(each): each for each in reversed(reported)}
    if troubles := [found for each in newest.values() for found in _of_device(each, processor)]:
        grading.record(result, troubles)
    return result


def _of_device(found: Measurement, processor: str) -> Iterator[Finding]:
    """What went worse for the result than for the original, on the kind of processor that it was made for."""
    (before, after), name = measurements.trials_on(found, processor), measurements.title(found)
    if after is None:
        return
    there, speed = f"On the {processor.upper()} of {name}, the result", measurements.speed_of(before, after)
    if after.latency_ms is None:
        if before and before.latency_ms:
            yield finding("device-fails", "error", f"{there} does not run, although the original does.", subject=name)
    elif after.error is None:
        yield finding("device-wrong", "caution", f"{there} gives numbers that are not finite.", subject=name)
    elif after.error > measurements.GROSS_ERROR:
        yield finding("device-wrong", "caution", f"{there} is off by {after.error:.2g}.", subject=name)
    elif speed and speed.is_slower and not measurements.is_software(found, processor):
        sentence = f"{there} takes {1 / speed.ratio - 1:.0%} longer than the original."
        yield finding("device-slower", "caution", sentence, subject=name)
