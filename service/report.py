"""The parts of a result's report."""

import hashlib
import platform
from collections import Counter
from importlib import metadata
from pathlib import Path

from api_schemas import (
    AcceleratorReport,
    Diff,
    DroppedRewrite,
    FileInfo,
    GraphNode,
    Hint,
    Latency,
    OptimizeOptions,
    Verification,
)
from service.diff import nodes, summary
from service.errors import RequirementNotMet
from service.formats.tflite.metadata import MEMORY_PLAN
from service.ir.graph import Model, Op
from service.ir.releases import first_release, parse_release, release_text
from service.rewrite.journal import Journal
from service.targets.target import Target
from service.verify import culprit, latency
from service.verify.checker import Checker, limits_for
from service.verify.culprit import Candidate

_MAX_WARNINGS = 100


def file_info(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(sha256=hashlib.file_digest(file, "sha256").hexdigest(), bytes=file.tell())


def graph(model: Model, target: Target, asked: AcceleratorReport | None = None) -> list[GraphNode]:
    """Where the accelerator was asked, it has the last word on each op; elsewhere the static rules do."""
    named = {fault.op.id: fault.reason for fault in asked.ops} if asked else {}

    def place(op: Op) -> nodes.Place:
        if not target.is_accelerator:
            return nodes.Place(op.device or None, target.refuses(op))
        refusal = named.get(op.id) or (None if asked and asked.verdict == "right" else target.rejects(op))
        assumed = None if target.is_host else "cpu" if refusal else target.name
        return nodes.Place(op.device or assumed, refusal)

    return nodes.of_model(model, place)


def verification(settled: culprit.Settled, checker: Checker) -> Verification:
    verdict = settled.verdict
    unchecked = verdict.rewrites_checked.count(False)
    return Verification(
        status="verified" if not unchecked else "partial" if any(verdict.rewrites_checked) else "unchecked",
        runtime=_runtime(),
        checked=verdict.checked,
        not_checked=verdict.not_checked,
        unchecked_rewrites=unchecked,
        largest_error=verdict.largest_error,
        tolerance=checker.band.tolerance,
        dropped=[
            DroppedRewrite(rule=rewrite.rule.name, ops=[op.kind for op in rewrite.removed], reason=reason)
            for rewrite, reason in settled.dropped
        ],
    )


def together(first: Verification, second: Verification) -> Verification:
    """Of the rewrites before and after a step that changed the model in any case."""
    ran = [each for each in (first, second) if each.status != "unchanged"]
    if len(ran) < 2:
        return ran[0] if ran else Verification(status="verified", runtime=_runtime())
    errors = [each.largest_error for each in ran if each.largest_error is not None]
    return Verification(
        status=first.status if first.status == second.status else "partial",
        runtime=second.runtime,
        checked=list(dict.fromkeys(first.checked + second.checked)),
        not_checked=list(dict.fromkeys(first.not_checked + second.not_checked)),
        unchecked_rewrites=first.unchecked_rewrites + second.unchecked_rewrites,
        largest_error=max(errors, default=None),
        tolerance=second.tolerance,
        dropped=first.dropped + second.dropped,
    )


def _runtime() -> str:
    return f"ai-edge-litert {metadata.version('ai-edge-litert')}"


def warnings(candidate: Candidate, diff: Diff) -> list[str]:
    model = candidate.model
    found = list(candidate.journal.warnings)
    if parse_release(diff.after.oldest_runtime) > parse_release(diff.before.oldest_runtime):
        found.append(
            f"The result needs LiteRT {diff.after.oldest_runtime}; the input needed {diff.before.oldest_runtime}."
        )
    if model.edited and not model.graphs[0].offsets and any(name == MEMORY_PLAN for name, _ in model.metadata):
        found.append("The offline memory plan no longer fits the graph, so it now leaves every tensor to the runtime.")
    more = len(model.warnings) - _MAX_WARNINGS
    return found + model.warnings[:_MAX_WARNINGS] + ([f"And {more} more defects."] if more > 0 else [])


def require(options: OptimizeOptions, check: Verification, accelerator: AcceleratorReport | None) -> None:
    if "verified" in options.require and check.unchecked_rewrites:
        raise RequirementNotMet(f"require=verified, and this went unchecked: {' '.join(check.not_checked)}")
    if "full" in options.require and accelerator is not None:
        faults, sentence = accelerator.ops, accelerator.sentence
        if accelerator.verdict == "right":
            faults, sentence = accelerator.fp16.overflows if accelerator.fp16 else [], "Numbers overflow in fp16."
        if faults or accelerator.verdict != "right":
            raise RequirementNotMet(" ".join(["require=full is not met.", sentence, *summary.fault_lines(faults)[:10]]))


def require_runtime(model: Model, runtime: str | None) -> None:
    if runtime in (None, "keep", "latest"):
        return
    wanted = parse_release(str(runtime))
    needs = Counter((first_release(op.kind, op.version), op.kind.name, op.version) for op in model.ops())
    too_new = [
        f"{kind} version {version} needs {release_text(release)} ({count} op{'s' * (count > 1)})"
        for (release, kind, version), count in sorted(needs.items(), reverse=True)
        if release > wanted
    ]
    if too_new:
        raise RequirementNotMet(f"runtime={runtime}, and these have no older form: {'; '.join(too_new)}.")


def hints(journal: Journal) -> list[Hint]:
    unlocked: dict[str, Counter[str]] = {}
    for miss in journal.near_misses.values():
        if miss.option:
            unlocked.setdefault(miss.option, Counter())[miss.rule.name] += 1
    return [
        Hint(
            option=option,
            rewrites=counts,
            sentence=f"{option} would allow " + ", ".join(f"{name} ({count}x)" for name, count in counts.items()) + ".",
        )
        for option, counts in unlocked.items()
    ]


def timing(model: Model, before: Path, after: Path, memory_bytes: int) -> Latency | str:
    times = latency.measure(model, [before, after], limits_for(model, before.stat().st_size, memory_bytes))
    if isinstance(times, str):
        return times
    method = f"Best run of each, in turns, on one {platform.machine()} thread under XNNPACK."
    return Latency(before_ms=round(times[0] * 1e3, 5), after_ms=round(times[1] * 1e3, 5), method=method)
