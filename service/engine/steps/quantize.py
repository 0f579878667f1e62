"""Quantizing a float candidate, within the budgets."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from service.engine import tuning
from service.engine.build import Candidate, build
from service.engine.recipe import Recipe, runtime_for
from service.engine.request import Request
from service.engine.source import Revision, Source
from service.errors import InvalidOption, RequirementNotMet
from service.formats.tflite import ModelFile
from service.interface import take
from service.ir.builder import Builder
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.releases import LATEST, oldest_runtime, release_text
from service.ir.types import DType
from service.quantization import description
from service.quantization.accuracy import Measures
from service.quantization.costs import LayerCosts
from service.quantization.layers import Plan
from service.quantization.metrics import Budget, measure_text
from service.quantization.mixed_precision import MixedPrecision
from service.quantization.outputs import loses_answers
from service.quantization.precision import Device
from service.quantization.quantizer import MOST_SAMPLES, Quantizer
from service.rewrite.journal import Journal
from service.sandbox import Failed

# The target's last steps may round a little differently than a trial did, and so break a budget that it met.
_MOST_FINISHED = 3

Finish = Callable[[Request, Source], Candidate]


def with_all_answers(taken: Source) -> Source:
    """The taken model with further outputs: those that `take` cut answers from, whole.

    A language model's last position gives one answer for each sample, which tells nothing of 95%. So the model is
    quantized whole and its answers are counted everywhere. The result then drops those outputs, and their work.
    """
    cuts = (each for revision in taken.history for each in revision.cut_outputs)
    if not (names := {value.name for value, origin in cuts if loses_answers(value, origin)}):
        return taken
    take.show_uncut(model := taken.load(), names)
    return taken.revised(model)


def quantize(request: Request, given: Source, in_float: Candidate, finish: Finish) -> Candidate:
    """`finish` makes the target's candidate from a quantized model. The error is measured on that candidate."""
    request.progress("quantizing")
    step = _Step(request, given, in_float, finish)
    step.quantizer.require_ranges()
    if request.tuning and request.tuning.precisions:
        return step.as_planned(step.quantizer.plan_from(request.tuning.precisions), None)
    costs = LayerCosts(step.quantizer, step.device)
    return (
        step.searched(costs) if Budget.of(request.options).is_set else step.as_planned(costs.plan_of_the_mode(), costs)
    )


@dataclass(frozen=True)
class _Step:
    request: Request
    given: Source
    in_float: Candidate
    finish: Finish

    @cached_property
    def quantizer(self) -> Quantizer:
        harness = self.request.harness_of(self.in_float.file, MOST_SAMPLES)
        return Quantizer(harness, self.request.options, self.device)

    @cached_property
    def device(self) -> Device:
        options, target = self.request.options, self.request.target
        keeps_the_default = options.runtime or options.quantize == "auto"
        return Device(
            lower=self._lowered,
            rejects=self._rejects,
            precisions=target.precisions,
            aims_at_arena=target.is_host and bool(target.arena_rules),
            has_floats=not target.refuses(_float_sum()),
            runtime=runtime_for(options.runtime, self.given.model) if keeps_the_default else LATEST,
            baseline=None if target.is_accelerator or options.devices else self.given.file,
        )

    def as_planned(self, plan: Plan, costs: LayerCosts | None) -> Candidate:
        candidate, quantizer = self._finished(plan), self.quantizer
        file = self._measured(plan, candidate)
        measures = self._sound(quantizer.measure(quantizer.held_out, plan, file))
        if (budget := Budget.given(self.request.options)).is_set:
            self._require_measurable()
            self._require_met(budget, quantizer.measure(quantizer.choosing, plan, file), measures)
        found = description.of_plan(self.quantizer, plan, measures, costs)
        return replace(candidate, quantization=found, precisions=description.named(self.quantizer, plan))

    def searched(self, costs: LayerCosts) -> Candidate:
        options, budget = self.request.options, Budget.of(self.request.options)
        self._require_measurable()
        search = MixedPrecision(self.quantizer, costs, self.device, self.request.progress)
        if options.quantize == "auto":
            search.try_uniform_plans()
        trial = search.best()
        for turn in range(1, _MOST_FINISHED + 1):
            candidate = self._finished(trial.plan)
            finished = search.as_finished(trial, file := self._measured(trial.plan, candidate))
            if finished is trial or search.confirms(finished) or turn == _MOST_FINISHED:
                break
            trial = search.best()
        measures = self._sound(self.quantizer.measure(self.quantizer.held_out, finished.plan, file))
        self._require_met(budget, finished.choosing, measures)
        found = description.of_plan(self.quantizer, finished.plan, measures, costs)
        if options.quantize == "auto" and not isinstance(measures, Failed):
            self.request.progress("quantizing: the alternatives")
            trials, shaping = search.alternatives(finished), tuning.shaping(options)
            found.alternatives = description.alternatives(self.quantizer, trials, finished, measures, shaping)
        precisions = description.named(self.quantizer, finished.plan)
        return replace(candidate, quantization=found, precisions=precisions, speed=finished.speed)

    def _require_measurable(self) -> None:
        options, reference = self.request.options, self.quantizer.held_out
        if reference.failure:
            reference.failure.raise_for_limit("Measuring the error")
            asked = "quantize=auto" if options.quantize == "auto" else "A budget"
            raise InvalidOption(
                f"{asked} needs the model to run on LiteRT, and it does not: {reference.failure.reason}"
            )
        if options.min_agreement and not reference.has_answers:
            raise InvalidOption("min_agreement is about scores of classes, and no output holds any. Use max_error.")

    def _require_met(self, budget: Budget, choosing: Measures | Failed, held_out: Measures | Failed) -> None:
        """The held-out samples can refuse the result, but never choose another. A slight miss on them is a finding."""
        if not isinstance(choosing, Failed) and budget.used(choosing) > 1:
            worst = max(choosing, key=lambda each: budget.used([each]))
            raise RequirementNotMet(f"{budget.text} cannot be met: {measure_text(worst)}.")
        given = Budget.given(self.request.options)
        for missed in () if isinstance(held_out, Failed) else filter(given.is_clearly_missed, held_out):
            raise RequirementNotMet(
                f"{given.text} was met on the inputs that chose the precisions, and not on those held out: "
                f"{measure_text(missed)}. Send more samples, in a random order."
            )

    def _sound(self, measures: Measures | Failed) -> Measures | Failed:
        """Raise an error if the quantized model fails where the float model runs."""
        reference = self.quantizer.held_out
        if isinstance(measures, Failed) and reference.failure is None:
            measures.raise_for_limit("Measuring the error")
            asked = f"{self.request.options.quantize}{' with fp16 arithmetic' * self.request.options.fp16_arithmetic}"
            raise RequirementNotMet(
                f"LiteRT does not run the model as {asked}: {measures.reason.rstrip('.')}. Try another mode."
            )
        return measures

    def _finished(self, plan: Plan, **options: object) -> Candidate:
        made = self.quantizer.made(plan)
        history = (*self.in_float.revisions, Revision(Journal(made.rewrites), is_change=made.model.edited))
        source = self._source_of(take.hide_uncut(made.model))
        return self.finish(self._request_for(made.model).with_options(**options), replace(source, history=history))

    def _measured(self, plan: Plan, candidate: Candidate) -> ModelFile:
        """What `take` leaves of each step cannot be joined to a sequence, so such a model is measured without it."""
        if not (self.request.options.stream and self.request.options.take):
            return candidate.file
        return self._finished(plan, take=[], verify=False, require=[], tolerance=None).file

    def _lowered(self, model: Model) -> ModelFile:
        source = self.in_float.source.revised(take.hide_uncut(model))
        try:
            # A part of the model may lack the ops that the caller's pins name.
            return build(source, Recipe.first(self._request_for(model), source).changed(pins=())).file
        finally:
            source.path.unlink()

    def _source_of(self, model: Model) -> Source:
        source = self.in_float.source.revised(model)
        if not model.edited:
            shutil.copyfile(self.in_float.file.path, source.path)
        return source

    def _request_for(self, model: Model) -> Request:
        """A named mode needs the runtime that its ops need. `auto` keeps to the usual one, unless it has int4."""
        options = self.request.options
        if options.runtime or options.quantize != "auto":
            return self.request
        in_int4 = (op for op in model.ops() if any(value.dtype is DType.INT4 for value in op.inputs))
        return self.request.with_options(runtime=release_text(max(self.device.runtime, oldest_runtime(in_int4))))

    def _rejects(self, op: Op) -> str | None:
        target = self.request.target
        companion = (target.companion.refuses(op) or target.companion.stops(op)) if target.companion else None
        return (target.rejects(op) or companion) if target.is_accelerator else None


def _float_sum() -> Op:
    floats = Value(DType.FLOAT32, (1, 1, 1, 4)), Value(DType.FLOAT32, (1, 1, 1, 4))
    return Builder().several(Kind.ADD, floats, floats[:1], {})
