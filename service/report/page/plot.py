"""Size against error, for the models that `quantize=auto` tried."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from api_schemas import Alternative
from service.quantization.metrics import precisions_text
from service.report.page.tiles import size_text

LEFT, RIGHT, TOP, BOTTOM = 62, 400, 16, 216
_MOST_STEPS = 4
_LABEL_WIDTH, _GRID = 22, 4
_LEAST_ERROR, _LARGEST_ERROR = 1e-4, 99


class Tick(NamedTuple):
    place: float
    label: str


class Point(NamedTuple):
    x: float
    y: float
    label: tuple[float, float]
    """Where its number stands, clear of the others."""
    alternative: Alternative
    size: str
    precisions: str


class Plot(NamedTuple):
    points: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    budget: Tick | None


def _apart(places: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """For each place, the nearest one in the plot that keeps its distance from those before it."""
    grid = [(x, y) for x in range(LEFT, RIGHT + 1, _GRID) for y in range(TOP, BOTTOM + 1, _GRID)]
    taken: list[tuple[float, float]] = []
    for place in places:
        free = (each for each in (place, *grid) if all(math.dist(each, other) >= _LABEL_WIDTH for other in taken))
        taken.append(min(free, key=partial(math.dist, place), default=place))
    return taken


def of_alternatives(found: Sequence[Alternative], max_error: float | None) -> Plot | None:
    """Sizes start at zero. Errors span powers of ten, so each power gets a step."""
    if not found:
        return None
    largest = max(each.bytes for each in found)
    power = 10 ** math.floor(math.log10(largest / _MOST_STEPS))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * _MOST_STEPS >= largest)
    sizes = range(0, largest + step, step)
    errors = [*(each.error for each in found), *([max_error] if max_error else [])]
    exponents = [math.log10(min(max(error, _LEAST_ERROR), _LARGEST_ERROR)) for error in errors]
    powers = range(math.floor(min(exponents)), math.floor(max(exponents)) + 2)

    def x(size: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * size / sizes[-1], 1)

    def y(exponent: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * (exponent - powers[0]) / (len(powers) - 1), 1)

    places = [(x(each.bytes), y(exponent)) for each, exponent in zip(found, exponents, strict=False)]
    return Plot(
        [
            Point(*place, label, each, size_text(each.bytes), precisions_text(each.precisions))
            for each, place, label in zip(found, places, _apart(places), strict=True)
        ],
        [Tick(x(size), size_text(size)) for size in sizes],
        [Tick(y(exponent), f"{10.0**exponent:g}") for exponent in powers],
        Tick(y(exponents[-1]), f"{max_error:g}") if max_error else None,
    )
