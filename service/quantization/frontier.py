"""Choosing a precision for each layer, so that a sum of costs is least for the error that is predicted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from service.quantization.layers import Layer, Plan
from service.quantization.precision import Precision


class Offer(NamedTuple):
    """What one layer would be in one precision."""

    precision: Precision
    bytes: float
    squared_error: float
    """The estimate of what it adds to the square of the outputs' error."""
    seconds: float = 0
    """What it adds to the time of a run, over float."""


Menus = Mapping[Layer, Sequence[Offer]]
Selection = dict[Layer, Offer]
Cost = Callable[[Offer], float]


class _Step(NamedTuple):
    rate: float
    """The squared error that it saves for each unit of cost."""
    layer: Layer
    old: Offer
    new: Offer


def _steps(layer: Layer, offers: Sequence[Offer], offer: Offer, cost: Cost) -> Iterator[_Step]:
    """From this offer on, each to the one that saves the most error for its cost."""
    while better := [each for each in offers if each.squared_error < offer.squared_error]:
        rates = {e: (offer.squared_error - e.squared_error) / max(cost(e) - cost(offer), 1e-30) for e in better}
        best = max(rates, key=rates.__getitem__)
        yield _Step(rates[best], layer, offer, best)
        offer = best


def cheapest_within(menus: Menus, cost: Cost, squared_error: float) -> Selection:
    """The most accurate selection, if none is within the error."""
    chosen = {layer: min(offers, key=lambda each: (cost(each), each.squared_error)) for layer, offers in menus.items()}
    steps = [step for layer, offers in menus.items() for step in _steps(layer, offers, chosen[layer], cost)]
    total, taken = predicted(chosen), []
    for step in sorted(steps, key=lambda step: -step.rate):
        if (total > squared_error or not squared_error) and step.new.squared_error < chosen[step.layer].squared_error:
            total += step.new.squared_error - chosen[step.layer].squared_error
            chosen[step.layer] = step.new
            taken.append(step)
    # The last step may be a large layer's, which leaves room to take back small ones.
    for step in reversed(taken):
        added = step.old.squared_error - step.new.squared_error
        if chosen[step.layer] is step.new and max(total, 0) + added <= squared_error:
            chosen[step.layer], total = step.old, total + added
    return chosen


def predicted(selection: Selection) -> float:
    return sum(offer.squared_error for offer in selection.values())


def plan_of(selection: Selection) -> Plan:
    return {layer: offer.precision for layer, offer in selection.items()}
