"""What a model's outputs are made of: their parts, and which of those are scores of classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.origin import Origin
from service.ir.table import Trait
from service.ir.types import Array
from service.verify.metrics import parts

_LOOK_BACK = 12
# A layer with no more results than this may give coordinates, whose offset matters.
_FEW_RESULTS = 16
_COLOURS = 3
_FAR_LARGER, _MOST_COLUMNS, _LEAST_ROWS = 16, 256, 4
_KEEP_CHANNELS = (Kind.MEAN, Kind.AVERAGE_POOL_2D, Kind.RESIZE_BILINEAR, Kind.SLICE, Kind.STRIDED_SLICE, Kind.GATHER)


class Scores(Enum):
    LOGITS = auto()
    """A softmax would follow, which ignores an offset that all classes share."""
    PLAIN = auto()
    """They are a layer's few results, which may or may not be logits."""
    PROBABILITIES = auto()
    INDEPENDENT = auto()
    """Each class has a probability of its own."""


_BY_KIND = {Kind.SOFTMAX: Scores.PROBABILITIES, Kind.LOG_SOFTMAX: Scores.LOGITS, Kind.LOGISTIC: Scores.INDEPENDENT}
_OF_PROBABILITY = (Scores.PROBABILITIES, Scores.INDEPENDENT)


@dataclass(frozen=True, eq=False)
class Part:
    """A whole output, or a part of it with a range of its own."""

    output: str
    name: str = ""
    """Empty for a whole output."""
    places: Array | None = None
    """True at the part's elements. It has size 1 on the axes along which it does not change."""
    scores: Scores | None = None
    axis: int = -1
    """That of the classes, or else the last."""
    is_discrete: bool = False

    @property
    def has_answers(self) -> bool:
        return self.is_discrete or self.scores is not None

    def rows(self, array: Array, padding: Array | None) -> Array | None:
        """The part's numbers with a row for each position that counts, or None if the array has other sizes."""
        if self.places is not None:
            if not _broadcasts(self.places, array):
                return None
            array = _cut(array, self.places)
        array = np.moveaxis(np.atleast_1d(array), self.axis if array.ndim > 1 else -1, -1)
        if padding is not None and array.ndim > padding.ndim and array.shape[: padding.ndim] == padding.shape:
            array = array[padding]
        return array.reshape(-1, array.shape[-1] or 1)


def parts_of(output: Value, name: str, examples: Array | None) -> Iterator[Part]:
    """The whole output first. `examples` is a stack of what the float model gave there, if that is known."""
    scores, axis = _scores(output, name)
    is_discrete = output.quant is None and (output.dtype.numpy is None or output.dtype.numpy.kind not in "fc")
    yield Part(name, scores=scores, axis=axis, is_discrete=is_discrete)
    if (found := parts.of(output)) is not None and len(found.sources) > 1:
        yield from _concatenated(found, name, has_scores=scores is not None)
    elif examples is not None and examples.dtype.kind == "f" and scores not in _OF_PROBABILITY:
        yield from (Part(name, _index_text(each[0]), each[0]) for each in _of_different_sizes(examples))


def loses_answers(output: Value, origin: Origin) -> bool:
    """Whether a cut leaves fewer of the output's answers, each with all its classes."""
    cut = [axis - output.rank for axis, entry in enumerate(origin.places) if entry != slice(None)]
    if output.made_by(Kind.ARG_MAX):
        return bool(cut)
    return bool(cut) and any(part.scores and part.axis not in cut for part in parts_of(output, output.name, None))


def _concatenated(found: parts.Parts, name: str, has_scores: bool) -> Iterator[Part]:
    for label, source in enumerate(found.sources, 1):
        places, (scores, axis) = _collapsed(found.labels == label), _scores(source, "")
        has_whole_rows = axis == -1 and _cut(found.labels, places).shape[-1:] == source.shape[-1:]
        # A few results beside others are more often coordinates than classes.
        counts = has_whole_rows and scores is not Scores.PLAIN and not has_scores
        yield Part(name, _index_text(places) or f"part {label}", places, scores if counts else None)


def _of_different_sizes(array: Array) -> list[Array]:
    """The places before and after a column, if all columns on one side of it are far larger than all on the other."""
    # In fewer rows, a number may be small by chance.
    most_columns = min(_MOST_COLUMNS, array.size // _LEAST_ROWS)
    for axis in (axis for axis in reversed(range(1, array.ndim)) if 1 < array.shape[axis] <= most_columns):
        sizes = np.abs(np.moveaxis(array, axis, 0)).reshape(array.shape[axis], -1).max(1, initial=0)
        for at in range(1, len(sizes)):
            sides = sizes[:at], sizes[at:]
            if any(0 < _FAR_LARGER * small.max() < large.min() for small, large in (sides, sides[::-1])):
                first = (np.arange(len(sizes)) < at).reshape([-1 if each == axis else 1 for each in range(array.ndim)])
                return [first, ~first]
    return []


def _scores(output: Value, name: str) -> tuple[Scores | None, int]:
    """The kind of scores that the tensor holds, by the op that they come from, and the axis of their classes."""
    source, axis, is_scaled = _origin(output)
    classes = dims.example(output.shape)[axis] if source else 0
    if source is None or classes < 2:
        return None, -1
    if source.kind in _BY_KIND:
        return (None, -1) if is_scaled else (_BY_KIND[source.kind], axis)
    if classes > _FEW_RESULTS or "logit" in name.lower():
        return Scores.LOGITS, axis
    is_image = classes == _COLOURS and source.kind is not Kind.FULLY_CONNECTED
    return (None, -1) if is_image else (Scores.PLAIN, axis)


class _Origin(NamedTuple):
    op: Op | None
    """The layer, softmax or sigmoid that an output comes from."""
    axis: int = -1
    """The output's axis that this op's channels lie on."""
    is_scaled: bool = False
    """Whether constants were added or multiplied on the way."""


def _origin(output: Value) -> _Origin:
    value, order, is_scaled = output, list(range(-output.rank, 0)), False
    for _ in range(_LOOK_BACK if output.dtype.is_float else 0):
        op = value.made_by(Trait.PURE)
        if op is None or not value.rank or not op.inputs:
            break
        if op.kind in _BY_KIND or (op.has(Trait.LINEAR) and not op.activation):
            return _Origin(op, order[-1], is_scaled)
        is_affine = op.kind in (Kind.ADD, Kind.MUL, Kind.DIV) and op.inputs[1].is_weight and not op.activation
        if op.kind is Kind.TRANSPOSE and op.inputs[1].data is not None and len(order) == value.rank:
            order = [order[at] for at in np.argsort(shapes.permutation(op))]
        elif op.has(Trait.RESHAPES) and order[-1] == -1:
            order = [-1]
        elif not ((is_affine or op.kind in _KEEP_CHANNELS) and value.shape[-1:] == op.input.shape[-1:]):
            break
        value, is_scaled = op.input, is_scaled or is_affine
    return _Origin(None)


def _collapsed(places: Array) -> Array:
    for axis in range(places.ndim):
        if np.all(places == (first := places.take([0], axis))):
            places = first
    return places


def _broadcasts(places: Array, array: Array) -> bool:
    return places.ndim == array.ndim and all(n in (1, m) for n, m in zip(places.shape, array.shape, strict=True))


def _varying_axes(places: Array) -> list[int]:
    return [axis for axis, size in enumerate(places.shape) if size > 1]


def _cut(array: Array, places: Array) -> Array:
    if len(axes := _varying_axes(places)) == 1:
        return np.compress(places.ravel(), array, axes[0])
    return np.asarray(array[np.broadcast_to(places, array.shape)])


def _index_text(places: Array) -> str:
    """Such as `[:,:,4:84]`, or empty if no slice gives the part."""
    axes, indices = _varying_axes(places), np.flatnonzero(places)
    if len(axes) != 1 or len(indices) != indices[-1] - indices[0] + 1:
        return ""
    return f"[{':,' * axes[0]}{indices[0]}:{indices[-1] + 1}]"
