"""Fixing the dynamic dimensions of a model's inputs."""

from collections.abc import Iterable, Mapping

from service.errors import InvalidOption
from service.ir import dims
from service.ir.graph import Declared, Model, Value
from service.ir.infer import infer
from service.ir.text import printable
from service.ir.validate import describe


def pin(model: Model, shapes: Mapping[str, tuple[int, ...]], everything: bool) -> list[Value]:
    """Pin the named inputs and, if `everything`, the others to their stored shapes. Returns the inputs that changed."""
    inputs = {value: model.input_names(graph, value) for graph in model.entries() for value in graph.inputs}
    known = list(dict.fromkeys(name for names in inputs.values() for name in names))
    if "" in shapes and len(inputs) == 1:
        shapes = {name or known[0]: sizes for name, sizes in shapes.items()}
    for given in shapes:
        if given not in known:
            listed = ", ".join(repr(printable(other)) for other in known) or "none"
            raise InvalidOption(f"shape names the input {given!r}, which the model lacks. Its inputs: {listed}.")
    pinned = []
    for value, names in inputs.items():
        name = next((name for name in names if name in shapes), None)
        if name is not None and value.ranked and not dims.may_be_equal(value.shape, shapes[name]):
            raise InvalidOption(
                f"shape gives {dims.shape_text(shapes[name])} for the input {name!r}, which is "
                f"{dims.shape_text(value.shape)}. Only the dimensions shown as ? can be chosen."
            )
        if not value.is_static and (name is not None or (everything and value.ranked)):
            value.declared = Declared(dims.example(value.shape) if name is None else shapes[name])
            pinned.append(value)
    if pinned:
        _propagate(model, [(inputs[value][0], value) for value in pinned if shapes.keys().isdisjoint(inputs[value])])
    return pinned


def _propagate(model: Model, unnamed: list[tuple[str, Value]]) -> None:
    """`unnamed` are the inputs that were pinned to their stored sizes, each with its name."""
    sound = [(graph, op) for graph in model.graphs for op in graph.ops if not op.defect]
    infer(model)
    for graph, op in sound:
        if op.defect and unnamed:
            name, sizes = printable(unnamed[0][0]), "x".join(map(str, unnamed[0][1].shape))
            raise InvalidOption(
                f"The model needs fixed sizes here, and does not work at those that its file stores, such as {sizes} "
                f"for the input {name!r}. Set them with shape={name}:SIZES. {describe(graph, op)}: {op.defect}."
            )
        if op.defect:
            raise InvalidOption(f"The model does not work at that shape. {describe(graph, op)}: {op.defect}.")
    for graph in model.graphs:
        for value in graph.values():
            declared = value.declared
            if value.ranked and declared is not None and (value.is_static or -1 in declared.signature):
                value.declared = Declared.of(value.shape)
    model.edited = True


def parse_shapes(given: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """From the option `shape`."""
    parts = (entry.rpartition(":") for entry in given)
    return {name: tuple(map(int, sizes.split("x"))) for name, _, sizes in parts}
