"""The answer to "is it faster, and safe to ship?"."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from api_schemas import Diff, Result
from service.report import measurements, summary, timing

Mood = Literal["good", "note", "warn", "bad", ""]
_MOODS: dict[str | None, Mood] = {"ok": "good", "notice": "note", "caution": "warn", "error": "bad"}
_ROUNDING = 1e-4
_UNFIT = "The recipe does not fit this model."


class Verdict(NamedTuple):
    mood: Mood
    title: str
    caveats: tuple[str, ...] = ()
    """All that the app must know. With any, the mood is not good."""
    details: tuple[str, ...] = ()


def of_result(result: Result) -> Verdict:
    title = summary.unsaid(result, _gains(result))
    title += [f"{summary.grade_clause(result)}."] if result.findings else _assurance(result)
    title[:0] = (_UNFIT for each in result.findings if each.code == "recipe-unfit")
    title += ["The advice below may gain more."] if result.hints and not _has_gained(result) else []
    details = [line for line in summary.unsaid(result, _details(result)) if line not in title]
    caveats = tuple(each.text for each in result.findings)
    is_as_given = result.model == result.input and result.grade == "ok" and not result.accelerator
    return Verdict("" if is_as_given else _MOODS[result.grade], " ".join(title), caveats, tuple(details))


def _has_gained(result: Result) -> bool:
    is_faster = result.latency and timing.speed_of(result.latency).is_faster
    return bool(is_faster or result.accelerator or result.quantization)


def _gains(result: Result) -> Iterator[str]:
    if result.accelerator:
        yield result.accelerator.sentence
    elif times := result.latency:
        yield f"{timing.comparison(times, ' for one step in place of a whole sequence' if result.stream else '')}."
    elif result.verification.status == "unchanged":
        yield summary.status_sentence(result.verification)
    else:
        yield "Its speed was not measured."
    if result.quantization:
        yield f"The file is {result.diff.after.bytes / result.diff.before.bytes:.0%} of its size."


def _assurance(result: Result) -> list[str]:
    """What the outputs showed on the CPU, if they showed anything."""
    errors = [step.largest_error for step in (result.verification, result.conversion) if step]
    errors += [each.error for each in result.quantization.measures] if result.quantization else ()
    error = max((each for each in errors if each is not None), default=None)
    if error is None or result.accelerator:
        return []
    if error > _ROUNDING or result.quantization:
        return [f"No output was off by more than {error:.2g}."]
    return ["It gave the same results, with the same interface."]


def _details(result: Result) -> Iterator[str]:
    if result.accelerator:
        yield from summary.accelerator_sentences(result.accelerator)
        yield result.latency.sentence if result.latency else "Its speed was not measured."
    yield from measurements.lines(result)[:1]
    yield from summary.step_sentences(result)
    rewrites = [] if result.verification.status == "unchanged" else [_rewrites(result.diff)]
    yield " ".join([*rewrites, *summary.check_sentences(result)])


def _rewrites(diff: Diff) -> str:
    count, before, after = len(diff.changes), diff.before.ops, diff.after.ops
    rewrites = "1 rewrite" if count == 1 else f"{count:,} rewrites"
    if after < before:
        return f"{rewrites} removed {before - after:,} of {before:,} ops."
    return f"{rewrites} turned {before:,} ops into {after:,}." if count else "No op was rewritten."


def of_comparison(diff: Diff) -> Verdict:
    counts = [sum(len(getattr(change, side)) for change in diff.changes) for side in ("removed", "added", "changed")]
    notes = (*(change.note for change in diff.changes if change.note), *diff.notes)
    if any(counts):
        title = "Ops removed: {:,}. Added: {:,}. Changed: {:,}.".format(*counts)
    elif diff.changes:
        title = "The ops are the same, but an app calls the two models differently."
    else:
        title = "The graphs are the same, but the files hold other things." if notes else "The graphs are the same."
    return Verdict("warn" if notes else "", title, notes, ("The files were compared. Neither model was run.",))
