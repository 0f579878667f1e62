"""Rewriting again with what the back end refused or miscomputed, until it takes the model or attempts run out."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from service.diagnosis import Diagnosis, Doctor
from service.ir.graph import Op
from service.rewrite import Context
from service.rewrite.context import Site
from service.rewriting import Attempts
from service.verify.backend import State
from service.verify.blame import form
from service.verify.culprit import Candidate

_MOST_ATTEMPTS = 8
_MOST_RULES_TRIED = 12


def repaired(candidate: Candidate, attempts: Attempts, doctor: Doctor) -> tuple[Candidate, Diagnosis]:
    """The best version found. The rewriting is left with the context that makes it."""
    if not doctor.backend.figure_labels:
        return _accepted(candidate, attempts, doctor)
    model, path = attempts.rewriting.as_given(attempts.path.with_name("given.tflite"))
    doctor.before = doctor.backend.ask(model, path)
    return _no_worse(*_accepted(candidate, attempts, doctor), Diagnosis(model, doctor.before), attempts, doctor)


def _no_worse(
    candidate: Candidate, found: Diagnosis, original: Diagnosis, attempts: Attempts, doctor: Doctor
) -> tuple[Candidate, Diagnosis]:
    """Leave out rule after rule, until the back end's own figures are as good as the original's."""
    rewriting = attempts.rewriting
    if original.answer.state <= State.FAILS or found.merit >= original.merit:
        return candidate, found
    fired = Counter(rewrite.rule.name for rewrite in candidate.journal.rewrites if rewrite.added)
    for name, _ in fired.most_common(_MOST_RULES_TRIED):
        context = rewriting.context
        rewriting.context = replace(context, banned=context.banned | {(name, -1)})
        candidate = attempts.replay()
        without = doctor.examine(candidate.model, candidate.path)
        if without.merit >= original.merit:
            return candidate, without
        if without.merit > found.merit:
            found = without
        else:
            rewriting.context = context
    rewriting.context = replace(rewriting.context, limit=0)
    candidate = attempts.replay()
    return candidate, doctor.examine(candidate.model, candidate.path)


def _accepted(candidate: Candidate, attempts: Attempts, doctor: Doctor) -> tuple[Candidate, Diagnosis]:
    rewriting = attempts.rewriting
    found = doctor.examine(candidate.model, candidate.path)
    best, best_context = found, rewriting.context
    tried = {attempts.digest()}
    while found.answer.state is not State.RIGHT and doctor.attempts < _MOST_ATTEMPTS:
        learnt = _learning(rewriting.context, found)
        for context in (learnt, replace(learnt, banned=learnt.banned | _makers(candidate, found))):
            if context is not rewriting.context or context.banned != rewriting.context.banned:
                rewriting.context = context
                candidate = attempts.replay()
            if attempts.digest() not in tried:
                break
        else:
            break
        tried.add(attempts.digest())
        found = doctor.examine(candidate.model, candidate.path)
        if found.merit > best.merit:
            best, best_context = found, rewriting.context
    if best.answer.state <= State.FAILS:
        # Better no rewrite at all than one that the back end gets wrong.
        rewriting.context = replace(best_context, limit=0)
        candidate = attempts.replay()
        if (
            attempts.digest() not in tried
            and (found := doctor.examine(candidate.model, candidate.path)).answer.state > best.answer.state
        ):
            return candidate, found
    if best.model is not candidate.model:
        rewriting.context = best_context
        candidate = attempts.replay()
    return candidate, best


def _learning(context: Context, found: Diagnosis) -> Context:
    """The context, now also rejecting ops like those at fault."""
    lessons: dict[Hashable, str] = {form(op): reason for op, reason in found.faults.items() if not context.rejects(op)}
    kinds = {op.kind for op in found.faults}

    def rejects(op: Op) -> str | None:
        return context.rejects(op) or (lessons.get(form(op)) if op.kind in kinds else None)

    return replace(context, rejects=rejects) if lessons else context


def _makers(candidate: Candidate, found: Diagnosis) -> set[Site]:
    """The rewrites that made the ops at fault. Without them, their ops' next alternatives get a turn."""
    at_fault = {op.id for op in found.faults} if found.answer.state <= State.FAILS else set()
    return {rewrite.site for rewrite in candidate.journal.rewrites if any(op.id in at_fault for op in rewrite.added)}
