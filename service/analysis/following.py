"""Following axes of the inputs through a graph: where they go, and how large they are there at another size.

Sizes pass forward. Where an op needs a second operand to have the same axis, that passes backward too: to a constant,
to another input, or to an op that spreads one element along it.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from service.analysis import axes, extents, factors
from service.analysis.extents import Undetermined
from service.analysis.factors import Axis, Factor, Followed, InputAxis, Layout
from service.ir import dims, shapes
from service.ir.dims import Dim, Shape
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

_Place = tuple[int, int]
"""An operand's index, and one of its axes."""
_SPREADS = (Kind.BROADCAST_TO, Kind.TILE, *axes.RESIZES)


@dataclass
class Following:
    """Only what has an axis that follows is listed."""

    sizes: dict[InputAxis, Dim]
    """Those that were asked for, and those of other inputs that must agree with them."""
    layouts: dict[Value, Layout] = field(default_factory=dict)
    constants: dict[tuple[Op, int], Layout] = field(default_factory=dict)
    """The constant operands that lie along such an axis, by their op and index."""
    splits: set[Op] = field(default_factory=set)
    """The reshapes that divide such an axis in two, of which only one part can follow."""

    def of(self, value: Value) -> Layout:
        return self.layouts.get(value) or factors.fixed(value.shape)

    def of_operand(self, op: Op, index: int) -> Layout:
        return self.constants.get((op, index)) or self.of(op.inputs[index])

    def places(self, op: Op) -> Iterator[_Place]:
        for index, value in enumerate(op.inputs):
            if value in self.layouts or (op, index) in self.constants:
                yield from ((index, at) for at, axis in enumerate(self.of_operand(op, index)) if factors.follows(axis))


def follow(
    graph: Graph, sizes: Mapping[InputAxis, Dim], kept: Collection[Value] = (), inner: Collection[Op] = ()
) -> Following:
    """Raises `Undetermined` if the graph does not tell what becomes of the axes.

    The inputs in `kept` take no size from others. Of an axis that is split the outer part follows, except at `inner`.
    """
    follower = _Follower(graph, Following(dict(sizes)), kept, inner)
    for source, size in sizes.items():
        follower.note(
            source.value, source.axis, (Followed(dims.example(source.value.shape)[source.axis], size, source),)
        )
    while follower.is_unsettled:
        follower.one_pass()
    return follower.found


@dataclass
class _Follower:
    graph: Graph
    found: Following
    kept: Collection[Value]
    inner: Collection[Op]
    is_unsettled: bool = True
    """Whether an axis has passed backward, so that ops which were done may have more to follow."""
    _seen: extents.Seen = field(default_factory=dict)

    def note(self, value: Value, at: int, axis: Axis) -> None:
        if factors.follows(axis):
            self.found.layouts[value] = _with(self.found.of(value), at, axis)

    def one_pass(self) -> None:
        self.is_unsettled = False
        self._seen = {(source, source.value.shape[source.axis]): size for source, size in self.found.sizes.items()}
        for op in self.graph.schedule():
            if places := set(self.found.places(op)):
                try:
                    self._forward(op, places)
                except shapes.Unknown:
                    raise Undetermined(op, "has axes or sizes that are decided only when it runs") from None

    def _forward(self, op: Op, places: set[_Place]) -> None:
        if op.kind in extents.SEQUENCE_OPS:
            for index, at in places:
                self._set_results(op, extents.along(op, index, at, self.found.of_operand(op, index)[at], self._seen))
            return
        if op.graphs or op.defect or op.ordered or not all(value.ranked for value in op.inputs + op.outputs):
            raise Undetermined(op, "is an op whose sizes graphopt cannot work out")
        if op.kind in (Kind.SHAPE, Kind.RANK):
            return
        if regroups(op) and all(index == 0 for index, _ in places):
            self._set_results(op, [(op.output, at, axis) for at, axis in enumerate(self._regrouped(op))])
            return
        for at in range(op.output.rank):
            if (sources := axes.sources(op, at)) and not places.isdisjoint(sources.items()):
                places -= sources.items()
                axis = self._agreed(op, sources)
                self._set_results(op, [(value, at, axis) for value in op.outputs])
        if op.kind is Kind.BATCH_MATMUL and places:
            self._agreed(op, axes.summed_axes(op))
        elif op.kind is Kind.CONCATENATION and places:
            parts = (self.found.of_operand(op, index)[op.axis] for index in range(len(op.inputs)))
            self._set_results(op, [(op.output, op.axis, factors.joined(parts))])
        else:
            for index, at in sorted(places):
                self._set_results(op, extents.along(op, index, at, self.found.of_operand(op, index)[at], self._seen))

    def _set_results(self, op: Op, results: extents.Results) -> None:
        for value, at, axis in results:
            if min(dims.example([factors.new_size(axis)])) < 1:
                raise Undetermined(op, "would be left with no places", at_any_size=False)
            if len(axis) == 1 and isinstance(axis[0], Followed):
                self._seen[axis[0].source, axis[0].old] = axis[0].new
            self.note(value, at, axis)

    def _regrouped(self, op: Op) -> Layout:
        given = self.found.of_operand(op, 0)
        if op.kind is not Kind.FULLY_CONNECTED:
            return self._reshaped(op, given, op.output.shape)
        *rows, depth = self._reshaped(op, given, (*op.output.shape[:-1], op.inputs[1].shape[1]))
        if factors.follows(depth):
            raise Undetermined(op, f"has weights for exactly {op.inputs[1].shape[1]} places", op.inputs[1])
        return tuple(rows)

    def _reshaped(self, op: Op, layout: Layout, shape: Shape) -> Layout:
        def split(factor: Followed, outer: int) -> tuple[Factor, Factor]:
            self.found.splits.add(op)
            inner = factor.old // outer
            if op in self.inner:
                return outer, replace(factor, old=inner, new=factor.new // outer)
            if isinstance(factor.new, int) and factor.new % inner:
                raise Undetermined(op, f"divides {factor.new} places into groups of {inner}", at_any_size=False)
            return replace(factor, old=outer, new=factor.new // inner), inner

        found = factors.regrouped(layout, shape, split)
        if found is None:
            raise Undetermined(op, "mixes the axis with others")
        return found

    def _agreed(self, op: Op, sources: axes.Sources) -> Axis:
        """The axis that these operands share. Those that do not yet follow are made to."""
        given = {index: self.found.of_operand(op, index)[at] for index, at in sources.items()}
        axis = max(filter(factors.follows, given.values()), key=lambda each: len(list(factors.followed(each))))
        size = factors.new_size(axis)
        for index, other in given.items():
            other_size = factors.new_size(other)
            if not factors.follows(other):
                self._backward(op, index, sources[index], axis)
            elif other_size != size and (isinstance(size, int) or isinstance(other_size, int)):
                sizes = dims.shape_text((size, other_size))[1:-1].replace(",", " and ")
                raise Undetermined(op, f"needs two axes to be equal, which would be {sizes}", at_any_size=False)
        return axis

    def _backward(self, op: Op, index: int, at: int, axis: Axis) -> None:
        pending = [(op, index, at, axis)]
        while pending:
            user, index, at, axis = pending.pop()
            value = user.inputs[index]
            if value is ABSENT or factors.follows((layout := self.found.of_operand(user, index))[at]):
                continue
            if value.is_weight:
                self.found.constants[user, index] = _with(layout, at, axis)
                self.is_unsettled |= user is not op
                continue
            self.note(value, at, axis)
            self.is_unsettled = True
            if value.producer is None:
                self._tie(user, InputAxis(value, at), axis)
            else:
                pending += self._operand_axes(value.producer, value, at, axis)

    def _tie(self, user: Op, place: InputAxis, axis: Axis) -> None:
        if place.value in self.kept or place.value.variable or not isinstance(place.value.shape[place.axis], int):
            raise Undetermined(user, "needs another size of a tensor that keeps its own", place.value)
        self.found.sizes[place] = factors.new_size(axis)

    def _operand_axes(self, op: Op, result: Value, at: int, axis: Axis) -> list[tuple[Op, int, int, Axis]]:
        if op.plain and op.has(Trait.RESHAPES):
            layout = self._reshaped(op, self.found.of(result), op.input.shape)
            return [(op, 0, source, each) for source, each in enumerate(layout) if factors.follows(each)]
        if op.plain and op.kind in _SPREADS and shapes.padded(op.input.shape, result.rank)[at] == 1:
            return []
        if not op.plain or op.graphs or (sources := axes.sources(op, at)) is None:
            raise Undetermined(op, f"makes exactly {factors.stored_size(axis)} places")
        return [(op, index, source, axis) for index, source in sources.items()]


def regroups(op: Op) -> bool:
    """Whether the op reads its operand's elements in their order, whatever its shape."""
    return op.has(Trait.RESHAPES) or op.kind is Kind.FULLY_CONNECTED


def _with(layout: Layout, at: int, axis: Axis) -> Layout:
    return (*layout[:at], axis, *layout[at + 1 :])
