"""Noticing that a frozen length is mostly padding in the caller's samples."""

from typing import NamedTuple

import numpy as np

from service.errors import InvalidOption
from service.formats.tflite import copies
from service.interface.change import Samples
from service.interface.pin import Sizes
from service.interface.sizes.resize import resize
from service.ir import dims
from service.ir.cost import multiply_adds
from service.ir.graph import Model

_STEP = 8
_MOST_USED = 0.5


class Shorter(NamedTuple):
    input_name: str
    sizes: Sizes
    longest: int
    """The most positions that any sample uses."""
    frozen: int
    work_left: float
    """The share of the multiply-adds."""


def shorter_length(model: Model, samples: Samples) -> Shorter | None:
    """Padding is what repeats the last position to the end. The input that shows least of it decides."""
    graph = model.graphs[0]
    inputs = [value for value in graph.inputs if value.id in samples and value.rank in (2, 3) and value.is_static]
    if not inputs:
        return None
    value, frozen = inputs[0], dims.example(inputs[0].shape)[1]
    alike = (np.concatenate(samples[each.id]) for each in inputs if each.shape[1] == frozen)
    used = [np.flatnonzero(np.moveaxis(rows != rows[:, -1:], 1, 0).reshape(frozen, -1).any(1)) for rows in alike]
    longest = max((int(places[-1]) + 1 for places in used if places.size), default=frozen)
    if (length := -(-longest // _STEP) * _STEP) > _MOST_USED * frozen:
        return None
    name, sizes = (
        model.input_names(graph, value)[0],
        (*dims.example(value.shape)[:1], length, *dims.example(value.shape)[2:]),
    )
    try:
        resize({name: sizes}, shorter := copies.copy(model))
    except InvalidOption:
        return None
    before, after = (sum(map(multiply_adds, each.ops())) for each in (model, shorter))
    return Shorter(name, sizes, longest, frozen, after / before) if after < before else None
