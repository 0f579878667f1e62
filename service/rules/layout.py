"""The layout and the shape of each region of ops that do not care, chosen by what its border costs."""

from collections.abc import Iterable

from service.ir import shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, rule
from service.rules._permutation import inverted
from service.rules._region import Region
from service.rules._view import View


def _move_region(build: RuleBuilder, view: View | None, seeds: Iterable[Op | None]) -> Outcome:
    if view is None:
        return None
    settled: set[Op] = build.memo.setdefault(view, set())
    region = Region(view, [op for op in seeds if op is not None and op not in settled])
    if moved := region.worth_moving():
        return region.rebuilt(build, moved)
    settled.update(region.recipes)
    return None


@rule(Kind.TRANSPOSE)
def choose_layout(op: Op, build: RuleBuilder) -> Outcome:
    """Ops that do not care about the order of axes work in the layout that needs the fewest bytes transposed."""
    order = shapes.permutation(op)
    return _move_region(build, View.transposing(inverted(order)), op.output.users) or _move_region(
        build, View.transposing(order), [op.input.producer, *op.input.users]
    )


@rule(Trait.RESHAPES)
def choose_shape(op: Op, build: RuleBuilder) -> Outcome:
    """Elementwise ops, reductions and matrix products work in the shape that needs the fewest reshapes."""
    old, new = op.input.shape, op.output.shape
    if old == new or 0 in old:
        return None
    return _move_region(build, View.reshaping(new, old), op.output.users) or _move_region(
        build, View.reshaping(old, new), [op.input.producer, *op.input.users]
    )
