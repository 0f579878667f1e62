"""Findings about what the app must do: how it calls the result, and what it must ship with it."""

from collections import Counter
from collections.abc import Iterator

from api_schemas import Finding, Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source
from service.findings.codes import finding
from service.formats.tflite.custom_options import FLEX
from service.ir import dims
from service.ir.releases import DEFAULT_RUNTIME, parse_release
from service.ir.text import printable
from service.report import summary


def of_run(result: Result, request: Request, source: Source, candidate: Candidate) -> Iterator[Finding]:
    yield from _placeholders(source)
    yield from _flex_ops(candidate)
    checks = [revision.check for revision in candidate.revisions if revision.check]
    converted = result.conversion.empty_input if result.conversion else None
    if lost := converted or next(filter(None, (check.lost_empty_input for check in checks)), None):
        sentence = f"The original takes an empty input, and the result does not: {lost.rstrip('.')}."
        yield finding("empty-input-lost", "notice", sentence, "Skip the call when there is nothing to run.")
    if lost := next(filter(None, (check.lost_sizes for check in checks)), None):
        sentence = f"LiteRT can resize the original's inputs, and not the result's: {lost.rstrip('.')}."
        if request.is_static:
            yield finding("resizing-lost", "notice", sentence)
        else:
            yield finding(
                "resizing-lost", "caution", sentence, "If the app keeps to one size, say so with static=true."
            )


def _placeholders(source: Source) -> Iterator[Finding]:
    """Converters store 1 for a size that they do not know. That suits a batch, and hardly any other dimension."""
    given, pinned = source.unpinned, {value.id for value in source.pinned}
    for graph, value in ((entry, each) for entry in given.entries() for each in entry.inputs if each.id in pinned):
        names, sizes = given.input_names(graph, value), dims.example(value.shape)
        is_chosen = any(name in source.shapes for name in ("", *names))
        if not is_chosen and any(size == 1 != dim for size, dim in zip(sizes[1:], value.shape[1:], strict=True)):
            name, shown = printable(names[0]), "x".join(map(str, sizes))
            sentence = f"The input {name!r} was pinned to {shown}, which is only a placeholder in the file."
            cure = f"Give its real size with shape={name}:{dims.shape_text(value.shape)[1:-1].replace(',', 'x')}."
            yield finding("placeholder-size", "caution", sentence, cure, name)


def _flex_ops(candidate: Candidate) -> Iterator[Finding]:
    counts = Counter(op.custom_name for op in candidate.model.custom_ops() if op.custom_name.startswith(FLEX))
    reasons = {miss.op.custom_name: f"; {miss.reason}" for miss in candidate.near_misses}
    if counts:
        listed = ", ".join(f"{printable(name)} ({count}x{reasons.get(name, '')})" for name, count in counts.items())
        yield finding("flex-ops", "caution", f"The model still needs the Flex library, for {listed}.")


def of_result(result: Result) -> Iterator[Finding]:
    for change in result.interface_changes:
        yield finding("interface-changed", "notice", change)
    for tensor in result.pinned:
        sentence = f"The input {tensor.name!r} is now fixed at {tensor.type}, and cannot be resized."
        yield finding("input-pinned", "notice", sentence, subject=tensor.name)
    yield from _newer_runtime(result)


def _newer_runtime(result: Result) -> Iterator[Finding]:
    before, after = result.diff.before.oldest_runtime, result.diff.after.oldest_runtime
    if not after or parse_release(after) <= max(parse_release(before), DEFAULT_RUNTIME):
        return
    sentence = summary.runtime_sentence(result.diff)
    if result.options.runtime in (None, "keep"):
        yield finding("newer-runtime", "caution", sentence, f"If the app has it, say so with runtime={after}.")
    else:
        yield finding("newer-runtime", "notice", sentence)
