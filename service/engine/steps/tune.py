"""Letting the processor decide: timing the alternatives of each distinct op, and keeping those that win."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from api_schemas import Choice
from service.engine.alternatives import Alike, alike_ops, choices_for, with_neighbours
from service.engine.build import Candidate, build
from service.engine.recipe import Recipe
from service.engine.request import Request
from service.engine.source import Source
from service.ir.form import form
from service.rewrite.context import EVERYWHERE, Site
from service.runtimes.litert import XNNPACK
from service.runtimes.timing import Speed
from service.sandbox import Failed
from service.search.knapsack import cheapest_within
from service.verify.harness import Harness

_LARGEST_GROWTH = 2
# Ops with a smaller share of the model's work cannot move its time by more than the noise.
_LEAST_SHARE = 0.001
_MOST_TRIALS = 48
_TRIAL_SECONDS, _CONFIRMING_SECONDS = 0.3, 1.5


class _Gain(NamedTuple):
    """What the variant of that index would save and cost, if all ops of its form took it."""

    variant: int
    seconds: float
    bytes: float


def tune(request: Request, candidate: Candidate) -> Candidate:
    """The candidate with the alternatives that are faster here, if the whole model is then faster too."""
    if request.tuning:
        return candidate.rebuilt(candidate.recipe.tuned(request.tuning))
    if not request.options.tune or candidate.model.untouchable:
        return candidate
    tuner = _Tuner(request, request.harness(candidate.source, most_samples=0))
    recipe = candidate.recipe.banning(tuner.losing_lowerings(candidate))
    base = candidate if recipe == candidate.recipe else candidate.rebuilt(recipe)
    largest = _LARGEST_GROWTH * candidate.source.file.size
    recipe = recipe.changed(choices=tuner.winning_choices(base, largest - base.file.size))
    if recipe == candidate.recipe:
        return candidate
    request.progress("tuning: the whole model")
    tuned = candidate.rebuilt(recipe)
    times = tuner.harness.time(XNNPACK, [candidate.file, tuned.file], _CONFIRMING_SECONDS)
    if isinstance(times, Failed) or not Speed(*times).is_faster or tuned.file.size > max(largest, candidate.file.size):
        return candidate
    return replace(tuned, tuning_speed=Speed(*times))


@dataclass(frozen=True)
class _Tuner:
    request: Request
    harness: Harness

    def losing_lowerings(self, candidate: Candidate) -> Iterator[Site]:
        """The sites where a lowering that the target's thresholds asked for is slower here than the op it replaced."""
        recipe = candidate.recipe
        fired = {rewrite.root: rewrite.rule.name for rewrite in candidate.journal.rewrites if rewrite.rule.lowers}
        if not fired or self.request.options.passes:
            return
        simplified = candidate.rebuilt(recipe.changed(stages=recipe.stages[:1])).model
        lowering = _for_a_trial(recipe).changed(stages=recipe.stages[1:])
        trials = alike_ops(simplified, lambda op: op.output.id in fired, _LEAST_SHARE)[:_MOST_TRIALS]
        for turn, alike in enumerate(trials, 1):
            self.request.progress(f"tuning: the usual lowerings, {turn} of {len(trials)}")
            name = fired[alike.ops[0].output.id]
            if self._gains(alike, lowering, [lowering.banning([(name, EVERYWHERE)])]):
                yield from ((name, op.output.id) for op in alike.ops)

    def winning_choices(self, candidate: Candidate, spare_bytes: float) -> tuple[Choice, ...]:
        """The choices that save the most time together, within the bytes that the file may gain."""
        untouched, rules = _for_a_trial(candidate.recipe).changed(stages=()), self.request.target.alternatives
        roots = {kind for rule in rules for kind in rule.roots}
        trials = alike_ops(candidate.model, lambda op: op.kind in roots, _LEAST_SHARE)[:_MOST_TRIALS]
        by_form: list[dict[Choice, _Gain]] = []
        for turn, alike in enumerate(trials, 1):
            self.request.progress(f"tuning: alternatives, {turn} of {len(trials)}")
            choices = list(choices_for(alike, rules))
            gains = self._gains(alike, untouched, [untouched.changed(choices=(choice,)) for choice in choices])
            by_form.append({choices[gain.variant]: gain for gain in gains})
        return _within(by_form, spare_bytes)

    def _gains(self, alike: Alike, base: Recipe, variants: Sequence[Recipe]) -> list[_Gain]:
        """Build the first of the ops, with its neighbours, by each recipe. Return the variants that beat the base."""
        part = self.harness.write(with_neighbours(alike))
        source = Source(part.path, self.request.folder)
        first = build(source, base).file
        built = {index: build(source, variant).file for index, variant in enumerate(variants)}
        files = {index: file for index, file in built.items() if file.digest != first.digest}
        # In the whole model, other layers come between two runs of this one and take its weights out of the caches.
        times = self.harness.time(XNNPACK, [first, *files.values()], _TRIAL_SECONDS, warm=False) if files else []
        if isinstance(times, Failed):
            return []
        copies = len(alike.ops) / max(sum(form(op) == alike.form for op in part.model.ops()), 1)
        return [
            _Gain(index, copies * (times[0].seconds - time.seconds), copies * (file.size - first.size))
            for (index, file), time in zip(files.items(), times[1:], strict=True)
            if Speed(times[0], time).is_faster
        ]


def _for_a_trial(recipe: Recipe) -> Recipe:
    """A part of the model has ids of its own, so only the bans that hold everywhere mean anything to it."""
    return recipe.changed(banned=tuple(site for site in recipe.banned if site[1] == EVERYWHERE), stays_resizable=False)


def _within(gains: Sequence[dict[Choice, _Gain]], spare_bytes: float) -> tuple[Choice, ...]:
    """At most one choice for each form of op, so that they save the most time within the bytes."""
    as_it_is: list[tuple[Choice | None, _Gain]] = [(None, _Gain(0, 0, 0))]
    choices = {index: [*as_it_is, *own.items()] for index, own in enumerate(gains)}
    chosen = cheapest_within(choices, lambda each: -each[1].seconds, lambda each: each[1].bytes, spare_bytes)
    return tuple(choice for choice, _ in chosen.values() if choice)
