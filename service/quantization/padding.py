"""Finding the positions of a sequence that only pad it. An app ignores what a model computes there."""

from collections.abc import Mapping

import numpy as np

from service.ir.graph import Model, Value
from service.ir.types import Array


def padding_mask(model: Model, inputs: Mapping[Value, Array]) -> Array | None:
    """True at the positions that count, by the input of one call that is a mask, if there is one."""
    for value, array in inputs.items():
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.any() or not np.isin(array, (0, 1)).all():
            continue
        names = " ".join(name for graph in model.entries() for name in model.input_names(graph, value)).lower()
        keeps = array != 0
        # Some models take a mask that is true at the padding, so only a known name or ones that lead will do.
        ones_lead = bool(np.all(keeps[:, :-1] >= keeps[:, 1:])) and not keeps.all()
        if "attention_mask" in names or (ones_lead and ("mask" in names or len(inputs) > 1)):
            return np.asarray(keeps)
    return None
