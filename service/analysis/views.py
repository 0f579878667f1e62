"""Computing an op on its operands seen in another layout or another shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from service.analysis.matching import stored
from service.analysis.windows import window_of
from service.ir import dims, shapes
from service.ir.builder import Builder
from service.ir.dims import Dim, Shape
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

_USUAL_RANK = 4


class Group(NamedTuple):
    """Axes that become other axes. One that stays one axis may have any size, and has no `sizes`."""

    axes: tuple[int, ...]
    new_axes: tuple[int, ...]
    sizes: Shape = ()
    new_sizes: Shape = ()


@dataclass(frozen=True)
class View:
    """A transpose or a reshape, as it applies to every tensor that broadcasts or is joined with the original."""

    rank: int
    new_rank: int
    groups: tuple[Group, ...]
    order: tuple[int, ...] = ()

    @staticmethod
    def transposing(order: tuple[int, ...]) -> "View":
        return View(len(order), len(order), tuple(Group((axis,), (new,)) for new, axis in enumerate(order)), order)

    @staticmethod
    def reshaping(old: Shape, new: Shape) -> "View | None":
        groups = []
        left, right = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
        while left and right:
            axes, new_axes = [left.pop(0)], [right.pop(0)]
            while (a := dims.product(old[i] for i in axes)) != (b := dims.product(new[i] for i in new_axes)):
                taken, rest = (axes, left) if dims.example([a], True) < dims.example([b], True) else (new_axes, right)
                if not rest:
                    return None
                taken.append(rest.pop(0))
            sizes = tuple(old[i] for i in axes), tuple(new[i] for i in new_axes)
            groups.append(Group(tuple(axes), tuple(new_axes), *(sizes if len(axes + new_axes) > 2 else ())))
        if left or right:
            return None
        # Axes of size 1 between the same two groups answer to each other, so other tensors may be larger there.
        ends = [(-1, -1), *((group.axes[-1], group.new_axes[-1]) for group in groups)]
        starts = [*((group.axes[0], group.new_axes[0]) for group in groups), (len(old), len(new))]
        for (a, b), (next_a, next_b) in zip(ends, starts, strict=True):
            gaps = range(a + 1, next_a), range(b + 1, next_b)
            pairs = zip(*(reversed(gap) if next_a == len(old) else gap for gap in gaps), strict=False)
            groups += [Group((axis,), (new_axis,)) for axis, new_axis in pairs]
        return View(len(old), len(new), tuple(groups))

    def shape(self, shape: Shape) -> Shape | None:
        if len(shape) > self.rank or 0 in shape:
            return None
        rest = list(shapes.padded(shape, self.rank))
        result: list[Dim] = [1] * self.new_rank
        for group in self.groups:
            sizes = tuple(rest[axis] for axis in group.axes)
            if not group.sizes or sizes == group.sizes:
                for axis, size in zip(group.new_axes, group.new_sizes or sizes, strict=True):
                    result[axis] = size
                for axis in group.axes:
                    rest[axis] = 1
        return tuple(result) if all(dim == 1 for dim in rest) else None

    def axis(self, axis: int) -> int:
        """Raises `shapes.Unknown` unless the axis stays one axis."""
        for group in self.groups:
            if group.axes == (axis,) and not group.sizes:
                return group.new_axes[0]
        raise shapes.Unknown

    def axes(self, axes: Sequence[int]) -> list[int]:
        """For ops that treat these axes as one. Raises `shapes.Unknown` if they cut through a group."""
        touched = [group for group in self.groups if not set(axes).isdisjoint(group.axes)]
        if not touched or not all(set(group.axes) <= set(axes) for group in touched):
            raise shapes.Unknown
        return sorted(axis for group in touched for axis in group.new_axes)


class Recipe(NamedTuple):
    operands: tuple[Value, ...]
    """Those that it needs in the view."""
    make: Callable[[Builder, list[Value]], Sequence[Value]]
    final_shape: Shape | None = None
    """Set if it drops axes. Its result then has this shape, and its elements are in the old order."""


def recipe(op: Op, view: View) -> Recipe | None:
    """How to compute the op in the view, if it does not care."""
    if not op.plain or op.graphs or op.output.is_weight or view.new_rank > max(view.rank, _USUAL_RANK):
        return None
    try:
        found = _recipe(op, view)
    except shapes.Unknown:
        return None
    if found is None or max(value.rank for value in found.operands) != view.rank:
        return None
    results = op.outputs if found.final_shape is None else ()
    if any(value.rank != view.rank for value in results):
        return None
    for value in (*found.operands, *results):
        quant = stored(value).quant
        unreadable = value.is_weight and stored(value).data is None
        if view.shape(value.shape) is None or unreadable or (quant is not None and quant.per_axis):
            return None
    return found


def _copying(op: Op, rest: Callable[[Builder], Sequence[Value]] | None = None, **changes: object) -> Recipe:
    def make(build: Builder, operands: list[Value]) -> Sequence[Value]:
        others = op.inputs[len(operands) :] if rest is None else rest(build)
        return build.copy_op(op, [*operands, *others], None, **changes).outputs

    return Recipe(op.inputs if op.has(Trait.ELEMENTWISE) else op.data_inputs, make)


def _keeps_last(view: View, count: int) -> bool:
    return all(view.axis(view.rank - back) == view.new_rank - back for back in range(1, count + 1))


def _recipe(op: Op, view: View) -> Recipe | None:
    kind = op.kind
    if op.has(Trait.ELEMENTWISE):
        return None if kind is Kind.PRELU and op.input.shape != op.output.shape else _copying(op)
    if kind in (Kind.SOFTMAX, Kind.LOG_SOFTMAX, Kind.L2_NORMALIZATION):
        return _copying(op) if _keeps_last(view, 1) else None
    if kind is Kind.BATCH_MATMUL:
        return _copying(op) if _keeps_last(view, 2) and not any(value.is_weight for value in op.inputs) else None
    if kind is Kind.FULLY_CONNECTED:
        by_rows = op.input.shape[:-1] == op.output.shape[:-1] and view.new_rank >= 2
        return _copying(op, keep_num_dims=view.new_rank > 2) if by_rows and _keeps_last(view, 1) else None
    if kind is Kind.CONCATENATION:
        return _copying(op, axis=view.axis(op.axis))
    if op.has(Trait.REDUCES) or kind in (Kind.ARG_MAX, Kind.ARG_MIN):
        return _reduction(op, view)
    if kind in (Kind.REVERSE_V2, Kind.CUMSUM):
        axes = sorted(map(view.axis, op.axes))
        return (
            _copying(op, lambda build: [build.ints(axes if kind is Kind.REVERSE_V2 else axes[0])])
            if len(axes) == 1
            else None
        )
    if op.has(Trait.PADS):
        widths = {
            view.axis(axis): pair for axis, pair in enumerate(shapes.pairs(op.inputs[1], op.input.rank)) if any(pair)
        }
        return _copying(
            op, lambda build: [build.ints([widths.get(axis, (0, 0)) for axis in range(view.new_rank)]), *op.inputs[2:]]
        )
    if kind is Kind.TILE:
        counts = {view.axis(axis): count for axis, count in enumerate(shapes.numbers(op.inputs[1])) if count != 1}
        return _copying(op, lambda build: [build.ints([counts.get(axis, 1) for axis in range(view.new_rank)])])
    if kind in (Kind.SPLIT, Kind.SPLIT_V):
        axis, lengths = view.axis(op.axis), dims.static(part.shape[op.axis] for part in op.outputs)
        return None if lengths is None else Recipe((op.input,), lambda build, x: build.split(x[0], axis, lengths))
    if op.has(Trait.SLICES) and (window := window_of(op.output)) and window.shape == op.output.shape:
        ranges = {view.axis(axis): part for axis, part in window.ranges.items()}
        return Recipe((op.input,), lambda build, x: [build.slice(x[0], ranges)])
    return None


def _reduction(op: Op, view: View) -> Recipe | None:
    shape = view.shape(op.input.shape)
    if shape is None or not 0 < op.input.rank == view.rank:
        return None
    axes = view.axes(op.axes) if op.has(Trait.REDUCES) else [view.axis(op.axis)]
    found = _copying(op, lambda build: [build.ints(axes)])
    if op.options["keep_dims"]:
        return found
    kept = [axis for axis in view.order if axis not in op.axes and op.input.shape[axis] != 1]
    if kept != sorted(kept):
        return None
    return found._replace(final_shape=tuple(dim for axis, dim in enumerate(shape) if axis not in axes))
