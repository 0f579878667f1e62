"""Rebuilding with the rules that keep numbers inside fp16, if the back end's numbers at that precision need them."""

from dataclasses import replace
from typing import NamedTuple

from service.engine.build import Candidate
from service.engine.diagnosis import diagnose, with_fp16
from service.engine.request import Request
from service.verify.backend import Fp16Answer

_WORTHWHILE_GAIN = 2


class _Repaired(NamedTuple):
    candidate: Candidate
    fp16: Fp16Answer

    def beats(self, other: "_Repaired") -> bool:
        ours, theirs = self.fp16, other.fp16
        is_closer = _WORTHWHILE_GAIN * ours.error < theirs.error
        return ours.holds or is_closer or (ours.error <= theirs.error and len(ours.overflows) < len(theirs.overflows))


def fit_fp16(request: Request, candidate: Candidate) -> Candidate:
    """The candidate with the fewest repairs that make its numbers in fp16 right, or at least much closer."""
    target, backend, diagnosis = request.target, request.target.backend, candidate.diagnosis
    if (
        backend is None
        or diagnosis is None
        or not target.fp16_repairs
        or request.options.passes
        or request.options.devices
    ):
        return candidate
    harness = request.harness(candidate.source)
    request.progress("asking the accelerator: at its default precision")
    diagnosis = with_fp16(diagnosis, target, harness, candidate.file)
    candidate = replace(candidate, diagnosis=diagnosis)
    if diagnosis.fp16 is None or diagnosis.fp16.holds or not diagnosis.fp16.answer.differences:
        return candidate

    def tried(names: list[str]) -> _Repaired | None:
        repaired = candidate.rebuilt(candidate.recipe.changed(fp16_repairs=tuple(names)))
        if repaired.file.digest == candidate.file.digest:
            return None
        request.progress(f"asking the accelerator: in fp16, with {', '.join(_applied(repaired))}")
        found = backend.ask_in_fp16(harness, repaired.file)
        return None if found is None else _Repaired(repaired, found)

    best = tried([rule.name for rule in target.fp16_repairs])
    if best is None or not best.beats(_Repaired(candidate, diagnosis.fp16)):
        return candidate
    for name in _applied(best.candidate):
        others = [each for each in _applied(best.candidate) if each != name]
        without = tried(others) if others else None
        if without and (without.fp16.holds or not best.beats(without)):
            best = without
    final = replace(diagnose(target, harness, best.candidate.file), fp16=best.fp16)
    return replace(best.candidate, diagnosis=final) if final.merit >= diagnosis.merit else candidate


def _applied(candidate: Candidate) -> list[str]:
    fired = {rewrite.rule.name for rewrite in candidate.journal.rewrites}
    return [name for name in candidate.recipe.fp16_repairs if name in fired]
