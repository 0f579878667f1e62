"""Making an input a constant, so that what it decides can be worked out beforehand."""

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from service.errors import InvalidOption
from service.interface.change import Adapter, Change, Run
from service.interface.editor import editors
from service.interface.names import no_such_tensor
from service.interface.pin import named_inputs
from service.ir import dims
from service.ir.graph import Model
from service.ir.text import printable
from service.ir.types import Array, Buffer


def contents(entry: str, shape: Sequence[dims.Dim], dtype: np.dtype | None) -> Array:
    """Those that an entry NAME:VALUE gives an input of this type. One number fills it, and a list sets a free size."""
    name, _, text = entry.rpartition(":")
    numbers, sizes = np.asarray(json.loads(text)), [dim if isinstance(dim, int) else -1 for dim in shape]
    is_free = -1 in sizes
    with np.errstate(all="ignore"), suppress(ValueError):
        if dtype is not None and _holds(dtype, numbers):
            if numbers.size == 1 and not is_free:
                return np.full(sizes, numbers.item(), dtype)
            if numbers.ndim:
                return numbers.astype(dtype).reshape(sizes)
    cure = "Give all its numbers as a list, which can set one free size." if is_free else "Give one number, or a list."
    raise InvalidOption(
        f"fix gives {printable(name)!r} a value that does not fit {dtype}{dims.shape_text(tuple(shape))}. {cure}"
    )


def _holds(dtype: np.dtype, numbers: Array) -> bool:
    """Floats may round."""
    held = numbers.astype(dtype)
    return bool(np.isfinite(held).all() if dtype.kind == "f" else np.array_equal(held, numbers))


def sentence(entry: str) -> str:
    name, _, text = entry.rpartition(":")
    return f"Input {printable(name)!r} is gone, and has the value {text}."


def fix(entries: Sequence[str], model: Model) -> Change:
    fixed: dict[int, Array] = {}
    for entry in entries:
        known = [name for names in named_inputs(model).values() for name in names]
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
