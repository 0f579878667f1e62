"""Findings about what quantizing costs."""

from collections.abc import Iterator

from api_schemas import Finding, OptimizeOptions, OutputMeasure, Quantization, Result
from service.findings.codes import finding
from service.quantization.budget import Budget
from service.quantization.wording import measure_text

_POOR_ERROR, _GROSS_ERROR, _GROSS_AGREEMENT = 0.05, 0.15, 0.9
# Among few answers, one that changes may have been a tie.
_LEAST_CHANGED = 2


def of_result(result: Result) -> Iterator[Finding]:
    found, options = result.quantization, result.options
    if found is None:
        return
    if not found.errors:
        sentence = "The model did not run, so nothing is known of what quantizing changes."
        yield finding("quantization-unmeasured", "caution", sentence, "Try the result on your own data.")
        return
    yield from _damage(found, options)
    if not found.test_samples:
        claim = "The budgets were met" if Budget.of(options).is_set else "The error of quantizing was measured"
        sentence = f"{claim} on made-up inputs only, and real ones may be further off."
        yield finding("made-up-inputs", "caution", sentence, "Send samples.")


def _damage(found: Quantization, options: OptimizeOptions) -> Iterator[Finding]:
    """What the caller's own budget allows is no caution."""
    name, error = max(found.errors.items(), key=lambda each: each[1])
    if damaged := [each for each in found.measures if _is_gross(each, options)]:
        worst = max(damaged, key=lambda each: each.error)
        inputs = "the held-out samples" if found.test_samples else "made-up inputs"
        sentence = f"Quantizing changes the results grossly. On {inputs}, {measure_text(worst)}."
        yield finding("quantization-error", "caution", sentence, "Set max_error or min_agreement.", worst.output)
        return
    sentence = f"Quantizing puts the output {name!r} off by {error:.2g}."
    if error > (options.max_error or _POOR_ERROR):
        yield finding("quantization-error", "caution", sentence, "Set max_error to what you accept.", name)
    elif error > _POOR_ERROR:
        yield finding("quantization-error", "notice", sentence, subject=name)


def _is_gross(found: OutputMeasure, options: OptimizeOptions) -> bool:
    changed = 1 - (1 if found.agreement is None else found.agreement)
    many_changed = changed > 1 - _GROSS_AGREEMENT and round(changed * found.answers) >= _LEAST_CHANGED
    return (found.error > _GROSS_ERROR and not options.max_error) or (many_changed and not options.min_agreement)
