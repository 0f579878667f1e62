"""What devices reported, in words."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from api_schemas import Measurement, Result, Trial
from service.report import timing
from service.runtimes.timing import Speed, Timing

_SOFTWARE = re.compile("swiftshader|llvmpipe|lavapipe|basic render", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
COLUMNS = ("On", "Model", "Load", "Latency", "All on GPU", "Error")
GROSS_ERROR = 0.15
ABOUT_ERRORS = (
    "Error is how far a model's outputs on the device lie from the same model's on the server, as a share of their "
    f"size. Up to about 0.01 is usual for a GPU that computes in fp16. Above {GROSS_ERROR} the numbers are wrong."
)


class Row(NamedTuple):
    cells: tuple[str, ...]
    """Under the first of `COLUMNS`. A failure takes the place of the others."""
    failure: str | None


def title(found: Measurement) -> str:
    return _CONTROL.sub(" ", f"{found.device} ({found.kind} times)")


def trials_on(found: Measurement, processor: str) -> tuple[Trial | None, Trial | None]:
    """The original's and the result's."""
    trials = {each.model: each for each in found.trials if each.processor == processor}
    return trials.get("original"), trials.get("result")


def speed_of(before: Trial | None, after: Trial | None) -> Speed | None:
    if not (before and after and before.latency_ms and after.latency_ms):
        return None
    return Speed(Timing(before.latency_ms, before.noise or 0), Timing(after.latency_ms, after.noise or 0))


def is_software(found: Measurement, processor: str) -> bool:
    return processor == "gpu" and bool(_SOFTWARE.search(found.adapter or ""))


def sentences(found: Measurement) -> Iterator[str]:
    """One for each processor on which the result ran."""
    for processor in ("cpu", "gpu"):
        before, after = trials_on(found, processor)
        if after is None or after.latency_ms is None:
            continue
        where, speed = processor.upper(), speed_of(before, after)
        if is_software(found, processor):
            where = "software GPU, which says nothing of a real one's speed"
        if speed:
            times = " before and ".join(timing.milliseconds(each.seconds) for each in speed)
            yield f"{timing.verdict(speed)} on the {where}: {times} after."
        else:
            yield f"The result takes {timing.milliseconds(after.latency_ms)} on the {where}."


def facts(found: Measurement) -> list[str]:
    day = [f"{found.received_at:%Y-%m-%d %H:%M} UTC"] if found.received_at else []
    return [
        ", ".join([found.runtime, *([f"GPU: {found.adapter}"] if found.adapter else []), *day]) + ".",
        *found.notes,
        ABOUT_ERRORS,
    ]


def rows(found: Measurement) -> list[Row]:
    def row(trial: Trial) -> Row:
        subject = trial.processor.upper(), trial.model
        if trial.failure or trial.latency_ms is None:
            return Row(subject, trial.failure or "It gave no figures.")
        figures = (
            "" if trial.load_ms is None else timing.milliseconds(trial.load_ms),
            timing.milliseconds(trial.latency_ms) + (f" ± {trial.noise:.0%}" if trial.noise else ""),
            {None: "", True: "yes", False: "no"}[trial.fully_accelerated],
            "not finite" if trial.error is None else f"{trial.error:.2g}" + " (wrong)" * (trial.error > GROSS_ERROR),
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
