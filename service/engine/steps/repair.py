"""Rebuilding with what the back end refused or miscomputed, until it takes the model or the attempts run out."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from service.engine.build import Candidate, rejections
from service.engine.diagnosis import Diagnosis, diagnose, why_unavailable, with_fp16
from service.engine.recipe import LearntRefusal, Recipe
from service.engine.request import Progress, Request
from service.ir.form import form
from service.rewrite.context import EVERYWHERE, Site
from service.targets.target import Target
from service.verify.backend import Answer, State
from service.verify.harness import Harness

_MOST_ATTEMPTS = 8
_MOST_RULES_TRIED = 12


class _Attempt(NamedTuple):
    candidate: Candidate
    diagnosis: Diagnosis


@dataclass(frozen=True)
class _Search:
    target: Target
    harness: Harness
    as_given: Answer | None
    progress: Progress
    asked: list[bytes] = field(default_factory=list)
    """The digest of each file that the back end was asked about."""

    @staticmethod
    def start(request: Request, candidate: Candidate) -> "_Search":
        backend, harness, as_given = request.target.backend, request.harness(candidate.source), None
        if backend is not None and backend.figure_labels:
            as_given = backend.ask(harness, request.as_given(candidate.source).written())
        return _Search(request.target, harness, as_given, request.progress)

    def attempt(self, candidate: Candidate) -> _Attempt:
        self.asked.append(candidate.file.digest)
        self.progress(f"asking the accelerator: attempt {len(self.asked)}")
        return _Attempt(candidate, diagnose(self.target, self.harness, candidate.file, self.as_given))

    def conclude(self, chosen: _Attempt) -> Candidate:
        return replace(
            chosen.candidate, diagnosis=chosen.diagnosis, attempts=chosen.candidate.attempts + len(self.asked)
        )


def repair(request: Request, candidate: Candidate) -> Candidate:
    """The candidate that fares best on the target's back end, with its diagnosis."""
    if not request.target.is_accelerator:
        return candidate
    if reason := _why_unasked(request, candidate):
        return replace(candidate, diagnosis=Diagnosis.unasked(reason))
    search = _Search.start(request, candidate)
    if request.target.companion and request.target.companion.leads:
        return search.conclude(search.attempt(candidate))
    return search.conclude(_no_worse_than_given(search, _until_accepted(search, search.attempt(candidate))))


def confirm(request: Request, candidate: Candidate) -> Candidate:
    """Complete the diagnosis of the final candidate. It has none if it was rebuilt after the repair."""
    if not request.target.is_accelerator:
        return candidate
    if reason := _why_unasked(request, candidate):
        return replace(candidate, diagnosis=Diagnosis.unasked(reason))
    if candidate.diagnosis is None:
        search = _Search.start(request, candidate)
        return confirm(request, search.conclude(search.attempt(candidate)))
    if candidate.diagnosis.fp16 is not None:
        return candidate
    request.progress("asking the accelerator: at its default precision")
    harness = request.harness(candidate.source)
    return replace(candidate, diagnosis=with_fp16(candidate.diagnosis, request.target, harness, candidate.file))


def _why_unasked(request: Request, candidate: Candidate) -> str | None:
    if not request.options.verify:
        return "verify=false"
    if request.options.devices and not any(op.device in ("", request.target.name) for op in candidate.model.ops()):
        return "the plan puts no op on it, so run the model without its delegate"
    return why_unavailable(request.target)


def _until_accepted(search: _Search, latest: _Attempt) -> _Attempt:
    best = latest
    while latest.diagnosis.faults and len(search.asked) < _MOST_ATTEMPTS:
        learnt = _learning(latest)
        recipes = learnt, learnt.banning(_makers_of_faults(latest))
        built = (latest.candidate.rebuilt(recipe) for recipe in recipes if recipe != latest.candidate.recipe)
        untried = next((each for each in built if each.file.digest not in search.asked), None)
        if untried is None:
            break
        latest = search.attempt(untried)
        best = max(best, latest, key=lambda each: each.diagnosis.merit)
    if best.diagnosis.answer.is_broken:
        # Better no rewrite at all than one that the back end gets wrong.
        untouched = best.candidate.rebuilt(best.candidate.recipe.changed(limit=0))
        if untouched.file.digest not in search.asked:
            return max(best, search.attempt(untouched), key=lambda each: each.diagnosis.answer.state)
    return best


def _learning(attempt: _Attempt) -> Recipe:
    """The attempt's recipe, now also rejecting ops like those at fault."""
    recipe = attempt.candidate.recipe
    rejects = rejections(recipe)
    faults = attempt.diagnosis.faults.items()
    lessons = [LearntRefusal(op.kind.name, form(op), reason) for op, reason in faults if not rejects(op)]
    return recipe.changed(learnt=(*recipe.learnt, *dict.fromkeys(lessons)))


def _makers_of_faults(attempt: _Attempt) -> set[Site]:
    """The rewrites that made the ops which break the model. Without them, the next alternatives get a turn."""
    at_fault = {op.id for op in attempt.diagnosis.faults} if attempt.diagnosis.answer.is_broken else set()
    rewrites = attempt.candidate.journal.rewrites
    return {rewrite.site for rewrite in rewrites if any(op.id in at_fault for op in rewrite.added)}


def _no_worse_than_given(search: _Search, best: _Attempt) -> _Attempt:
    """Leave out rule after rule, until the back end's own figures are as good as those of the model as it came."""
    if search.as_given is None or search.as_given.state < State.PARTIAL:
        return best
    goal = Diagnosis(search.as_given).merit
    fired = Counter(rewrite.rule.name for rewrite in best.candidate.journal.rewrites if rewrite.added)
    for name, _ in fired.most_common(_MOST_RULES_TRIED):
        if best.diagnosis.merit < goal:
            without = search.attempt(best.candidate.rebuilt(best.candidate.recipe.banning([(name, EVERYWHERE)])))
            best = max(best, without, key=lambda each: each.diagnosis.merit)
    if best.diagnosis.merit >= goal:
        return best
    return search.attempt(best.candidate.rebuilt(best.candidate.recipe.changed(limit=0)))
