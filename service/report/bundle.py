"""One report for a bundle, from those of its models."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from api_schemas import (
    AcceleratorReport,
    ClassicReport,
    Diff,
    HalfPrecision,
    Latency,
    Member,
    OpAtFault,
    Result,
    Totals,
    Verification,
)
from service.files import file_info
from service.ir.releases import parse_release
from service.report import timing
from service.runtimes.timing import Speed, Timing

_WORST_FIRST = ("fails", "wrong", "partial", "unasked", "right", "whole")


class Part(NamedTuple):
    """A model's own result. Its ids must differ from those of the other parts."""

    name: str
    result: Result


def first_free_id(parts: Sequence[Part]) -> int:
    """An id above that of every op in these parts."""
    diffs = [result.diff for _, result in parts]
    nodes = (node for diff in diffs for node in diff.graph_before + diff.graph_after if not node.border)
    added = (
        op for diff in diffs for each in diff.changes for op in (*each.added, *(pair.after for pair in each.changed))
    )
    return 1 + max([-1, *(int(node.id.removeprefix("op")) for node in nodes), *(op.id for op in added)])


def of_parts(parts: Sequence[Part], source: Path, made: Path) -> Result:
    """The parts' subgraphs are numbered on from each other, in place."""
    members, first = [], 0
    for name, result in parts:
        count = _shift_subgraphs(result, first)
        members.append(Member(name=name, input=result.input, model=result.model, first_subgraph=first))
        first += count
    results, given, written = [part.result for part in parts], file_info(source), file_info(made)
    diffs = [result.diff for result in results]
    return Result(
        key="",
        version=results[0].version,
        options=results[0].options,
        input=given,
        model=written,
        format="task",
        members=members,
        pinned=[tensor for result in results for tensor in result.pinned],
        verification=_verification(parts),
        accelerator=_accelerator([(name, result.accelerator) for name, result in parts if result.accelerator]),
        warnings=_named(parts, lambda result: result.warnings),
        hints=[
            hint.model_copy(update={"sentence": f"{name}: {hint.sentence}"})
            for name, result in parts
            for hint in result.hints
            if hint.option.partition("=")[0] not in ("tune", "take")
        ],
        latency=_latency(results),
        reproducible=all(result.reproducible for result in results),
        seconds=0,
        diff=Diff(
            before=_totals([diff.before for diff in diffs], given.bytes),
            after=_totals([diff.after for diff in diffs], written.bytes),
            changes=[change for diff in diffs for change in diff.changes],
            graph_before=[node for diff in diffs for node in diff.graph_before],
            graph_after=[node for diff in diffs for node in diff.graph_after],
        ),
    )


def _shift_subgraphs(result: Result, first: int) -> int:
    """Returns how many subgraphs the result speaks of."""
    diff, found = result.diff, result.accelerator
    nodes = diff.graph_before + diff.graph_after
    count = 1 + max([0, *(node.subgraph for node in nodes), *(change.subgraph for change in diff.changes)])
    borders = {node.id: f"{first}.{node.id}" for node in nodes if node.border}
    for node in nodes:
        node.id, node.subgraph = borders.get(node.id, node.id), node.subgraph + first
        node.sources = {borders.get(source, source): tensor for source, tensor in node.sources.items()}
    for change in diff.changes:
        change.subgraph += first
    for fault in _faults(found) if found else ():
        fault.subgraph += first
    return count


def _faults(found: AcceleratorReport) -> list[OpAtFault]:
    return found.ops + (found.fp16.overflows if found.fp16 else []) + (found.classic.ops if found.classic else [])


def _named(parts: Sequence[Part], lines: Callable[[Result], list[str]]) -> list[str]:
    return [f"{name}: {line}" for name, result in parts for line in lines(result)]


def _largest(numbers: Iterable[float | None]) -> float | None:
    return max((number for number in numbers if number is not None), default=None)


def _totals(totals: Sequence[Totals], file_bytes: int) -> Totals:
    kinds = sum((Counter(each.ops_by_kind) for each in totals), Counter[str]())
    return Totals(
        ops=kinds.total(),
        ops_by_kind=dict(sorted(kinds.items())),
        bytes=file_bytes,
        multiply_adds=sum(each.multiply_adds for each in totals),
        uncounted_ops=sum(each.uncounted_ops for each in totals),
        peak_activation_bytes=max(each.peak_activation_bytes for each in totals),
        oldest_runtime=max((each.oldest_runtime for each in totals), key=parse_release),
    )


def _verification(parts: Sequence[Part]) -> Verification:
    checks = [result.verification for _, result in parts]
    statuses = {check.status for check in checks} - {"unchanged"} or {"unchanged"}
    worst = max(checks, key=lambda check: (check.largest_error is not None, check.largest_error, check.runtime))
    return worst.model_copy(
        update={
            "status": statuses.pop() if len(statuses) == 1 else "partial",
            "checked": _named(parts, lambda result: result.verification.checked),
            "not_checked": _named(parts, lambda result: result.verification.not_checked),
            "unchecked_rewrites": sum(check.unchecked_rewrites for check in checks),
            "dropped": [rewrite for check in checks for rewrite in check.dropped],
        }
    )


def _sentence(sentences: Sequence[tuple[str, str]]) -> str:
    """What holds for every model is said once."""
    names: dict[str, list[str]] = {}
    for name, sentence in sentences:
        names.setdefault(sentence, []).append(name)
    return " ".join(f"{', '.join(own)}: {sentence}" if len(names) > 1 else sentence for sentence, own in names.items())


def _accelerator(named: list[tuple[str, AcceleratorReport]]) -> AcceleratorReport | None:
    if not named:
        return None
    named = sorted(named, key=lambda each: (_WORST_FIRST.index(each[1].verdict), -(each[1].largest_error or 0)))
    reports = [report for _, report in named]
    return reports[0].model_copy(
        update={
            "sentence": _sentence([(name, report.sentence) for name, report in named]),
            "ops": [fault for report in reports for fault in report.ops],
            "fp16": _fp16([report.fp16 for report in reports if report.fp16]),
            "classic": _classic([(name, report.classic) for name, report in named if report.classic]),
            "attempts": sum(report.attempts for report in reports),
            "figures": {},
            "op_resolver": sorted({call for report in reports for call in report.op_resolver}),
        }
    )


def _fp16(answers: Sequence[HalfPrecision]) -> HalfPrecision | None:
    if not answers:
        return None
    errors = [each.largest_error for each in answers]
    return HalfPrecision(
        largest_error=None if None in errors else _largest(errors),
        overflows=[fault for each in answers for fault in each.overflows],
        failure=next((each.failure for each in answers if each.failure), None),
        holds=all(each.holds for each in answers),
    )


def _classic(named: list[tuple[str, ClassicReport]]) -> ClassicReport | None:
    if not named:
        return None
    named = sorted(named, key=lambda each: _WORST_FIRST.index(each[1].verdict))
    return ClassicReport(
        verdict=named[0][1].verdict,
        sentence=_sentence([(name, report.sentence) for name, report in named]),
        ops=[fault for _, report in named for fault in report.ops],
    )


def _latency(results: Sequence[Result]) -> Latency | None:
    times = [result.latency for result in results if result.latency]
    if not times:
        return None
    noise = _largest(each.noise for each in times) or 0
    before, after = sum(each.before_ms for each in times), sum(each.after_ms for each in times)
    found = timing.latency(Speed(Timing(before / 1e3, noise), Timing(after / 1e3, noise)), not results[0].accelerator)
    timed = "model" if len(times) == len(results) else f"model that was timed, {len(times)} of {len(results)}"
    found.sentence += f" That is one run of each {timed}."
    return found
