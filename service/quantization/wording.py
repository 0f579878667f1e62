"""Figures of quantizing in words, for reports and errors alike."""

from collections.abc import Mapping

from api_schemas import OutputMeasure


def precisions_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {precision}" for precision, count in counts.items())


def measure_text(found: OutputMeasure) -> str:
    text = f"{found.output}{' ' * found.part.startswith('part')}{found.part}"
    text += f"{', with fp16 arithmetic,' * found.fp16_arithmetic} is off by {found.error:.2g}"
    text += "" if found.cosine is None else f", cosine {found.cosine:.4f}"
    text += "" if found.agreement is None else f", {answers_text(found)}"
    return text + ("" if found.kl_divergence is None else f", KL divergence {found.kl_divergence:.2g}")


def answers_text(found: OutputMeasure) -> str:
    return f"{round((found.agreement or 0) * found.answers):,} of {found.answers:,} answers stay the same"
