"""A report's notes on quantizing."""

from api_schemas import Alternative, Quantization
from service.quantization.metrics import measure_text, precisions_text

ALTERNATIVES = "Alternatives, each with a recipe in the JSON report"
_MOST_LAYERS, _MOST_MEASURES = 5, 24
_LONGEST_NAME = 80


def notes(found: Quantization) -> dict[str, list[str]]:
    worst = sorted(found.measures, key=lambda each: -each.error)[:_MOST_MEASURES]
    return {
        "Error of each output": [measure_text(each) for each in found.measures if each in worst],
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
