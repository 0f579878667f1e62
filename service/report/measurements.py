"""What devices reported, in words."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from api_schemas import Measurement, Result, Trial
from service.report import timing
from service.runtimes.timing import Speed, Timing

_GROSS_ERROR = 0.15
_SOFTWARE = re.compile("swiftshader|llvmpipe|lavapipe|basic render", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
COLUMNS = ("On", "Model", "Load", "Latency", "All on GPU", "Error")


class Row(NamedTuple):
    cells: tuple[str, ...]
    """Under the first of `COLUMNS`. A failure takes the place of the others."""
    failure: str | None


def title(found: Measurement) -> str:
    return _CONTROL.sub(" ", f"{found.device} ({found.kind} times)")


def _pair(found: Measurement, processor: str) -> tuple[Trial | None, Trial | None]:
    trials = {each.model: each for each in found.trials if each.processor == processor}
    return trials.get("original"), trials.get("result")


def _speed(before: Trial | None, after: Trial | None) -> Speed | None:
    if not (before and after and before.latency_ms and after.latency_ms):
        return None
    return Speed(Timing(before.latency_ms, before.noise or 0), Timing(after.latency_ms, after.noise or 0))


def sentences(found: Measurement) -> Iterator[str]:
    """One for each processor on which the result ran."""
    for processor in ("cpu", "gpu"):
        before, after = _pair(found, processor)
        if after is None or after.latency_ms is None:
            continue
        where, speed = processor.upper(), _speed(before, after)
        if processor == "gpu" and _SOFTWARE.search(found.adapter or ""):
            where = "software GPU, which says nothing of a real one's speed"
        if speed:
            times = " before and ".join(timing.milliseconds(each.seconds) for each in speed)
            yield f"{timing.verdict(speed)} on the {where}: {times} after."
        else:
            yield f"The result takes {timing.milliseconds(after.latency_ms)} on the {where}."


def facts(found: Measurement) -> list[str]:
    day = [f"{found.received_at:%Y-%m-%d %H:%M} UTC"] if found.received_at else []
    return [", ".join([found.runtime, *([f"GPU: {found.adapter}"] if found.adapter else []), *day]) + ".", *found.notes]


def rows(found: Measurement) -> list[Row]:
    def row(trial: Trial) -> Row:
        subject = trial.processor.upper(), trial.model
        if trial.failure or trial.latency_ms is None:
            return Row(subject, trial.failure or "It gave no figures.")
        figures = (
            "" if trial.load_ms is None else timing.milliseconds(trial.load_ms),
            timing.milliseconds(trial.latency_ms) + (f" ± {trial.noise:.0%}" if trial.noise else ""),
            {None: "", True: "yes", False: "no"}[trial.fully_accelerated],
            "not finite" if trial.error is None else f"{trial.error:.2g}",
        )
        return Row(subject + figures, None)

    return list(map(row, found.trials))


def as_text(found: Measurement) -> str:
    def line(row: Row) -> str:
        return "".join(f"{cell:{width}}" for cell, width in zip(row.cells, (5, 10, 11, 17, 12, 0), strict=False))

    table = [line(row) + (row.failure or "") for row in [Row(COLUMNS, None), *rows(found)]]
    return "\n".join([f"{title(found)}:", *sentences(found), "", *table, "", *facts(found)]) + "\n"


def lines(result: Result) -> list[str]:
    return [f"{title(each)}: {' '.join(sentences(each)) or 'The result did not run.'}" for each in result.measurements]


def troubles(result: Result) -> list[str]:
    """What went worse for the result than for the original, on the kind of processor that it was made for."""
    processor = "gpu" if "gpu" in (result.options.target, *result.options.devices) else "cpu"
    latest = {title(found): found for found in reversed(result.measurements)}
    return [
        f"On the {processor.upper()} of {name}, the result {trouble}."
        for name, found in latest.items()
        if (trouble := _trouble(found, processor))
    ]


def _trouble(found: Measurement, processor: str) -> str | None:
    before, after = _pair(found, processor)
    if after is None or after.latency_ms is None:
        return "does not run, although the original does" if after and before and before.latency_ms else None
    if after.error is None or after.error > _GROSS_ERROR:
        return "gives numbers that are not finite" if after.error is None else f"is off by {after.error:.2g}"
    speed = _speed(before, after)
    is_real = processor == "cpu" or not _SOFTWARE.search(found.adapter or "")
    return (
        f"takes {1 / speed.ratio - 1:.0%} longer than the original" if speed and speed.is_slower and is_real else None
    )
