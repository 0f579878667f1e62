"""Seeded arrays that suit an input tensor, in several styles."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from service.ir import dims
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.table import Trait
from service.ir.types import Array, DType
from service.verify.inputs import landmarks
from service.verify.inputs.landmarks import Landmark

_SEED = 7
_LOOK_AHEAD = 6
_LARGEST_SIGNED = 9
# Normal numbers reach a landmark that lies within 3 of zero and has a spread within a factor of 4 of 1.
_USUAL_POINT, _USUAL_SPREAD = 3, 4
# A mask is scaled by at least 10,000 before it is added to anything.
_MASK_SPREAD = 2e-4


class Style(Enum):
    NORMAL = 0
    POSITIVE = 1
    """These numbers keep logarithms and roots finite."""
    WIDE = 2
    """These numbers reach the clamps."""
    ONES = 3
    """This is the last resort, for models that reject other inputs or never finish on them."""
    FAINT = 4
    """These numbers are so small that epsilons and biases count, as in a dark image or in silence."""
    PIXELS = 5
    """Images run from 0 to 255."""
    PADDED = 6
    """Masks are ones followed by zeros, and token ids end in zeros at the same places."""
    CENTRED = 7
    """These numbers lie around the constants that the model subtracts, and spread as widely as it expects."""
    THRESHOLDS = 8
    """These numbers lie on and beside the constants that the model subtracts and compares with."""
    SIGNED = 9
    """Integers run from negative to positive ones, since an index may count from the end."""
    REPEATED = 10
    """Integers are all 0 and flags all false, so indices repeat and loops make no trip. Floats are normal."""
    ZEROS = 11
    """Nothing passes a threshold, so selections are empty."""
    NEGATIVE = 12
    """Numbers are all negative and flags all true, for the branch that positive numbers do not take."""


_BEYOND_A_MASK = (Style.WIDE, Style.FAINT, Style.PIXELS, Style.PADDED, Style.CENTRED, Style.THRESHOLDS)
_KEEP_AN_INDEX = (Kind.CAST, Kind.MINIMUM, Kind.MAXIMUM, Kind.SELECT, Kind.SELECT_V2)
_SPREADS = {Style.WIDE: 4.0, Style.FAINT: 0.01}


@dataclass(frozen=True)
class SeededInput:
    value: Value

    def suits(self, style: Style) -> bool:
        """Whether the style does anything for this input that normal numbers would not."""
        value, is_float = self.value, self.value.dtype.is_float
        match style:
            case Style.FAINT:
                return is_float or value.quant is not None
            case Style.PIXELS:
                return is_float and value.rank >= 3 and (value.shape[-1] in (1, 3) or value.shape[-3] == 3)
            case Style.PADDED:
                return self._may_be_a_mask
            case Style.CENTRED:
                return is_float and any(_is_unusual(each) for each in self._landmarks if not each.is_threshold)
            case Style.SIGNED | Style.NEGATIVE:
                return self._takes_negative_integers
            case Style.REPEATED:
                return self._is_discrete
            case Style.THRESHOLDS:
                return any(each.is_threshold or _is_unusual(each) for each in self._landmarks)
        return True

    def array(self, style: Style, shape: tuple[int, ...], seed: int = 0) -> Array:
        value, dtype = self.value, self.value.dtype.numpy
        random = np.random.default_rng([_SEED + seed, value.id, style.value])
        if dtype is None:
            return np.full(shape, b"a few plain words")
        if style is Style.ONES:
            return np.ones(shape, dtype)
        if style is Style.ZEROS or (style is Style.REPEATED and self._is_discrete):
            return np.zeros(shape, dtype)
        array = self._drawn(style, shape, dtype, random)
        if style not in _BEYOND_A_MASK and self._is_a_mask:
            array = (array > 0).astype(dtype)
        elif style is Style.PADDED and shape and (self._may_be_a_mask or self._index_limit):
            array = np.ones_like(array) if self._may_be_a_mask else array
            array[..., (2 * shape[-1] + 2) // 3 :] = 0
        elif style in (Style.CENTRED, Style.THRESHOLDS) and shape == self.shape() and self.suits(style):
            placed = (_centred if style is Style.CENTRED else _at_thresholds)(self._landmarks, random).reshape(shape)
            if dtype.kind != "f":
                fits = (placed >= 0) & (placed <= (self._index_limit or np.iinfo(dtype).max) - 1)
                placed = np.where(fits, np.round(placed), np.nan)
            with np.errstate(over="ignore"):
                array = np.where(np.isnan(placed), array, placed).astype(dtype)
        return array

    def _drawn(self, style: Style, shape: tuple[int, ...], dtype: np.dtype, random: np.random.Generator) -> Array:
        if dtype.kind in "fc":
            if style in (Style.POSITIVE, Style.NEGATIVE):
                sign = 1 if style is Style.POSITIVE else -1
                return np.asarray(sign * (random.random(shape, np.float32) + 0.05), dtype)
            if style is Style.PIXELS and self.suits(style):
                return np.asarray(random.integers(0, 256, shape), dtype)
            return np.asarray(random.standard_normal(shape, np.float32) * _SPREADS.get(style, 1), dtype)
        if dtype.kind == "b":
            return np.asarray(random.random(shape) < (1 if style is Style.NEGATIVE else 0.5))
        ends, limit = np.iinfo(dtype), self._index_limit
        if style is Style.FAINT and self.value.quant:
            steps = random.standard_normal(shape) * (int(ends.max) - int(ends.min)) / 32
            return np.asarray(np.clip(np.round(steps) + self.value.quant.zero_points[0], ends.min, ends.max), dtype)
        if limit is None and dtype.itemsize <= 2:
            return np.asarray(random.integers(ends.min, ends.max, shape, dtype, endpoint=True))
        if style in (Style.SIGNED, Style.NEGATIVE) and self._takes_negative_integers:
            bound = min(limit or _LARGEST_SIGNED, ends.max)
            return np.asarray(random.integers(-bound, bound if style is Style.SIGNED else 0, shape, dtype))
        lowest = int(limit is None and style is Style.POSITIVE)
        return np.asarray(random.integers(lowest, min(limit or 2 + lowest, ends.max), shape, dtype))

    def shape(self, grown: bool = False) -> tuple[int, ...]:
        if self.value.ranked:
            return dims.example(self.value.shape, grown)
        return self.value.declared.shape if self.value.declared else ()

    @property
    def _is_discrete(self) -> bool:
        dtype = self.value.dtype.numpy
        return dtype is not None and dtype.kind in "biu" and self.value.quant is None

    @property
    def _takes_negative_integers(self) -> bool:
        return self._is_discrete and self.value.dtype in (DType.INT32, DType.INT64) and not self._is_a_mask

    @cached_property
    def _index_limit(self) -> int | None:
        return None if self.value.quant else _index_limit(self.value, _LOOK_AHEAD)

    @cached_property
    def _landmarks(self) -> list[Landmark]:
        dtype = self.value.dtype.numpy
        takes_any_number = dtype is not None and dtype.kind in "fiu" and self.value.quant is None
        return landmarks.of_input(self.value) if takes_any_number else []

    def _is_magnified_around(self, *points: int) -> bool:
        return any((np.isin(each.points, points) & (each.spreads < _MASK_SPREAD)).all() for each in self._landmarks)

    @cached_property
    def _is_a_mask(self) -> bool:
        """Any number but 0 and 1 would overflow here. Floats that are only scaled up may be audio, though."""
        points = (1,) if self.value.dtype.is_float else (0, 1)
        return self._may_be_a_mask and self._is_magnified_around(*points)

    @cached_property
    def _may_be_a_mask(self) -> bool:
        value, dtype = self.value, self.value.dtype.numpy
        if dtype is None or value.rank < 2:
            return False
        if dtype.kind == "f":
            return self._is_magnified_around(0, 1)
        return dtype.kind == "b" or (dtype.kind == "i" and dtype.itemsize >= 4 and self._index_limit is None)


def _is_unusual(landmark: Landmark) -> bool:
    points, spreads = landmark.points, landmark.spreads
    return bool(np.any((np.abs(points) > _USUAL_POINT) | (spreads > _USUAL_SPREAD) | (spreads < 1 / _USUAL_SPREAD)))


def _centred(found: Sequence[Landmark], random: np.random.Generator) -> Array:
    """Each element is drawn around its farthest landmark, where all of its normalization has been applied."""
    offsets = random.standard_normal(found[0].points.size)
    placed = np.full_like(offsets, np.nan)
    for landmark in (each for each in found if not each.is_threshold):
        placed = np.where(np.isnan(landmark.points), placed, landmark.points + offsets * landmark.spreads)
    return placed


def _at_thresholds(found: Sequence[Landmark], random: np.random.Generator) -> Array:
    """The elements take the landmarks in turn. Every second one lies on its point, and the others near it."""
    size = found[0].points.size
    turns = random.permutation(size)
    offsets = turns // len(found) % 2 * random.standard_normal(size) * 10 ** random.uniform(-2, 0, size)
    return np.choose(turns % len(found), [each.points + offsets * each.spreads for each in found])


def _index_limit(value: Value, depth: int) -> int | None:
    """The size of the smallest table that `value` indexes."""
    limits: list[int | None] = []
    for op in (op for op in value.users if op.plain):
        try:
            if op.kind is Kind.GATHER and value is op.inputs[1]:
                limits.append(dims.example(op.input.shape)[op.axis])
            elif op.kind in (Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP) and value is not op.input:
                indexed = dims.example(value.shape)[-1] if op.kind is Kind.GATHER_ND else 1
                limits += dims.example(op.input.shape)[:indexed]
            elif op.kind is Kind.FLOOR_MOD and value is op.inputs[0] and op.inputs[1].data is not None:
                limits.append(int(op.inputs[1].data.min()))
            elif op.kind is Kind.ONE_HOT and value is op.inputs[0]:
                limits.append(dims.example(op.output.shape)[op.options["axis"]])
            elif op.kind is Kind.EQUAL and (classes := op.inputs[op.inputs[0] is value].data) is not None:
                # A comparison with every class is a one-hot encoding.
                count = len(np.unique(classes))
                limits.append(count if count > 2 and classes.min() == 0 and classes.max() == count - 1 else None)
            elif depth and op.kind is Kind.ADD and (offsets := op.inputs[op.inputs[0] is value].data) is not None:
                limit = _index_limit(op.output, depth - 1) if offsets.dtype.kind == "i" and offsets.size else None
                limits.append(limit and max(limit - int(offsets.max()), 1))
            elif depth and (op.has(Trait.MOVES) or op.kind in _KEEP_AN_INDEX) and value in op.data_inputs:
                limits += [_index_limit(output, depth - 1) for output in op.outputs]
        except (Unknown, ShapeError):
            continue
    return min(filter(None, limits), default=None)
