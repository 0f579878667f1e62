"""What a model says about its own inputs: the constants that it subtracts from them and compares them with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from service.analysis.affine import affine_of
from service.analysis.matching import real
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.table import Trait
from service.ir.types import Array

_LOOK_AHEAD = 10
_MOST_LANDMARKS = 12
_MOST_STEPS = 48
_LARGEST_INPUT = 4 << 20
_KEEP_THE_NUMBERS = (Kind.CAST, Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.ABS)
_COMPARE = (Kind.MAXIMUM, Kind.MINIMUM, Kind.SQUARED_DIFFERENCE)


@dataclass(frozen=True)
class Landmark:
    """For each element of a flattened input: a number where something happens, and a distance that matters there.

    An element that the landmark says nothing about has NaN in both.
    """

    points: Array
    spreads: Array
    is_threshold: bool
    """Whether the model compares with the point. Otherwise it subtracts the point, as if it were the mean."""


@dataclass(frozen=True)
class _Trail:
    """`tensor` holds `input * scale + shift`. `sources` counts from 1 which element of the input each of its own is."""

    tensor: Value
    sources: Array
    scale: Array
    shift: Array
    depth: int = 0

    def spread_over(self, op: Op, numbers: Array) -> Array:
        """The number that each element of the input meets in the op, or NaN."""
        found = np.full(self.scale.size + 1, np.nan)
        shape = dims.example(op.output.shape)
        found[np.broadcast_to(self.sources, shape)] = np.broadcast_to(numbers, shape)
        return found[1:]

    def landmark(self, level: Array | float, is_threshold: bool) -> Landmark:
        with np.errstate(all="ignore"):
            points, spreads = (level - self.shift) / self.scale, 1 / np.abs(self.scale)
        usable = (np.abs(points) < 1e30) & (spreads < 1e30)
        return Landmark(np.where(usable, points, np.nan), np.where(usable, spreads, np.nan), is_threshold)


def of_input(value: Value) -> list[Landmark]:
    """The landmarks on the way from the input to the first ops that mix its elements, the nearest first."""
    if not 0 < value.size <= _LARGEST_INPUT or not value.ranked:
        return []
    sources = np.arange(1, value.size + 1, dtype=np.int32).reshape(dims.example(value.shape))
    return list(islice(_landmarks(_Trail(value, sources, np.ones(value.size), np.zeros(value.size))), _MOST_LANDMARKS))


def _landmarks(start: _Trail) -> Iterator[Landmark]:
    trails = [start]
    for _ in range(_MOST_STEPS):
        if not trails:
            return
        trail = trails.pop(0)
        for op in islice((op for op in trail.tensor.users if op.plain and trail.depth < _LOOK_AHEAD), _MOST_STEPS):
            try:
                onward, landmark = _through(op, trail)
            except (Unknown, ShapeError, ValueError, IndexError):
                # The stored sizes of dynamic dimensions need not fit the op's constants.
                continue
            trails += [replace(each, depth=trail.depth + 1) for each in onward]
            yield from [landmark] if landmark else []


def _through(op: Op, trail: _Trail) -> tuple[list[_Trail], Landmark | None]:
    if affine := affine_of(op):
        scale, shift = (trail.spread_over(op, numbers) for numbers in affine.parts)
        sources = np.broadcast_to(trail.sources, dims.example(op.output.shape))
        after = _Trail(op.output, sources, trail.scale * scale, trail.shift * scale + shift)
        # What is added just before a softmax is a mask, and no input is expected to make up for it.
        is_a_mask = any(user.kind is Kind.SOFTMAX for user in op.output.users)
        return [after], None if is_a_mask else after.landmark(0, is_threshold=False)
    if op.has(Trait.COMPARES) or op.kind in _COMPARE:
        level = real(op.inputs[op.inputs[0] is trail.tensor])
        landmark = None if level is None else trail.landmark(trail.spread_over(op, level), is_threshold=True)
        return [replace(trail, tensor=op.output)] if op.kind in _COMPARE[:2] and landmark else [], landmark
    if op.kind in _KEEP_THE_NUMBERS:
        return [replace(trail, tensor=op.output)], None
    if op.has(Trait.MOVES) and trail.tensor in op.data_inputs:
        return [replace(trail, tensor=value, sources=sources) for value, sources in _moved(op, trail)], None
    return [], None


def _moved(op: Op, trail: _Trail) -> list[tuple[Value, Array]]:
    def operand(value: Value) -> Array:
        if value is trail.tensor:
            return trail.sources
        contents = np.zeros(dims.example(value.shape), np.int32) if value in op.data_inputs else value.data
        if contents is None:
            raise Unknown
        return contents

    if op.has(Trait.RESHAPES):
        results = trail.sources
    elif op.spec.evaluate is None or op.has(Trait.PADS) or op.output.size > _LARGEST_INPUT:
        return []
    else:
        results = op.spec.evaluate(op, *map(operand, op.inputs))
    arrays = results if isinstance(results, list) else [results]
    return [(v, np.reshape(array, dims.example(v.shape))) for v, array in zip(op.outputs, arrays, strict=True)]
