"""Findings about what quantizing costs."""

from collections.abc import Iterator

from api_schemas import Finding, OptimizeOptions, OutputMeasure, Quantization, Result
from service.findings.codes import finding
from service.quantization.metrics import Budget, answers_text, measure_text

_POOR_ERROR, _GROSS_ERROR, _GROSS_AGREEMENT = 0.05, 0.15, 0.9
# Among few answers, one that changes may have been a tie.
_LEAST_CHANGED = 2
# A search aims close to the budget, so a bound often lies a little beyond it.
_FAR_BEYOND = 1.5


def of_result(result: Result) -> Iterator[Finding]:
    found, options = result.quantization, result.options
    if found is None:
        return
    if not found.measures:
        sentence = "The model did not run, so nothing is known of what quantizing changes."
        yield finding("quantization-unmeasured", "caution", sentence, "Try the result on your own data.")
        return
    yield from _damage(found, options)
    budget = Budget.of(options)
    if budget.used(found.measures) > 1:
        worst = max(found.measures, key=lambda each: budget.used([each]))
        sentence = f"The result misses {budget.text} on {_inputs(found)}: {measure_text(worst)}."
        yield finding("budget-missed", "caution", sentence, "Send more samples, or ask for less error.", worst.output)
    elif found.test_samples:
        yield from _uncertainty(found, budget)
    if not found.test_samples:
        sentence = "The error of quantizing was measured on made-up inputs only, and real ones may be further off."
        yield finding("made-up-inputs", "caution", sentence, "Send samples.")


def _inputs(found: Quantization) -> str:
    return "the held-out samples" if found.test_samples else "made-up inputs"


def _uncertainty(found: Quantization, budget: Budget) -> Iterator[Finding]:
    """The figures meet the budget. This is about whether their bounds do."""
    worst = max(found.measures, key=budget.used_at_worst)
    if (used := budget.used_at_worst(worst)) <= 1:
        return
    if Budget(None, budget.min_agreement).used_at_worst(worst) == used:
        seen = f"{answers_text(worst)}, and the true share may be as low as {worst.agreement_bound:.1%}"
    elif worst.error_bound is None:
        seen = f"one sample puts {worst.output!r} off by {worst.error:.2g}, and tells nothing of others"
    else:
        seen = f"{worst.output!r} is off by {worst.error:.2g}, and the true error may be {worst.error_bound:.2g}"
    sentence = f"The held-out samples are too few to tell whether {budget.text} holds: {seen}."
    cure = "Send more samples: one in four is held out. For a large model, raise budget too."
    yield finding("too-few-samples", "caution" if used > _FAR_BEYOND else "notice", sentence, cure, worst.output)


def _damage(found: Quantization, options: OptimizeOptions) -> Iterator[Finding]:
    """With a budget for the error, that decides whether it is a caution."""
    error, name = max((each.error, each.output) for each in found.measures)
    if damaged := [each for each in found.measures if _is_gross(each, options)]:
        worst = max(damaged, key=lambda each: each.error)
        sentence = f"Quantizing changes the results grossly. On {_inputs(found)}, {measure_text(worst)}."
        yield finding("quantization-error", "caution", sentence, "Set max_error or min_agreement.", worst.output)
        return
    sentence = f"Quantizing puts the output {name!r} off by {error:.2g}."
    if error > _POOR_ERROR and Budget.of(options).max_error is None:
        yield finding("quantization-error", "caution", sentence, "Set max_error to what you accept.", name)
    elif error > _POOR_ERROR:
        yield finding("quantization-error", "notice", sentence, subject=name)


def _is_gross(found: OutputMeasure, options: OptimizeOptions) -> bool:
    changed = 1 - (1 if found.agreement is None else found.agreement)
    many_changed = changed > 1 - _GROSS_AGREEMENT and round(changed * found.answers) >= _LEAST_CHANGED
    return (found.error > _GROSS_ERROR and not options.max_error) or (many_changed and not options.min_agreement)
