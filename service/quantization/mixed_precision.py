"""Searching for the cheapest plan that meets the budgets, on real builds and runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from service.formats.tflite import ModelFile
from service.quantization.accuracy import Measures
from service.quantization.costs import LayerCost, LayerCosts
from service.quantization.layers import Layer, Plan
from service.quantization.metrics import Budget
from service.quantization.precision import FLOAT_ARITHMETIC, FOUR_BITS, Device, Precision, ladder
from service.quantization.quantizer import Quantizer
from service.runtimes.litert import XNNPACK
from service.runtimes.timing import Speed
from service.sandbox import Failed
from service.search.knapsack import cheapest_within
from service.search.trials import Trials

_MOST_ROUNDS, _MOST_TRIALS, _ENOUGH_TRIALS = 5, 7, 4
# A trial that uses this share of its budget is near enough, and the next one aims between that and all of it.
_NEAR, _AIM, _WIDEST_MOVE = 0.92, 0.97, 3
# What the aim that the caller did not name is worth: a third of the time counts as a hundredth of the float size.
_OTHER_AIM = 0.03
# Its weight doubles this often, at most, to get a plan that is not slower.
_MORE_FOR_TIME = 2.0 ** np.arange(12)
# Two alternatives are worth listing apart if their sizes differ by this share.
_OTHER_SIZE = 0.03
_TIMING_SECONDS, _SECOND_TIMING_SECONDS = 0.4, 1.5
_SURELY_SLOWER, _LEAST_SPEEDUP, _MOST_SPEEDUP = 0.85, 0.98, 4
_UNIFORM = (*FOUR_BITS, Precision.INT8, Precision.DYNAMIC, Precision.WEIGHTS)


@dataclass(frozen=True, eq=False)
class Trial:
    """A plan, built for the target. Each figure is measured when it is first needed."""

    plan: Plan
    file: ModelFile
    _quantizer: Quantizer
    _baseline: ModelFile | None

    @cached_property
    def choosing(self) -> Measures | Failed:
        return self._quantizer.measure(self._quantizer.choosing, self.plan, self.file)

    @cached_property
    def confirming(self) -> Measures | Failed:
        return self._quantizer.measure(self._quantizer.confirming, self.plan, self.file)

    @cached_property
    def speed(self) -> Speed | None:
        """A model that seems a little slower is timed again for longer, so that no busy moment rules it out."""
        first = self._timed(_TIMING_SECONDS)
        is_doubtful = first is not None and first.ratio > _SURELY_SLOWER and self._counts_as_slower(first)
        return self._timed(_SECOND_TIMING_SECONDS) if is_doubtful else first

    @property
    def is_slower(self) -> bool:
        return self._counts_as_slower(self.speed)

    def _timed(self, seconds: float) -> Speed | None:
        times = self._quantizer.harness.time(XNNPACK, [self._baseline, self.file], seconds) if self._baseline else None
        return Speed(*times) if isinstance(times, list) else None

    def _counts_as_slower(self, speed: Speed | None) -> bool:
        """Integer arithmetic gets no benefit of the doubt, where float arithmetic does the same work as before."""
        is_float = all(precision in FLOAT_ARITHMETIC for precision in self.plan.values())
        return speed is not None and (speed.is_slower if is_float else speed.ratio < _LEAST_SPEEDUP)


class MixedPrecision:
    def __init__(
        self, quantizer: Quantizer, costs: LayerCosts, device: Device, progress: Callable[[str], object]
    ) -> None:
        self._quantizer, self._device = quantizer, device
        self._is_auto, self._budget = quantizer.mode is None, Budget.of(quantizer.options)
        self._baseline = device.baseline if self._is_auto else None
        self._all_choices = {layer: costs.choices(layer) for layer in quantizer.layers}
        self._choices = self._all_choices
        if self._is_auto:
            self._restrict(lambda layer, choice: costs.fits_the_runtime(layer, choice.precision))
        self._trials = Trials(self._built, progress, "quantizing: plan")
        self._uniform_plans: list[Trial] = []
        self._rejected: set[Trial] = set()
        self._share = 1.0
        """The share of the budgets that a plan may use on the samples that choose."""
        self._spare_seconds = 0.0
        """The most time that a plan may be predicted to add."""

    def try_uniform_plans(self) -> None:
        """Build each precision for all layers that gain by it, as a stock recipe would."""
        # Without a named runtime, a user may well accept a newer one for a much smaller model.
        choices = self._choices if self._quantizer.options.runtime else self._all_choices
        for precision in _UNIFORM:
            plan = {layer: _nearest(own, precision, layer.has_weights) for layer, own in choices.items()}
            if precision in plan.values():
                self._uniform_plans.append(self._trial(plan))

    def alternatives(self, chosen: Trial) -> list[Trial]:
        """The uniform plans, and the other trials as far as their sizes differ from each other's."""
        kept = list(dict.fromkeys([chosen, *(trial for trial in self._uniform_plans if trial.plan != chosen.plan)]))
        for trial in self._trials.values():
            if all(abs(math.log(trial.file.size / other.file.size)) > _OTHER_SIZE for other in kept):
                kept.append(trial)
        return kept

    def best(self) -> Trial:
        """The cheapest plan that meets the budgets, also on the confirming samples. Failing that, the most accurate."""
        for _ in range(_MOST_ROUNDS):
            self._approach()
            if not (fitting := list(filter(self._fits, self._trials.values()))):
                break
            if self.confirms(trial := self._cheapest(fitting)):
                return trial
        self._restrict(lambda layer, choice: choice.precision is Precision.FP16 and layer.is_exact_in_fp16)
        return self._trial(_plan_of(self._selection(0)))

    def as_finished(self, trial: Trial, file: ModelFile) -> Trial:
        """The trial with the file that the target's last steps made of it, which is most often the same."""
        if file.digest != trial.file.digest:
            trial = self._trials[tuple(trial.plan.values())] = replace(trial, file=file)
        return trial

    def confirms(self, trial: Trial) -> bool:
        """Whether it holds on the confirming samples, and is not slower. If not, later plans ask for more."""
        if (used := self._budget.used(trial.confirming)) > 1:
            chosen = self._budget.used(trial.choosing, with_margin=True)
            self._share = min(self._share, chosen or self._share) * _AIM / min(used, _WIDEST_MOVE)
        elif trial.is_slower:
            self._hurry(trial)
        else:
            return True
        self._rejected.add(trial)
        return False

    def _hurry(self, trial: Trial) -> None:
        """Make later plans faster than this one. If that was asked before, they lose integer arithmetic too."""
        assert trial.speed is not None
        if self._spare_seconds < 0:
            self._restrict(lambda _, choice: choice.precision in FLOAT_ARITHMETIC and choice.seconds <= 0)
        predicted = sum(choice.seconds for choice in self._choices_in(trial))
        self._spare_seconds = min(predicted, 0) - trial.speed.added_seconds - 0.02 * trial.speed.before.seconds

    def _restrict(self, keeps: Callable[[Layer, LayerCost], bool]) -> None:
        """A layer's last choice always stays: it is float, or pinned."""
        self._choices = {
            layer: [choice for choice in own if choice is own[-1] or keeps(layer, choice)]
            for layer, own in self._choices.items()
        }

    def _choices_in(self, trial: Trial) -> list[LayerCost]:
        """The trial's choices, as far as they are still allowed."""
        return [
            choice for layer, own in self._choices.items() for choice in own if choice.precision is trial.plan[layer]
        ]

    def _fits(self, trial: Trial) -> bool:
        is_open = len(self._choices_in(trial)) == len(trial.plan) and trial not in self._rejected
        return is_open and self._budget.used(trial.choosing, with_margin=True) <= self._share

    def _approach(self) -> None:
        """Try plans nearer and nearer to the budgets, by correcting the predicted error that they may have."""
        error, fitting, failing = self._share * self._budget.likely_error, 0.0, math.inf
        cheapest = _plan_of(self._selection(math.inf))
        for turn in range(1, _MOST_TRIALS + 1):
            selection = self._selection(error**2)
            trial, predicted = (
                self._trial(_plan_of(selection)),
                math.sqrt(sum(each.squared_error for each in selection.values())),
            )
            used = self._budget.used(trial.choosing, with_margin=True) / self._share
            if used <= 1 and trial not in self._rejected:
                if used >= _NEAR or trial.plan == cheapest:
                    return
                fitting = error
            else:
                error = failing = min(error, predicted)
            if fitting and turn >= _ENOUGH_TRIALS:
                return
            error *= float(np.clip(_AIM / max(used, 1e-9), 1 / _WIDEST_MOVE, _WIDEST_MOVE))
            error = error if fitting < error < failing else math.sqrt(max(fitting, failing / 4) * failing)
        self._trial(_plan_of(self._selection(0)))

    def _selection(self, squared_error: float) -> dict[Layer, LayerCost]:
        """Time counts for more and more, until the plan is predicted to be fast enough."""
        for factor in _MORE_FOR_TIME:
            found = cheapest_within(
                self._choices, partial(self._cost_of_choice, factor), attrgetter("squared_error"), squared_error
            )
            if sum(choice.seconds for choice in found.values()) <= self._spare_seconds:
                break
        return found

    def _cost(self, size: float, added_seconds: float) -> float:
        size, time = size / self._quantizer.harness.original.size, added_seconds / self._float_seconds
        return time + _OTHER_AIM * size if self._quantizer.options.prefer == "speed" else size + _OTHER_AIM * time

    def _cost_of_choice(self, time_factor: float, choice: LayerCost) -> float:
        return self._cost(choice.bytes, time_factor * choice.seconds)

    def _cheapest(self, trials: list[Trial]) -> Trial:
        if not self._is_auto:
            return min(trials, key=lambda trial: sum(choice.bytes for choice in self._choices_in(trial)))
        # Timing is dear, so it is spared for a trial that would lose even at the highest likely speed.
        best, *others = sorted(trials, key=lambda trial: self._device.size_of(trial.file))
        for trial in others:
            if self._cost(self._device.size_of(trial.file), self._float_seconds / _MOST_SPEEDUP) < self._cost_of_trial(
                best
            ):
                best = min(best, trial, key=self._cost_of_trial)
        return best

    def _cost_of_trial(self, trial: Trial) -> float:
        return self._cost(
            self._device.size_of(trial.file), self._float_seconds / (trial.speed.ratio if trial.speed else 1)
        )

    @cached_property
    def _float_seconds(self) -> float:
        times = self._quantizer.harness.time(XNNPACK, [self._baseline], 0) if self._baseline else None
        return times[0].seconds if isinstance(times, list) else 1.0

    def _trial(self, plan: Plan) -> Trial:
        return self._trials[tuple(plan.values())]

    def _built(self, precisions: tuple[Precision, ...]) -> Trial:
        plan = dict(zip(self._quantizer.layers, precisions, strict=True))
        return Trial(plan, self._device.lower(self._quantizer.made(plan).model), self._quantizer, self._baseline)


def _plan_of(chosen: dict[Layer, LayerCost]) -> Plan:
    return {layer: each.precision for layer, each in chosen.items()}


def _nearest(choices: list[LayerCost], precision: Precision, has_weights: bool) -> Precision:
    """The first on the precision's ladder that makes the layer smaller."""
    smaller = {choice.precision for choice in choices if choice.bytes < choices[-1].bytes}
    wanted = ladder(precision if has_weights or precision in FOUR_BITS else Precision.FP16)
    return next((each for each in wanted if each in smaller), choices[-1].precision)
