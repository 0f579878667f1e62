"""Making an input a constant, so that what it decides can be worked out beforehand."""

import json
from collections.abc import Sequence

import numpy as np

from service.errors import InvalidOption
from service.interface.change import Adapter, Change, Run
from service.interface.editor import editors
from service.interface.names import no_such_tensor
from service.ir import dims
from service.ir.graph import Model
from service.ir.text import printable
from service.ir.types import Array, Buffer


def contents(entry: str, shape: Sequence[dims.Dim], dtype: np.dtype | None) -> Array:
    """Those that an entry NAME:VALUE gives an input of this type. One number fills it."""
    name, _, text = entry.rpartition(":")
    numbers, sizes = np.asarray(json.loads(text)), dims.static(shape)
    with np.errstate(all="ignore"):
        is_held = dtype is not None and (dtype.kind == "f" or np.array_equal(numbers.astype(dtype), numbers))
    if is_held and sizes is None and numbers.ndim == len(shape):
        return numbers.astype(dtype)
    if is_held and sizes is not None and numbers.size in (1, np.prod(sizes)):
        return np.resize(numbers.astype(dtype), sizes)
    raise InvalidOption(
        f"fix gives {printable(name)!r} a value that does not fit {dtype}{dims.shape_text(tuple(shape))}. Give one "
        "number, or all as a list."
    )


def sentence(entry: str) -> str:
    name, _, text = entry.rpartition(":")
    return f"Input {printable(name)!r} is gone, and has the value {text}."


def fix(entries: Sequence[str], model: Model) -> Change:
    fixed: dict[int, Array] = {}
    known = [name for graph in model.entries() for value in graph.inputs for name in model.input_names(graph, value)]
    for entry in entries:
        if (name := entry.rpartition(":")[0]) not in known:
            raise no_such_tensor("fix", name, known)
        for edit in editors(model):
            for value in [each for each in edit.graph.inputs if name in model.input_names(edit.graph, each)]:
                fixed[value.id] = data = contents(entry, value.shape, value.dtype.numpy)
                edit.drop_input(value)
                value.buffer, value.shape, value.declared = Buffer.of(data), data.shape, None

    def with_values(run: Run) -> Run:
        return lambda entry, given: run(entry, given | fixed)

    return Change(list(map(sentence, entries)), [Adapter(old=with_values)])
