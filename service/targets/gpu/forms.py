"""Tables of the forms of ops that a GPU back end has trouble with."""

from collections.abc import Callable, Iterable

from service.ir import shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait

Form = tuple[tuple[Kind | Trait, ...], Callable[[Op], object], str]
"""The kinds or traits that an entry is about, its test of such an op, and the form in words."""


def first_match(table: Iterable[Form], op: Op, opening: str) -> str | None:
    """A sentence that begins with `opening` and names the first form in the table that the op has."""
    if not op.plain or not op.outputs or op.output.is_weight:
        return None
    for about, applies, words in table:
        try:
            if (op.kind in about or not op.spec.traits.isdisjoint(about)) and applies(op):
                return f"{opening} {words}"
        except shapes.Unknown:
            continue
    return None
