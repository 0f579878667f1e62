"""One choice for each of many items, so that a sum of costs is least while a sum of weights stays within a budget."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)
_Choice = TypeVar("_Choice")


def cheapest_within(
    choices: Mapping[_Item, Sequence[_Choice]],
    cost: Callable[[_Choice], float],
    weight: Callable[[_Choice], float],
    budget: float,
) -> dict[_Item, _Choice]:
    """From the cheapest choices, it takes the changes that shed the most weight for their cost first.

    If nothing is within the budget, it gives the lightest.
    """

    def changes(item: _Item, old: _Choice) -> Iterator[tuple[float, _Item, _Choice, _Choice]]:
        while lighter := [each for each in choices[item] if weight(each) < weight(old)]:
            rates = [(weight(old) - weight(each)) / max(cost(each) - cost(old), 1e-30) for each in lighter]
            new = lighter[rates.index(max(rates))]
            yield max(rates), item, old, new
            old = new

    chosen = {item: min(own, key=lambda each: (cost(each), weight(each))) for item, own in choices.items()}
    ranked = sorted((each for item, first in chosen.items() for each in changes(item, first)), key=lambda c: -c[0])
    total, taken = sum(map(weight, chosen.values())), []
    for _, item, old, new in ranked:
        # A sum that should be zero is left with rounding errors.
        if (total > budget or not budget) and weight(new) < weight(chosen[item]):
            total += weight(new) - weight(chosen[item])
            chosen[item] = new
            taken.append((item, old, new))
    # The last change may be a large item's, which leaves room to take back small ones.
    for item, old, new in reversed(taken):
        added = weight(old) - weight(new)
        if chosen[item] is new and max(total, 0) + added <= budget:
            chosen[item], total = old, total + added
    return chosen
