"""The figures at the head of a report, each before and after."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from api_schemas import AcceleratorReport, Diff, Figure, GraphNode, Result
from service.report import summary, timing
from service.report.diff import render


class Tile(NamedTuple):
    label: str
    before: str
    after: str
    change: str = ""
    mood: str = ""


def _scaled(*units: str) -> Callable[[float], str]:
    def text(number: float) -> str:
        power = max(power for power in range(len(units)) if power == 0 or number >= 1000**power)
        return f"{number / 1000**power:.4g} {units[power]}".strip()

    return text


size_text, _count = _scaled("B", "kB", "MB", "GB"), _scaled("", "k", "M", "G", "T")
_TOTALS = {
    "ops": ("Ops", "{:,}".format),
    "bytes": ("File size", size_text),
    "multiply_adds": ("Multiply-adds", _count),
    "peak_activation_bytes": ("Peak activation memory", size_text),
}


def _tile(label: str, before: float, after: float, text: Callable[[float], str] = "{:,}".format) -> Tile:
    """For a figure of which less is better."""
    share = after / before - 1 if before else 0
    change = f"({share:+.0%})" if abs(share) >= 0.005 else ""
    return Tile(label, text(before), text(after), change, "better" if after < before else "worse")


def of_diff(diff: Diff) -> Iterator[Tile]:
    for name in (name for name in render.counted(diff) if name in _TOTALS):
        label, text = _TOTALS[name]
        yield _tile(label, getattr(diff.before, name), getattr(diff.after, name), text)


def of_result(result: Result) -> Iterator[Tile]:
    accelerator, times = result.accelerator, result.latency
    if times:
        speed = timing.speed_of(times)
        tile = _tile("Latency on the server's CPU", times.before_ms, times.after_ms, timing.milliseconds)
        tile = tile._replace(before=f"{tile.before} {times.baseline}".rstrip())
        yield tile if speed.is_faster or speed.is_slower else tile._replace(change="(within the noise)", mood="faint")
    if accelerator:
        yield from (_figure(*entry) for entry in accelerator.figures.items())
        # A share that was chosen by cost does not compare with the input's, which is by support.
        if not result.placement and any(node.device for node in result.diff.graph_after):
            yield _share(accelerator, result.diff)
    yield from of_diff(result.diff)


def _figure(name: str, figure: Figure) -> Tile:
    if figure.before is None or figure.after is None or name == "npu_ops":
        return Tile(figure.label, summary.count_text(figure.before), summary.count_text(figure.after))
    return _tile(figure.label, figure.before, figure.after)


def _share(found: AcceleratorReport, diff: Diff) -> Tile:
    """Only the result is put to the back end, so the input's share is an estimate."""

    def share(nodes: list[GraphNode]) -> str:
        placed = [node.device not in ("cpu", "micro") for node in nodes if node.device and not node.weights]
        # Rounded down, so that only the whole is 100%.
        return f"{100 * sum(placed) // max(len(placed), 1)}%"

    label, before, after = "Ops on the accelerator", share(diff.graph_before), share(diff.graph_after)
    if found.verdict == "fails":
        return Tile(label, "", "None", "It does not run there.")
    if found.verdict == "wrong":
        return Tile(label, "", "Not usable", "It gives wrong numbers.")
    if found.basis == "static rules":
        return Tile(label, "", "Not run", f"Static rules expect {after}, and {before} of the original.")
    return Tile(label, before, after, "by static rules", "faint")
