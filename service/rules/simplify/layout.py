"""The layout and the shape of each region of ops that do not care, chosen by what its border costs."""

from collections.abc import Iterable

from service.analysis import chains
from service.analysis.layout_regions import Region, kept_shape
from service.analysis.permutations import inverted
from service.analysis.views import View
from service.ir import shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, rule
from service.rewrite.edit import Edit


def _restores_axes(op: Op) -> bool:
    """Whether the reduction before this reshape can take it over."""
    return op.has(Trait.RESHAPES) and kept_shape(op.input) == op.output.shape


def _movement_cost(ops: list[Op]) -> int:
    return chains.cost([op for op in ops if chains.is_movement(op) and not _restores_axes(op)])


def _move_region(build: RuleBuilder, root: Op, view: View | None, seeds: Iterable[Op | None]) -> Outcome:
    if view is None:
        return None
    settled: set[Op] = build.memo.setdefault(view, set())
    region = Region(view, [op for op in seeds if op is not None and op not in settled])
    if moved := region.worth_moving():
        replacements = region.rebuilt(build, moved)
        # The cut works on estimates. Asking for a real gain is what ends the search.
        edit = Edit(build.graph, root, replacements)
        if _movement_cost(edit.added) < _movement_cost(edit.removed):
            return replacements
    settled.update(region.recipes)
    return None


@rule(Kind.TRANSPOSE)
def choose_layout(op: Op, build: RuleBuilder) -> Outcome:
    """Ops that do not care about the order of axes work in the layout that needs the fewest bytes transposed."""
    order = shapes.permutation(op)
    return _move_region(build, op, View.transposing(inverted(order)), op.output.users) or _move_region(
        build, op, View.transposing(order), [op.input.producer, *op.input.users]
    )


@rule(Trait.RESHAPES)
def choose_shape(op: Op, build: RuleBuilder) -> Outcome:
    """Elementwise ops, reductions and matrix products work in the shape that needs the fewest reshapes."""
    old, new = op.input.shape, op.output.shape
    if old == new or 0 in old:
        return None
    return _move_region(build, op, View.reshaping(new, old), op.output.users) or _move_region(
        build, op, View.reshaping(old, new), [op.input.producer, *op.input.users]
    )
