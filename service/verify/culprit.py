"""Finding and dropping the rewrites that change results."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from service.ir.graph import Model
from service.rewrite.context import Site
from service.rewrite.journal import Journal, Rewrite
from service.verify.checker import Checker, Verdict

_MAX_DROPPED = 8
_STRIKES = 2


@dataclass
class Candidate:
    model: Model
    journal: Journal
    path: Path


Replay = Callable[[frozenset[Site], int | None], Candidate]
"""Rewrite the original afresh, without the banned sites, and stop after so many rewrites."""


@dataclass
class Settled:
    candidate: Candidate
    verdict: Verdict
    dropped: list[tuple[Rewrite, str]]


def settle(candidate: Candidate, replay: Replay, checker: Checker) -> Settled:
    """The most rewritten model that passes the check."""
    banned: frozenset[Site] = frozenset()
    dropped: list[tuple[Rewrite, str]] = []
    while (verdict := _check(candidate, checker)).mismatch:
        index, reason = _first_wrong(candidate, verdict.mismatch, partial(replay, banned), checker)
        culprit = candidate.journal.rewrites[index]
        dropped.append((culprit, reason))
        strikes = sum(rewrite.rule is culprit.rule for rewrite, _ in dropped)
        banned |= {culprit.site if strikes < _STRIKES else (culprit.rule.name, -1)}
        candidate = replay(banned, index if len(dropped) >= _MAX_DROPPED else None)
    return Settled(candidate, verdict, dropped)


def _check(candidate: Candidate, checker: Checker) -> Verdict:
    if not candidate.journal.rewrites:
        return Verdict()
    return checker.check(candidate.model, candidate.path, candidate.journal.rewrites)


def _first_wrong(
    failing: Candidate, mismatch: str, prefix: Callable[[int], Candidate], checker: Checker
) -> tuple[int, str]:
    count = len(failing.journal.rewrites)
    reasons: dict[int, str | None] = {count - 1: mismatch}

    def is_wrong_after(index: int) -> bool:
        reasons[index] = _check(prefix(index + 1), checker).mismatch
        return reasons[index] is not None

    index = bisect.bisect_left(range(count - 1), True, key=is_wrong_after)
    return index, reasons[index] or mismatch
