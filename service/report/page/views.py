"""What a report shows, worked out so that its template only lays it out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from api_schemas import Arena, Diff, Measurement, OpAtFault, Result, Stream
from service.quantization.metrics import Budget
from service.report import quantization, summary
from service.report.page import plot, tiles, verdict
from service.report.page.verdict import Verdict


class Advice(NamedTuple):
    text: str
    option: str | None
    """With this option added, the page can make the request again."""
    nodes: tuple[str, ...] = ()
    """The ops that it is about."""


class Download(NamedTuple):
    label: str
    query: str
    suffix: str


@dataclass
class View:
    name: str
    subject: str
    verdict: Verdict
    diff: Diff | None = None
    figures: list[tiles.Tile] = field(default_factory=list)
    advice: dict[str, list[Advice]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    alternatives: plot.Plot | None = None
    measurements: list[Measurement] = field(default_factory=list)
    can_be_measured: bool = False
    downloads: list[Download] = field(default_factory=list)
    request: dict[str, object] = field(default_factory=dict)
    """The options that were set, and the hash of each file that was sent."""
    has_recipe: bool = False
    layer_times: list[dict[str, object]] = field(default_factory=list)
    stream: Stream | None = None
    memory: Arena | None = None

    @property
    def colourings(self) -> list[str]:
        has_devices = bool(self.diff and any(node.device for node in self.diff.graph_after))
        return ["change", *["device"] * has_devices, *["time"] * bool(self.layer_times)]

    @property
    def kinds(self) -> list[tuple[str, int, int]]:
        """Those that changed most come first."""
        old, new = (self.diff.before.ops_by_kind, self.diff.after.ops_by_kind) if self.diff else ({}, {})
        rows = [(kind, old.get(kind, 0), new.get(kind, 0)) for kind in old | new]
        return sorted(rows, key=lambda row: (-abs(row[2] - row[1]), -row[2], row[0]))

    @property
    def rules(self) -> list[tuple[tuple[str, str], int]]:
        """Those that touched the most ops come first."""
        counts, touched = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for change in self.diff.changes if self.diff else []:
            rule = (change.rule, change.sentence) if change.rule else ("", "The graphs differ.")
            counts[rule] += 1
            touched[rule] += len(change.removed) + len(change.added) + len(change.changed)
        return [(rule, counts[rule]) for rule, _ in touched.most_common()]


def of_result(name: str, result: Result) -> View:
    accelerator, found = result.accelerator, verdict.of_result(result)
    faults = summary.accelerator_faults(accelerator) if accelerator else {}
    advice = {title: list(map(_about_ops, summary.alike(ops))) for title, ops in faults.items()}
    advice[summary.HINTS] = [Advice(hint.sentence, hint.option) for hint in result.hints]
    measured = {
        "Checked": result.verification.checked,
        "Accelerator": [accelerator.adapter] if accelerator and accelerator.adapter else [],
        "Timed": [result.latency.sentence, result.latency.method] if result.latency else [],
    }
    elsewhere = (summary.HINTS, summary.DEVICES, summary.MEMORY, quantization.ALTERNATIVES)
    notes = {title: lines for title, lines in summary.notes(result).items() if title not in elsewhere} | measured
    files = {"model": result.input, **result.files}
    return View(
        name,
        f"for {summary.destination(result)}",
        found,
        result.diff,
        list(tiles.of_result(result)),
        advice,
        {title: [line for line in lines if line not in found.details] for title, lines in notes.items()},
        plot.of_alternatives(
            result.quantization.alternatives if result.quantization else (), Budget.of(result.options).max_error
        ),
        result.measurements,
        result.format == "tflite",
        _downloads(result),
        {
            "options": result.options.model_dump(exclude_defaults=True),
            "hashes": {name: file.sha256 for name, file in files.items()},
            "input_format": result.conversion.input_format if result.conversion else result.format,
        },
        result.recipe is not None,
        [each.model_dump(include={"node", "ms", "share"}) for each in result.layer_times],
        result.stream,
        result.arena if result.arena and any(result.arena.in_use) else None,
    )


def _about_ops(alike: list[OpAtFault]) -> Advice:
    return Advice(summary.fault_line(alike), alike[0].option, tuple(f"op{fault.op.id}" for fault in alike))


def _downloads(result: Result) -> list[Download]:
    found = [Download("Download the model", "", f".{result.format}")]
    if result.format == "tflite" and "micro" in (result.options.target, *result.options.devices):
        found.append(Download("Download as a C array", "?format=c", ".cc"))
    return found


def of_comparison(diff: Diff) -> View:
    return View("", "Two models", verdict.of_comparison(diff), diff, list(tiles.of_diff(diff)))


def of_failure(name: str, cause: str) -> View:
    return View(name, "", Verdict("bad", "It failed.", details=(cause,)))
