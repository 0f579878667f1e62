"""A result as Markdown, short enough for a pull-request comment."""

import re
from collections import Counter

from api_schemas import Result
from service.report import summary
from service.report.diff.render import counted

_MOST_LINES = 10
_LONGEST_LINE = 400
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
# GitHub finds mentions, issue numbers and links after it has read escapes. A word joiner hides them, and does not show.
_LINKED = re.compile(r"[@#]|:(?=//)|(?<=www)(?=\.)")


def plain(text: str) -> str:
    """A tensor's or file's name can then make no markup, link or mention."""
    line = " ".join(text.split())
    line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
    return _LINKED.sub(r"\g<0>&#8288;", _MARKUP.sub(r"\\\g<0>", line)).replace("#&#8288;", "\\#&#8288;")


def _row(label: str, before: int | str, after: int | str) -> str:
    if isinstance(before, str) or isinstance(after, str):
        return f"| {label} | {before} | {after} | |"
    change = f"{after / before - 1:+.1%}" if before and after != before else ""
    return f"| {label} | {before:,} | {after:,} | {change} |"


def _listed(title: str, lines: list[str]) -> list[str]:
    more = [f"- and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return [f"**{title}**", "", *(f"- {plain(line)}" for line in lines[:_MOST_LINES]), *more, ""] if lines else []


def _rewrites(result: Result) -> list[str]:
    counts = Counter((change.rule, change.sentence) for change in result.diff.changes)
    rows = [f"| {count} | `{rule}` | {plain(sentence)} |" for (rule, sentence), count in counts.most_common()]
    head = [f"<details><summary>Rewrites: {counts.total()}</summary>", "", "| Times | Rule | Why |", "|--:|---|---|"]
    return [*head, *rows, "", "</details>", ""] if rows else []


def of_result(name: str, result: Result) -> str:
    before, after, accelerator = result.diff.before, result.diff.after, result.accelerator
    sentences = [
        *([result.latency.sentence] if result.latency else []),
        *summary.unsaid(result, summary.accelerator_sentences(accelerator) if accelerator else []),
        *summary.step_sentences(result),
        *summary.check_sentences(result),
    ]
    notes = (summary.accelerator_notes(accelerator) if accelerator else {}) | summary.notes(result)
    lines = [
        f"### {plain(name)} for {summary.destination(result)}",
        "",
        *_listed(f"{summary.grade_clause(result)}:", [each.text for each in result.findings]),
        " ".join(map(plain, sentences)),
        "",
        "| | Before | After | Change |",
        "|---|--:|--:|--:|",
        *(_row(label, getattr(before, field), getattr(after, field)) for field, label in counted(result.diff).items()),
        *(
            _row(figure.label, "none" if figure.before is None else figure.before, figure.after)
            for figure in (accelerator.figures.values() if accelerator else ())
            if figure.after is not None
        ),
        "",
        *(line for title, lines in notes.items() for line in _listed(title, lines)),
        *_rewrites(result),
    ]
    return "\n".join(lines)


def of_failure(name: str, cause: str) -> str:
    return f"### {plain(name)} failed\n\n{plain(cause)}\n"
