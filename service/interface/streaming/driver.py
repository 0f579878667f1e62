"""Calling a streamed model on a whole sequence, as an app would, in steps of mixed sizes."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from service.interface.change import Run
from service.interface.streaming import names
from service.ir import dims
from service.ir.graph import Model, Signature, Value
from service.ir.types import Array

Named = dict[str, Array]


def sums_of(chunks: Collection[int], length: int) -> list[bool]:
    """For each number up to the length, whether steps of these sizes add up to it."""
    found = [True]
    for total in range(1, length + 1):
        found.append(any(chunk <= total and found[total - chunk] for chunk in chunks))
    return found


def mixed_steps(chunks: Collection[int], length: int) -> Iterator[int]:
    """The sizes take turns, and end at the length if they can. Otherwise the last step goes beyond it."""
    fits, left, turns = sums_of(chunks, length), length, itertools.cycle(sorted(chunks, reverse=True))
    while left > 0:
        chunk = next(turns)
        if not fits[length] or (chunk <= left and fits[left - chunk]):
            left -= chunk
            yield chunk


@dataclass
class Driver:
    model: Model
    run: Run
    output_shapes: Mapping[str, tuple[int, ...]]
    """Those of the original."""
    _cells: Named = field(default_factory=dict)
    """An LSTM op keeps its state from one sequence to the next."""

    def __call__(self, inputs: Named) -> Named:
        steps = names.steps_of(self.model)
        states, parts, position = self._first_states(next(iter(steps.values())), inputs), [], 0
        length = max(
            _length(inputs[name], value, chunk)
            for chunk, step in steps.items()
            for name, value in step.inputs
            if name in inputs
        )
        for chunk in mixed_steps(steps, length or min(steps)):
            given = {
                name: _part(inputs[name], value, position, chunk)
                for name, value in steps[chunk].inputs
                if name in inputs
            }
            parts.append(outputs := self.once(steps[chunk], given | states))
            states = {name: outputs.pop(name) for name in states}
            position += chunk
        self._cells = {name: array for name, array in states.items() if name.startswith(names.CELL)}
        return {name: _joined([part[name] for part in parts], shape) for name, shape in self.output_shapes.items()}

    def _first_states(self, step: Signature, inputs: Named) -> Named:
        """Without `start`, as on a microcontroller, a quantized state starts at its zero point."""
        start = names.start_of(self.model)
        states = {
            name: np.full(
                dims.example(value.shape),
                value.quant.zero_points[0] if value.quant and not start else 0,
                value.dtype.numpy,
            )
            for name, value in step.inputs
            if name.startswith(names.STATE)
        }
        return states | (self.once(start, inputs) if start else {}) | self._cells

    def once(self, signature: Signature, given: Named) -> Named:
        outputs = self.run(signature.graph.id, {value.id: given[name] for name, value in signature.inputs})
        return {name: outputs[value.id] for name, value in signature.outputs}


def _time_axis(whole: tuple[int, ...], part: tuple[dims.Dim, ...]) -> int | None:
    return next((axis for axis, (a, b) in enumerate(zip(whole, part, strict=True)) if a != b), None)


def _length(array: Array, value: Value, chunk: int) -> int:
    """Zero for an input that does not stream, and for a step that takes the whole sequence."""
    axis = _time_axis(array.shape, value.shape)
    return 0 if axis is None else array.shape[axis] * chunk // dims.example(value.shape)[axis]


def _part(array: Array, value: Value, position: int, chunk: int) -> Array:
    if (axis := _time_axis(array.shape, value.shape)) is None:
        return array
    count = dims.example(value.shape)[axis]
    return array.take(np.arange(count) + position * count // chunk, axis, mode="wrap")


def _joined(parts: list[Array], shape: tuple[int, ...]) -> Array:
    axis = _time_axis(shape, parts[0].shape)
    return parts[0] if axis is None else np.concatenate(parts, axis).take(range(shape[axis]), axis)
