"""Checking a candidate on LiteRT, and dropping the rewrites that change its results."""

import bisect
from dataclasses import replace

from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Dropped
from service.errors import InvalidOption
from service.rewrite import Rule
from service.rewrite.context import EVERYWHERE
from service.rules.schedule.stripes import compute_in_stripes
from service.verify.checks.checker import Checker
from service.verify.comparison import Check

_MOST_DROPPED = 8
_STRIKES = 2


def check(request: Request, candidate: Candidate) -> Candidate:
    """The most rewritten candidate that passes the check, with what the check observed."""
    options = request.options
    if not (options.verify and candidate.model.edited):
        return candidate
    harness, stays_resizable = request.harness(candidate.source), candidate.stays_resizable
    checker = Checker(
        harness,
        options.tolerance,
        options.reround,
        lambda step: request.progress(f"checking on LiteRT: {step}"),
        stays_resizable,
    )
    while candidate.model.edited:
        found = checker.check(candidate.file, candidate.journal.rewrites)
        if found.mismatch is None:
            return replace(candidate, check=_completed(found, request, candidate, checker))
        if not candidate.journal.rewrites:
            raise InvalidOption(f"Fixing the model's sizes changes its results: {found.mismatch}. Try other sizes.")
        candidate = _without_culprit(candidate, found.mismatch, checker)
    if disagreement := checker.outputs.disagreement:
        return replace(candidate, check=Check(checker.band.tolerance, [], disagreement=disagreement))
    return candidate


def _completed(found: Check, request: Request, candidate: Candidate, checker: Checker) -> Check:
    """With what is worth a finding, and is no reason to drop a rewrite."""
    lost_sizes = None
    if found.of_outputs and not candidate.stays_resizable:
        # Where sizes were fixed on purpose, only a lost batch is worth a word.
        lost_sizes = checker.outputs.lost_sizes(
            candidate.file, batch_only=request.is_static or bool(candidate.source.pinned)
        )
    return replace(
        found,
        rewrites_checked=_with_back_end(candidate, found),
        lost_sizes=lost_sizes,
        lost_empty_input=checker.outputs.lost_empty_input(candidate.file),
    )


def _with_back_end(candidate: Candidate, found: Check) -> list[bool]:
    """A rewrite that LiteRT on the CPU ignores is checked only if the target's back end gave the right numbers."""
    agreed = candidate.diagnosis is not None and candidate.diagnosis.answer.has_right_numbers

    def is_checked(rule: Rule, on_litert: bool) -> bool:
        # Stripes are held against the same model without them on the back end too, which may run what LiteRT does not.
        return agreed if rule.is_ignored_by_litert else on_litert or (agreed and rule is compute_in_stripes)

    return list(map(is_checked, (rewrite.rule for rewrite in candidate.journal.rewrites), found.rewrites_checked))


def _without_culprit(failing: Candidate, mismatch: str, checker: Checker) -> Candidate:
    """Bisect for the first wrong rewrite, and rebuild without it. A rule that is dropped twice is banned everywhere."""
    rewrites, recipe = failing.journal.rewrites, failing.recipe
    reasons = {len(rewrites) - 1: mismatch}

    def is_wrong_after(index: int) -> bool:
        prefix = failing.rebuilt(recipe.changed(limit=index + 1))
        if reason := checker.check(prefix.file, prefix.journal.rewrites).mismatch:
            reasons[index] = reason
        return index in reasons

    index = bisect.bisect_left(range(len(rewrites) - 1), True, key=is_wrong_after)
    culprit = rewrites[index]
    dropped = (*failing.dropped, Dropped(culprit, reasons[index]))
    strikes = sum(each.rewrite.rule is culprit.rule for each in dropped)
    recipe = recipe.banning([culprit.site if strikes < _STRIKES else (culprit.rule.name, EVERYWHERE)])
    if len(dropped) >= _MOST_DROPPED:
        recipe = recipe.changed(limit=index)
    return replace(failing.rebuilt(recipe), dropped=dropped)
