"""What a report says about quantizing: its cautions, and its notes."""

from collections.abc import Iterator

from api_schemas import Alternative, OptimizeOptions, OutputMeasure, Quantization
from service.quantization.budget import Budget
from service.quantization.wording import measure_text, precisions_text
from service.runtimes.timing import Speed

ALTERNATIVES = "Alternatives, each with a recipe in the JSON report"
_MOST_LAYERS, _MOST_MEASURES = 5, 24
_LONGEST_NAME = 80
_POOR_ERROR, _GROSS_ERROR, _GROSS_AGREEMENT = 0.05, 0.15, 0.9
# Among few answers, one that changes may have been a tie.
_LEAST_CHANGED = 2


def cautions(found: Quantization, options: OptimizeOptions, speed: Speed | None) -> Iterator[str]:
    """`speed` is None unless it says something about the target."""
    if damaged := [each for each in found.measures if _is_gross(each, options)]:
        inputs = "the held-out samples" if found.test_samples else "made-up inputs"
        cure = "Set max_error or min_agreement" + ("" if found.test_samples else ", and send samples")
        yield f"Quantizing changes the results grossly. On {inputs}, {measure_text(_worst(damaged))}. {cure}."
    elif not found.measures:
        yield "The model did not run, so nothing is known of what quantizing changes. Try the result on your own data."
    elif not found.test_samples and Budget.of(options).is_set:
        yield "The budgets were met on made-up inputs only, and real ones may be further off. Send samples."
    if speed and speed.is_slower:
        cure = "" if options.quantize == "auto" else " quantize=auto returns no slower model."
        yield f"The quantized model takes {1 / speed.ratio - 1:.0%} longer than yours on this processor.{cure}"


def doubts(found: Quantization, options: OptimizeOptions) -> Iterator[str]:
    """What is too mild for a caution, and still keeps a result from being called safe."""
    if any(_is_gross(each, options) for each in found.measures):
        return
    name, error = max(found.errors.items(), key=lambda each: each[1], default=("", 0))
    if error > (options.max_error or _POOR_ERROR):
        yield f"Quantizing puts the output {name!r} off by {error:.2g}."
    if found.errors and not found.test_samples and not Budget.of(options).is_set:
        yield "The error of quantizing was measured on made-up inputs only, and real ones may be further off."


def _is_gross(found: OutputMeasure, options: OptimizeOptions) -> bool:
    """Damage that the caller's own budget allows is no surprise."""
    changed = 1 - (1 if found.agreement is None else found.agreement)
    many_changed = changed > 1 - _GROSS_AGREEMENT and round(changed * found.answers) >= _LEAST_CHANGED
    return (found.error > _GROSS_ERROR and not options.max_error) or (many_changed and not options.min_agreement)


def _worst(measures: list[OutputMeasure]) -> OutputMeasure:
    return max(measures, key=lambda each: each.error)


def notes(found: Quantization) -> dict[str, list[str]]:
    """A result that was stored before there were measures has only the errors."""
    errors = [f"{name}: {error:.3g}" for name, error in found.errors.items()]
    worst = sorted(found.measures, key=lambda each: -each.error)[:_MOST_MEASURES]
    return {
        "Error of each output": [measure_text(each) for each in found.measures if each in worst] or errors,
        "What one scale cannot hold": found.notes,
        "Layers that cause most error, by estimate": [
            f"{layer.kind} {layer.name[-_LONGEST_NAME:]}: {layer.error:.2g}"
            + (f", now {layer.precision or 'float'}" if layer.kept_float else "")
            for layer in found.layers[:_MOST_LAYERS]
        ],
        ALTERNATIVES: list(map(_alternative_line, found.alternatives)),
    }


def _alternative_line(found: Alternative) -> str:
    figures = [
        f"{found.bytes:,} bytes",
        *([f"{found.speedup:.2f}x the speed"] if found.speedup else []),
        f"off by {found.error:.2g}",
        *([] if found.agreement is None else [f"{found.agreement:.1%} of answers"]),
        f"LiteRT {found.oldest_runtime}",
    ]
    return f"{', '.join(figures)} ({precisions_text(found.precisions)}){': the result' * found.is_result}"
