"""Meeting the option `arena`: estimates propose stripes, and the target's own runtime measures them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service import extras
from service.analysis.stripes import Stage
from service.engine.build import Candidate, Unstriped
from service.engine.request import Request
from service.engine.steps.check import check
from service.engine.steps.repair import confirm
from service.errors import RequirementNotMet
from service.ir.cost import multiply_adds
from service.search.arenas import plans
from service.search.trials import Trials
from service.verify.backend import Answer, Backend, State

WORK_FOR_THE_LEAST = 0.15
_UNSTRIPED = ()
_MOST_WORK = 1.0
_MOST_TRIALS, _TRIALS_FOR_THE_LEAST = 12, 6
# An estimate may be off by this share, and two arenas that differ by the second share are as good as each other.
_SLACK, _ALIKE = 0.04, 0.005


class _Measured(NamedTuple):
    candidate: Candidate
    bytes: float
    """Infinite if the back end does not take the model as well as it does without stripes."""


def fit_arena(request: Request, candidate: Candidate) -> Candidate:
    """Raises `RequirementNotMet` for a budget that no plan meets."""
    budget, backend = request.options.arena, request.target.backend
    if budget is None or backend is None:
        return candidate
    extras.require(request.target.name, "The option arena")
    search = _Search(request, candidate, backend)
    chosen = search.least(WORK_FOR_THE_LEAST) if budget == "least" else search.within(budget)
    if chosen.candidate.recipe == candidate.recipe:
        return candidate
    striped = confirm(request, chosen.candidate)
    if (checked := check(request, striped)).recipe != striped.recipe or _differs(candidate, striped):
        raise RequirementNotMet("Stripes change this model's results, so arena cannot be met. Leave it out.")
    work = sum(map(multiply_adds, candidate.model.ops()))
    return replace(checked, without_stripes=Unstriped(int(search.trials[_UNSTRIPED].bytes), work))


def _differs(before: Candidate, after: Candidate) -> bool:
    """Whether the back end ran both, and did not give the same bits."""
    old, new = (each.diagnosis.answer.outputs if each.diagnosis else [] for each in (before, after))
    pairs = (pair for runs in zip(old, new, strict=False) for pair in zip(*runs, strict=True))
    return any(np.asarray(a).tobytes() != np.asarray(b).tobytes() for a, b in pairs)


@dataclass(frozen=True)
class _Search:
    request: Request
    candidate: Candidate
    backend: Backend

    @cached_property
    def trials(self) -> Trials[tuple[Stage, ...], _Measured]:
        return Trials(self._measured, self.request.progress, "fitting the arena: plan")

    def least(self, most_work: float) -> _Measured:
        """Of arenas that are all but equal, that of the smallest file."""
        found = plans(self.candidate.model.graphs[0], most_work)[-_TRIALS_FOR_THE_LEAST:]
        tried = [self.trials[stages] for stages in (_UNSTRIPED, *(plan.stages for plan in found))]
        smallest = min(each.bytes for each in tried)
        return min(
            (each for each in tried if each.bytes <= smallest * (1 + _ALIKE)), key=lambda each: each.candidate.file.size
        )

    def within(self, budget: int) -> _Measured:
        """Plans are tried from the least work on. Each measure corrects the estimates of the next."""
        if self.trials[_UNSTRIPED].bytes <= budget:
            return self.trials[_UNSTRIPED]
        first, *others = plans(self.candidate.model.graphs[0], _MOST_WORK)
        error = self.trials[_UNSTRIPED].bytes - first.bytes
        for plan in others:
            if plan.bytes + error <= budget * (1 + _SLACK) and len(self.trials) < _MOST_TRIALS:
                if (found := self.trials[plan.stages]).bytes <= budget:
                    return found
                error = found.bytes - plan.bytes if math.isfinite(found.bytes) else error
        for most_work in (WORK_FOR_THE_LEAST, _MOST_WORK):
            self.least(most_work)
        if (best := min(self.trials.values(), key=lambda each: each.bytes)).bytes > budget:
            raise RequirementNotMet(
                f"arena={budget} cannot be met. The least that can is arena={best.bytes:.0f}, as {self.backend.title} "
                "counts it."
            )
        return best

    @cached_property
    def _as_it_is(self) -> Answer:
        answer = self.backend.measure(self.request.harness(self.candidate.source), self.candidate.file)
        if answer.state < State.PARTIAL or self.backend.arena_figure not in answer.figures:
            raise RequirementNotMet(
                f"arena needs a model that {self.backend.title} takes: {answer.failure.rstrip('.')}."
            )
        return answer

    def _measured(self, stages: tuple[Stage, ...]) -> _Measured:
        answer, built = self._as_it_is, self.candidate
        if stages:
            built = built.rebuilt(built.recipe.changed(stripes=stages))
            answer = self.backend.measure(self.request.harness(built.source), built.file)
        is_as_good = answer.state >= self._as_it_is.state and len(answer.faults) <= len(self._as_it_is.faults)
        return _Measured(built, answer.figures.get(self.backend.arena_figure, math.inf) if is_as_good else math.inf)
