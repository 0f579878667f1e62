"""Names that other tools can be trusted to repeat."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.ir.graph import Model, Value

NUMBERED = r"t\d+t"


def number_of(value: Value) -> str:
    return f"t{value.id}t"


@contextmanager
def numbered(model: Model) -> Iterator[dict[str, Value]]:
    """Meanwhile every tensor has a short name of its own, whatever the file's are."""
    names = {value: value.name for graph in model.graphs for value in graph.values()}
    for value in names:
        value.name = number_of(value)
    try:
        yield {value.name: value for value in names}
    finally:
        for value, name in names.items():
            value.name = name
