"""The answer to "is it faster, and safe to ship?"."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from api_schemas import AcceleratorReport, Diff, Result
from service.engine.recipe import DEFAULT_RUNTIME
from service.ir.releases import parse_release
from service.report import measurements, quantization, summary, timing

Mood = Literal["good", "warn", "bad", ""]


class Verdict(NamedTuple):
    mood: Mood
    title: str
    caveats: tuple[str, ...] = ()
    """All that the app must know. With any, the mood is not good."""
    details: tuple[str, ...] = ()


def of_result(result: Result) -> Verdict:
    # With placement, ops on the CPU are the plan and no fault.
    accelerator = result.accelerator
    leading = (
        None if result.placement and accelerator and accelerator.verdict in ("partial", "unasked") else accelerator
    )
    caveats = tuple(dict.fromkeys(_caveats(result)))
    title = leading.sentence if leading else _speed(result)
    if result.quantization:
        title += f" The file is {result.model.bytes / result.input.bytes:.0%} of its size."
    details = tuple(line for line in dict.fromkeys(_details(result)) if line not in title and line not in caveats)
    if leading and leading.verdict in ("wrong", "fails"):
        return Verdict("bad", title, caveats, details)
    if caveats:
        things = "one thing" if len(caveats) == 1 else f"{len(caveats)} things"
        return Verdict("warn", f"{title} Check {things} before you ship it.", caveats, details)
    if leading:
        return Verdict("good" if _is_right(leading) else "warn", title, (), details)
    if result.verification.status == "unchanged":
        return Verdict("", title, (), details)
    assurance = _quantized(result) if result.quantization else "It gave the same results, with the same interface."
    return Verdict("good", f"{title} {assurance}", (), details)


def _is_right(found: AcceleratorReport) -> bool:
    return found.verdict == "right" and not (found.fp16 and (found.fp16.overflows or found.fp16.holds is False))


def _speed(result: Result) -> str:
    times = result.latency
    if result.verification.status == "unchanged":
        return summary.check_sentence(result.verification)
    if times is None or result.accelerator:
        return "Its speed was not measured."
    before, after = map(timing.milliseconds, (times.before_ms, times.after_ms))
    return f"{timing.verdict(timing.speed_of(times))}: {before} before and {after} after."


def _quantized(result: Result) -> str:
    errors = result.quantization.errors.values() if result.quantization else ()
    return f"No output was off by more than {max(errors, default=0):.2g}."


def _caveats(result: Result) -> Iterator[str]:
    check, diff, classic = result.verification, result.diff, result.accelerator and result.accelerator.classic
    yield from result.cautions
    yield from measurements.troubles(result)
    yield from result.interface_changes
    for tensor in result.pinned:
        yield f"The input {tensor.name!r} is now fixed at {tensor.type}, and cannot be resized."
    if result.quantization:
        yield from quantization.doubts(result.quantization, result.options)
    elif result.latency and not result.accelerator and timing.speed_of(result.latency).is_slower:
        yield "It is slower than the original on the server's CPU."
    if check.status not in ("verified", "unchanged"):
        yield summary.check_sentence(check)
    if result.conversion and not result.conversion.compared:
        yield result.conversion.sentence
    if classic and classic.verdict != "whole" and result.options.gpu_backend != "accelerator":
        yield classic.sentence
    releases = [parse_release(side.oldest_runtime) for side in (diff.before, diff.after) if side.oldest_runtime]
    if releases and releases[1] > max(releases[0], DEFAULT_RUNTIME):
        yield f"The result needs LiteRT {diff.after.oldest_runtime}; the input needed {diff.before.oldest_runtime}."


def _details(result: Result) -> Iterator[str]:
    check, accelerator = result.verification, result.accelerator
    if accelerator:
        yield accelerator.sentence
        if errors := summary.accelerator_errors(accelerator):
            yield f"Largest error there: {errors}."
        yield from [accelerator.classic.sentence] if accelerator.classic else ()
        yield summary.latency_sentence(result.latency) if result.latency else "Its speed was not measured."
    yield from measurements.lines(result)[:1]
    yield from summary.step_sentences(result)
    if check.status != "unchanged":
        yield f"{_rewrites(result.diff)} {summary.check_sentence(check) * (check.status == 'verified')}".strip()
    else:
        yield summary.check_sentence(check)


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
