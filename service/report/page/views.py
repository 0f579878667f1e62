"""What a report shows, worked out so that its template only lays it out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from api_schemas import Diff, Figure, GraphNode, Result
from service.report import summary

Mood = Literal["good", "warn", "bad", ""]
_VERDICT_MOODS: dict[str, Mood] = {"right": "good", "partial": "warn", "unasked": "warn"}


class Tile(NamedTuple):
    label: str
    before: str
    after: str
    change: str
    mood: str


@dataclass
class View:
    name: str
    subject: str
    verdict: str
    mood: Mood
    sentences: list[str]
    diff: Diff | None = None
    tiles: list[Tile] = field(default_factory=list)
    faults: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    downloads: list[dict[str, str]] = field(default_factory=list)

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
            rule = (change.rule, change.sentence) if change.rule else ("", "Ops differ.")
            counts[rule] += 1
            touched[rule] += len(change.removed) + len(change.added) + len(change.changed)
        return [(rule, counts[rule]) for rule, _ in touched.most_common()]


def _scaled(step: int, *units: str) -> Callable[[float], str]:
    def text(number: float) -> str:
        power = max(power for power in range(len(units)) if power == 0 or number >= step**power)
        return f"{number / step**power:.4g} {units[power]}".strip()

    return text


_bytes, _count = _scaled(1000, "B", "kB", "MB", "GB"), _scaled(1000, "", "k", "M", "G", "T")


def _tile(label: str, before: float, after: float, text: Callable[[float], str] = "{:,}".format) -> Tile:
    """For a figure of which less is better."""
    share = after / before - 1 if before else 0
    change = f"({share:+.0%})" if abs(share) >= 0.005 else ""
    return Tile(label, text(before), text(after), change, "better" if after < before else "worse")


def _figure_tile(name: str, figure: Figure) -> Tile:
    if figure.before is None or figure.after is None or name == "npu_ops":
        return Tile(figure.label, summary.count_text(figure.before), summary.count_text(figure.after), "", "")
    return _tile(figure.label, figure.before, figure.after)


def _share_off_the_cpu(nodes: list[GraphNode]) -> str:
    placed = [node.device not in ("cpu", "micro") for node in nodes if node.device and not node.weights]
    # Rounded down, so that only the whole is 100%.
    return f"{100 * sum(placed) // max(len(placed), 1)}%"


def _tiles(diff: Diff, by_cost: bool = False) -> list[Tile]:
    """A share that was chosen by cost does not compare with the input's, which is by support."""
    before, after = diff.before, diff.after
    if not after.oldest_runtime:
        return [_tile("Ops", before.ops, after.ops), _tile("Size as text", before.bytes, after.bytes, _bytes)]
    shares = _share_off_the_cpu(diff.graph_before), _share_off_the_cpu(diff.graph_after)
    return [
        *(
            [Tile("Ops on the accelerator", *shares, "", "")]
            if not by_cost and any(node.device for node in diff.graph_after)
            else []
        ),
        _tile("Ops", before.ops, after.ops),
        _tile("File size", before.bytes, after.bytes, _bytes),
        _tile("Multiply-adds", before.multiply_adds, after.multiply_adds, _count),
        _tile("Peak activation memory", before.peak_activation_bytes, after.peak_activation_bytes, _bytes),
    ]


def _ops_sentence(diff: Diff) -> str:
    count, before, after = len(diff.changes), diff.before.ops, diff.after.ops
    rewrites = "1 rewrite" if count == 1 else f"{count:,} rewrites"
    if after < before:
        return f"{rewrites} removed {before - after:,} of {before:,} ops."
    return f"{rewrites} turned {before:,} ops into {after:,}." if count else "No op was rewritten."


def _answer(result: Result) -> tuple[Mood, list[str]]:
    """The first sentence is the verdict."""
    check, accelerator = result.verification, result.accelerator
    sentences = [_ops_sentence(result.diff)] * (check.status != "unchanged") + [summary.check_sentence(check)]
    mood: Mood = "good" if check.status == "verified" else "" if check.status == "unchanged" else "warn"
    if accelerator is None or (result.placement and accelerator.verdict in ("partial", "unasked")):
        sentences += [accelerator.sentence] if accelerator else []
        steps = summary.step_sentences(result)
        return mood, [sentences[0], *steps, *sentences[1:]] if result.conversion else steps + sentences
    sentences = [accelerator.sentence, *summary.step_sentences(result), " ".join(sentences)]
    if errors := summary.accelerator_errors(accelerator):
        sentences.append(f"Largest error there: {errors}.")
    sentences += [accelerator.classic.sentence] if accelerator.classic else []
    on_accelerator = _VERDICT_MOODS.get(accelerator.verdict, "bad")
    doubted = mood == "warn" or (accelerator.fp16 and (accelerator.fp16.overflows or accelerator.fp16.holds is False))
    return "warn" if on_accelerator == "good" and doubted else on_accelerator, sentences


def of_result(name: str, result: Result) -> View:
    mood, sentences = _answer(result)
    headline = summary.headline(result)
    # For an accelerator, its own verdict says more than a time on the CPU does.
    first = sentences[:1] if result.accelerator and not result.cautions else []
    verdict, *sentences = dict.fromkeys([*first, *headline, *sentences])
    mood = "warn" if result.cautions and mood != "bad" else mood
    accelerator, times = result.accelerator, result.latency
    timed = [_tile("Latency", times.before_ms, times.after_ms, "{:.3g} ms".format)] if times else []
    timed += [_figure_tile(*entry) for entry in accelerator.figures.items()] if accelerator else []
    measured = {
        "Checked": result.verification.checked,
        "Accelerator": [accelerator.adapter] if accelerator and accelerator.adapter else [],
        "Timed": [times.method] if times else [],
    }
    return View(
        name,
        f"for {summary.destination(result)}",
        verdict,
        mood,
        sentences,
        result.diff,
        timed + _tiles(result.diff, result.placement is not None),
        summary.accelerator_notes(accelerator) if accelerator else {},
        summary.notes(result) | measured,
        _downloads(result),
    )


def _downloads(result: Result) -> list[dict[str, str]]:
    found = [{"label": "Download the model", "query": "", "suffix": f".{result.format}"}]
    if result.format == "tflite" and "micro" in (result.options.target, *result.options.devices):
        found.append({"label": "Download as a C array", "query": "?format=c", "suffix": ".cc"})
    return found


def of_comparison(diff: Diff) -> View:
    counts = (sum(len(getattr(change, side)) for change in diff.changes) for side in ("removed", "added", "changed"))
    verdict = "Ops removed: {:,}. Added: {:,}. Changed: {:,}.".format(*counts)
    sentences = ["The graphs were compared. Neither model was run.", *(c.note for c in diff.changes if c.note)]
    return View(
        "", "Two models", verdict if diff.changes else "The graphs are the same.", "", sentences, diff, _tiles(diff)
    )


def of_failure(name: str, cause: str) -> View:
    return View(name, "", "It failed.", "bad", [cause])
