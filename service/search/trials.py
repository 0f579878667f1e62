"""Trying plans for real, each only once. Budgets count trials, not seconds, so that a search repeats."""

from collections.abc import Callable, Hashable
from typing import TypeVar

_Plan = TypeVar("_Plan", bound=Hashable)
_Outcome = TypeVar("_Outcome")


class Trials(dict[_Plan, _Outcome]):
    """The outcome of each plan so far. Looking up a new plan tries it, and tells `progress` of that."""

    def __init__(self, attempt: Callable[[_Plan], _Outcome], progress: Callable[[str], object], label: str) -> None:
        super().__init__()
        self._attempt, self._progress, self._label = attempt, progress, label

    def __missing__(self, plan: _Plan) -> _Outcome:
        self._progress(f"{self._label} {len(self) + 1}")
        self[plan] = outcome = self._attempt(plan)
        return outcome
