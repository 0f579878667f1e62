"""A quantized model in the API's terms."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from api_schemas import Alternative, LayerError, Quantization, TuningRecipe
from service.ir.releases import oldest_runtime, release_text
from service.quantization.accuracy import Measures, least_agreement, worst
from service.quantization.activations import Difficulty
from service.quantization.costs import LayerCosts
from service.quantization.layers import Layer, Plan
from service.quantization.metrics import Budget, answers_text, precisions_text
from service.quantization.mixed_precision import Trial
from service.quantization.precision import STATIC, Precision
from service.quantization.quantizer import Quantizer
from service.sandbox import Failed

_MOST_LISTED = 20
_FEW_SAMPLES = 32
_ABOUT_THE_SEARCH = ("max_error", "min_agreement", "prefer", "tune")


def of_plan(quantizer: Quantizer, plan: Plan, measures: Measures | Failed, costs: LayerCosts | None) -> Quantization:
    """Without `costs` a recipe gave the plan, and no layer's error was estimated."""
    found = [] if isinstance(measures, Failed) else measures
    unbudgeted = costs.plan_of_the_mode() if costs and quantizer.mode else plan
    raised = {layer for layer, precision in plan.items() if precision is not unbudgeted[layer]}
    return Quantization(
        sentence=f"{_precisions_sentence(plan, len(raised), quantizer)} {_error_sentence(quantizer, measures)}",
        mode=str(quantizer.options.quantize),
        calibration_samples=quantizer.samples.calibration_count,
        test_samples=quantizer.samples.held_out_count,
        carried_ranges=len(quantizer.trained),
        measures=found,
        quantized_layers=sum(
            precision is not Precision.FLOAT and layer not in raised for layer, precision in plan.items()
        ),
        kept_float=len(raised),
        precisions=_counted(plan),
        notes=list(_notes(quantizer, plan, costs)),
        layers=_layers(quantizer, plan, unbudgeted, costs) if costs and costs.gains else [],
    )


def named(quantizer: Quantizer, plan: Plan) -> dict[str, str]:
    return {quantizer.names[layer]: str(precision) for layer, precision in plan.items()}


def alternatives(
    quantizer: Quantizer, trials: Sequence[Trial], chosen: Trial, measures: Measures, options: Mapping[str, object]
) -> list[Alternative]:
    """The trials that no other beats in size, error and speed at once.

    `measures` are the chosen one's on the held-out samples, and `options` are those that a recipe keeps.
    """
    measured = {
        trial: measures if trial is chosen else quantizer.measure(quantizer.held_out, trial.plan, trial.file)
        for trial in trials
    }
    sound = {trial: found for trial, found in measured.items() if not isinstance(found, Failed)}

    def figures(trial: Trial) -> tuple[float, ...]:
        return trial.file.size, worst(sound[trial]), -trial.speed.ratio if trial.speed else 0

    def is_beaten(trial: Trial) -> bool:
        others = (figures(other) for other in sound if figures(other) != figures(trial))
        return any(all(a <= b for a, b in zip(other, figures(trial), strict=True)) for other in others)

    kept = {name: setting for name, setting in options.items() if name not in _ABOUT_THE_SEARCH}
    return [
        Alternative(
            bytes=trial.file.size,
            speedup=round(trial.speed.ratio, 3) if trial.speed else None,
            error=worst(sound[trial]),
            agreement=least_agreement(sound[trial]),
            precisions=_counted(trial.plan),
            oldest_runtime=release_text(oldest_runtime(trial.file.model.ops())),
            is_result=trial is chosen,
            recipe=TuningRecipe(options=kept, choices=[], banned=[], precisions=named(quantizer, trial.plan)),
        )
        for trial in sorted(sound, key=figures)
        if trial is chosen or not is_beaten(trial)
    ]


def _counted(plan: Plan) -> dict[str, int]:
    counts = Counter(plan.values())
    return {str(precision): counts[precision] for precision in Precision if counts[precision]}


def _precisions_sentence(plan: Plan, raised: int, quantizer: Quantizer) -> str:
    if not plan:
        return "The model has no weights."
    budget = Budget.of(quantizer.options)
    more = f"; {raised:,} got more precision for {budget.text}" if raised else ""
    return f"Layers by precision: {precisions_text(_counted(plan))}{more}."


def _error_sentence(quantizer: Quantizer, measures: Measures | Failed) -> str:
    if isinstance(measures, Failed):
        return f"The error could not be measured: {measures.reason.rstrip('.')}."
    sentence = f"The worst output is off by {worst(measures):.2g}"
    if scored := [each for each in measures if each.agreement is not None]:
        sentence += f", and {answers_text(min(scored, key=lambda each: each.agreement or 0))}"
    if not (count := quantizer.samples.held_out_count):
        return f"{sentence}. These figures rest on made-up inputs: send samples for real ones."
    samples = f"{'only ' * (count < _FEW_SAMPLES)}{count:,} held-out sample{'s' * (count > 1)}"
    return f"{sentence}. These figures rest on {samples}{', without padded positions' * quantizer.held_out.is_padded}."


def _layers(quantizer: Quantizer, plan: Plan, unbudgeted: Plan, costs: LayerCosts) -> list[LayerError]:
    errors: dict[Layer, float] = {layer: costs.squared_error(layer, unbudgeted[layer]) ** 0.5 for layer in plan}
    return [
        LayerError(
            kind=(layer.products or [layer.op])[0].kind.name,
            name=quantizer.names[layer],
            error=errors[layer],
            kept_float=plan[layer] is not unbudgeted[layer],
            precision=plan[layer],
        )
        for layer in sorted(filter(errors.get, errors), key=lambda layer: -errors[layer])[:_MOST_LISTED]
    ]


def _notes(quantizer: Quantizer, plan: Plan, costs: LayerCosts | None) -> Iterator[str]:
    if not quantizer.has_ranges or not (quantizer.mode in STATIC or any(each in STATIC for each in plan.values())):
        return
    found = quantizer.unclipped
    for difficulty, count in Counter(found.difficulties.values()).items():
        is_forced = found.is_forced and difficulty not in found.kept_float
        done = "They are on integers all the same, as the target needs" if is_forced else "They stay float"
        yield f"Tensors that {difficulty}: {count:,}. {done}."
    if Difficulty.PARTS in found.difficulties.values() and "quantize" in quantizer.options.io:
        yield "io=quantize gives each output one scale, also one that joins parts of different ranges."
    if (
        costs
        and quantizer.mode
        and (count := sum(costs.of_the_mode(layer) != own for layer, own in costs.precisions.items()))
    ):
        yield f"Layers whose activations stay float, as one scale would spoil the outputs: {count:,}."
