"""Size against error, for the models that `quantize=auto` tried."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from api_schemas import Alternative
from service.quantization.metrics import precisions_text
from service.report.page.tiles import size_text

LEFT, RIGHT, TOP, BOTTOM = 62, 400, 16, 216
_MOST_STEPS = 4
_LEAST_ERROR, _LARGEST_ERROR = 1e-4, 99


class Tick(NamedTuple):
    place: float
    label: str


class Point(NamedTuple):
    x: float
    y: float
    alternative: Alternative
    size: str
    precisions: str


class Plot(NamedTuple):
    points: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def of_alternatives(found: Sequence[Alternative]) -> Plot | None:
    """Sizes start at zero. Errors span powers of ten, so each power gets a step."""
    if not found:
        return None
    largest = max(each.bytes for each in found)
    power = 10 ** math.floor(math.log10(largest / _MOST_STEPS))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * _MOST_STEPS >= largest)
    sizes = range(0, largest + step, step)
    exponents = [math.log10(min(max(each.error, _LEAST_ERROR), _LARGEST_ERROR)) for each in found]
    powers = range(math.floor(min(exponents)), math.floor(max(exponents)) + 2)

    def x(size: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * size / sizes[-1], 1)

    def y(exponent: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * (exponent - powers[0]) / (len(powers) - 1), 1)

    return Plot(
        [
            Point(x(each.bytes), y(exponent), each, size_text(each.bytes), precisions_text(each.precisions))
            for each, exponent in zip(found, exponents, strict=True)
        ],
        [Tick(x(size), size_text(size)) for size in sizes],
        [Tick(y(exponent), f"{10.0**exponent:g}") for exponent in powers],
    )
