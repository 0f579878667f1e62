"""Sizes for a model's inputs that a fault may hide behind: unequal ones, 0, 1, primes and large ones."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from service.formats import tflite
from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.verify.budget import Work

_SMALL_PRIMES = (3, 5, 7, 11, 13, 2)
# Networks that halve a picture five times need these, and some of them whole halves.
_WHOLE_HALVES, _MIDDLE_PRIMES = (64, 96, 32), (67, 97, 37)
_LARGE_PRIMES = (200_003, 4_099, 257)
_MOST_DIMENSIONS_ALONE = 6
_MOST_LARGE = 2
_LARGEST_TENSOR, _LARGEST_INTERFACE = 16 << 20, 2 << 20
# An axis of this size or less holds channels or coordinates, which no app resizes.
_MOST_CHANNELS = 4
_MOST_UNDECLARED = 2

Shapes = Mapping[int, tuple[int, ...]]
"""A shape for each input, by id."""


class Sizing(NamedTuple):
    shapes: Shapes
    work: Work
    """What a run at these sizes costs, or more."""


class _Dimension(NamedTuple):
    value: Value
    axis: int


def of_dynamic_dimensions(model: Model, most_work: float) -> list[Sizing]:
    """The most telling come first. Which dimensions must agree is not known, so the model may refuse some."""
    free = _Free(model)
    if not free.dimensions:
        return []
    tied, apart = (free.dealt(group, _SMALL_PRIMES) for group in (free.by_axis, free.alone))
    one_batch = free.dealt(free.by_batch, _SMALL_PRIMES)
    small = [tied, apart, one_batch]
    for group, others in ((free.by_axis, tied), (free.alone, one_batch)):
        for members in free.groups(group)[:_MOST_DIMENSIONS_ALONE]:
            small += [others | dict.fromkeys(members, size) for size in (0, 1)]
    work = Work.of(_resized(model, free.shapes(tied)).ops())
    found = [Sizing(free.shapes(sizes), work) for sizes in small]
    inner = [members for members in free.groups(free.by_axis) if members[0].axis]
    for sizes in (_WHOLE_HALVES, _MIDDLE_PRIMES):
        dealt = {each: size for members, size in zip(inner, cycle(sizes)) for each in members}
        found += filter(None, [_within(model, free.shapes(dealt), most_work) if dealt else None])
    for members in (inner or free.groups(free.by_axis))[:_MOST_LARGE]:
        ladder = (_within(model, free.shapes(dict.fromkeys(members, size)), most_work) for size in _LARGE_PRIMES)
        found += filter(None, [next(filter(None, ladder), None)])
    return list({tuple(each.shapes.items()): each for each in found}.values())


def larger_batch(model: Model) -> list[Shapes]:
    """A batch of 2, if every input and output of the main graph declares 1."""
    main = model.graphs[0]
    if not main.inputs or any(value.shape[:1] != (1,) for value in main.inputs + main.outputs):
        return []
    return [{value.id: (2, *dims.example(value.shape[1:])) for value in main.inputs}]


def of_fixed_dimensions(model: Model) -> Iterator[Shapes]:
    """Smaller pictures and shorter sequences than the main graph declares: in whole halves, and odd."""
    inputs = [value for value in model.graphs[0].inputs if value.ranked]
    stored = {dim for value in inputs for dim in value.shape if isinstance(dim, int) and dim > _MOST_CHANNELS}
    for length in sorted(stored, reverse=True)[:_MOST_UNDECLARED]:
        step = min(length & -length, length // 4)
        for first, later in ((length - step, length - 2 * step), (length - 1, length - 3)):
            sizes = {value: cycle((first, later)) for value in inputs}
            yield {
                value.id: dims.example(next(sizes[value]) if dim == length else dim for dim in value.shape)
                for value in inputs
            }


def indexes_past_the_end(model: Model, shapes: Shapes) -> bool:
    """Whether a STRIDED_SLICE then takes a row that is not there, for which LiteRT reads stray memory."""
    picking = (op for op in model.ops() if op.kind is Kind.STRIDED_SLICE and op.options["shrink_axis_mask"])
    suspects = {op.id for op in picking if not op.defect and op.input.contents is None}
    return bool(suspects) and any(op.defect for op in _resized(model, shapes).ops() if op.id in suspects)


@dataclass(frozen=True)
class _Free:
    """The dynamic dimensions of a model's inputs, and ways to group those that take one size."""

    model: Model

    @property
    def inputs(self) -> list[Value]:
        return [value for graph in self.model.entries() for value in graph.inputs if value.ranked]

    @property
    def dimensions(self) -> list[_Dimension]:
        axes = ((value, axis, dim) for value in self.inputs for axis, dim in enumerate(value.shape))
        return [_Dimension(value, axis) for value, axis, dim in axes if not isinstance(dim, int)]

    @staticmethod
    def by_axis(dimension: _Dimension) -> Hashable:
        return dimension.axis

    @staticmethod
    def by_batch(dimension: _Dimension) -> Hashable:
        return dimension if dimension.axis else 0

    @staticmethod
    def alone(dimension: _Dimension) -> Hashable:
        return dimension

    def groups(self, key: Callable[[_Dimension], Hashable]) -> list[list[_Dimension]]:
        """Dimensions of one name always stay together."""
        first_named: dict[Hashable, _Dimension] = {}
        groups: dict[Hashable, list[_Dimension]] = {}
        for each in self.dimensions:
            names = each.value.declared.names if each.value.declared else ()
            leader = first_named.setdefault((names[each.axis] if names else "") or each, each)
            groups.setdefault(key(leader), []).append(each)
        return list(groups.values())

    def dealt(self, key: Callable[[_Dimension], Hashable], sizes: tuple[int, ...]) -> dict[_Dimension, int]:
        return {each: size for members, size in zip(self.groups(key), cycle(sizes)) for each in members}

    def shapes(self, sizes: Mapping[_Dimension, int]) -> Shapes:
        """The other dimensions keep their stored sizes."""
        return {
            value.id: tuple(sizes.get(_Dimension(value, axis), size) for axis, size in enumerate(stored))
            for value in self.inputs
            for stored in [dims.example(value.shape)]
        }


def _resized(model: Model, shapes: Shapes) -> Model:
    copy = tflite.copy(model)
    copy.assumed = {value: shapes[value.id] for graph in copy.entries() for value in graph.inputs if value.id in shapes}
    infer(copy)
    return copy


def _within(model: Model, shapes: Shapes, most_work: float) -> Sizing | None:
    """None if the shapes do not fit the model, or if a run might take too much time or memory."""
    resized = _resized(model, shapes)
    ops = list(resized.ops())
    if sum(bool(op.defect) for op in ops) > sum(bool(op.defect) for op in model.ops()):
        return None
    tensors = [value for op in ops for value in op.outputs]
    is_countable = all(value.is_static for value in tensors) and not any(op.kind is Kind.WHILE for op in ops)
    if not is_countable and any(size in _LARGE_PRIMES[:-1] for shape in shapes.values() for size in shape):
        return None
    interface = sum(value.size for graph in resized.entries() for value in graph.inputs + graph.outputs)
    if interface > _LARGEST_INTERFACE or any(value.size > _LARGEST_TENSOR and not value.is_weight for value in tensors):
        return None
    work = Work.of(ops)
    return Sizing(shapes, work) if work.fast <= most_work else None
