"""What a model's outputs are made of: their parts, and which of those are scores of classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from service.ir import dims, shapes
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array
from service.verify import parts

_LOOK_BACK = 12
# A layer with no more results than this may give coordinates, whose offset matters.
_FEW_RESULTS = 16


class Scores(Enum):
    LOGITS = auto()
    """A softmax would follow, which ignores an offset that all classes share."""
    PLAIN = auto()
    """They are a layer's few results, which may or may not be logits."""
    PROBABILITIES = auto()
    INDEPENDENT = auto()
    """Each class has a probability of its own."""


_BY_KIND = {Kind.SOFTMAX: Scores.PROBABILITIES, Kind.LOG_SOFTMAX: Scores.LOGITS, Kind.LOGISTIC: Scores.INDEPENDENT}


@dataclass(frozen=True, eq=False)
class Part:
    """A whole output, or one of the tensors that it is concatenated from."""

    output: str
    name: str = ""
    """Empty for a whole output."""
    places: Array | None = None
    """True at the part's elements. It has size 1 on the axes along which it does not change."""
    scores: Scores | None = None
    axis: int = -1
    """That of the classes, or else the last."""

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


def parts_of(output: Value, name: str) -> Iterator[Part]:
    """The whole output first."""
    scores, axis = _scores(output, name)
    yield Part(name, scores=scores, axis=axis)
    if (found := parts.of(output)) is None or len(found.sources) < 2:
        return
    for label, source in enumerate(found.sources, 1):
        places = _collapsed(found.labels == label)
        own, axis = _scores(source, "")
        is_whole_rows = (
            own is not Scores.PLAIN and axis == -1 and _cut(found.labels, places).shape[-1:] == source.shape[-1:]
        )
        yield Part(name, _index_text(places) or f"part {label}", places, own if is_whole_rows and not scores else None)


def _scores(output: Value, name: str) -> tuple[Scores | None, int]:
    """The kind of scores that the tensor holds, by the op that they come from, and the axis of their classes."""
    value, order = output, list(range(output.rank))
    for _ in range(_LOOK_BACK):
        op = value.made_by(Trait.PURE)
        if op is None or not value.rank or not output.dtype.is_float or not op.inputs:
            break
        if op.kind in _BY_KIND or (op.has(Trait.LINEAR) and not op.activation):
            classes, axis = dims.example(value.shape)[-1], order[-1] - output.rank
            are_logits = classes > _FEW_RESULTS or "logit" in name.lower()
            kind = _BY_KIND.get(op.kind, Scores.LOGITS if are_logits else Scores.PLAIN)
            return (kind, axis) if classes > 1 else (None, -1)
        if op.kind is Kind.TRANSPOSE and op.inputs[1].data is not None and len(order) == value.rank:
            order = [order[at] for at in np.argsort(shapes.permutation(op))]
        elif op.has(Trait.RESHAPES) and dims.example(value.shape)[-1] > 1 and order[-1] == output.rank - 1:
            # A head's channels may be several anchors' classes, so the reshaped axis is the one of the classes.
            order = order[-1:]
        elif not _keeps_classes(op.kind, value, op.input):
            break
        value = op.input
    return None, -1


def _keeps_classes(kind: Kind, result: Value, source: Value) -> bool:
    passing = (Kind.MEAN, Kind.AVERAGE_POOL_2D, Kind.RESIZE_BILINEAR, Kind.SLICE, Kind.STRIDED_SLICE, Kind.GATHER)
    is_shift = kind in (Kind.ADD, Kind.MUL, Kind.DIV) and result.producer and result.producer.inputs[1].is_weight
    return bool(kind in passing or is_shift) and result.shape[-1:] == source.shape[-1:]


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
