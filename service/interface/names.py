"""Finding the tensors that an option names."""

import difflib
from collections.abc import Mapping

from service.errors import InvalidOption
from service.ir.graph import Graph, Model, Value
from service.ir.text import printable

_MOST_LISTED = 5


def output_names(model: Model, graph: Graph, value: Value) -> list[str]:
    """What a caller may call an output: its name in each signature, or its tensor's name."""
    signed = (name for s in model.signatures if s.graph is graph for name, named in s.outputs if named is value)
    return list(dict.fromkeys([*signed, value.name]))


def named_outputs(model: Model, option: str, name: str) -> list[tuple[Graph, Value]]:
    """Those of that name in each signature. A model's only output needs no name."""
    outputs: Mapping[tuple[Graph, Value], list[str]] = {
        (graph, value): output_names(model, graph, value) for graph in model.entries() for value in graph.outputs
    }
    found = [place for place, names in outputs.items() if name in names or (not name and len(outputs) == 1)]
    if not found:
        listed = ", ".join(dict.fromkeys(repr(printable(names[0])) for names in outputs.values()))
        raise InvalidOption(f"{option} names the output {name!r}, which the model lacks. Its outputs: {listed}.")
    return found


def no_such_tensor(option: str, name: str, known: list[str]) -> InvalidOption:
    """Exporters make long names, of which a caller may well give a part."""
    containing = sorted((each for each in known if name.lower() in each.lower()), key=len)
    nearest = list(dict.fromkeys([*containing, *difflib.get_close_matches(name, known, _MOST_LISTED, 0.3)]))
    listed = ", ".join(repr(printable(each)) for each in nearest[:_MOST_LISTED])
    return InvalidOption(
        f"{option} names the tensor {name!r}, which the model lacks. "
        f"{f'The nearest: {listed}. ' * bool(listed)}Inspect the model for good places to cut."
    )
