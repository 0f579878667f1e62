"""Fixing the dynamic dimensions of a model's inputs."""

import math
import re
from collections.abc import Iterable, Mapping

from service.errors import InvalidOption
from service.ir import dims
from service.ir.dims import Shape
from service.ir.graph import Declared, Model, Value
from service.ir.infer import infer
from service.ir.text import printable
from service.ir.validate import describe

Sizes = tuple[int | None, ...]
"""None leaves a size free."""
Shapes = Mapping[str, Sizes]
"""The option `shape`, by the input's name. The empty name stands for a model's only input."""
NamedInputs = Mapping[Value, list[str]]
"""A model's inputs, each with what a caller may call it."""

# A name with a digit, such as unk__12 or s77, was made up by an exporter and says no more than none.
_USUAL_FIRST_AXIS = re.compile(r"|n|b|bs|.*\d.*", re.IGNORECASE)


def named_inputs(model: Model) -> NamedInputs:
    return {value: model.input_names(graph, value) for graph in model.entries() for value in graph.inputs}


def pin(model: Model, shapes: Shapes, everything: bool) -> list[Value]:
    """Pin what `shapes` decides and, if `everything`, the rest to its stored sizes. Returns the inputs that changed."""
    inputs = named_inputs(model)
    chosen = chosen_shapes(inputs, shapes)
    wanted = {value: dims.example(shape) if everything else shape for value, shape in chosen.items()}
    pinned = [value for value, shape in wanted.items() if shape != value.shape or not value.ranked]
    for value in pinned:
        value.declared = Declared.of(wanted[value])._replace(names=value.declared.names if value.declared else ())
    if pinned:
        _propagate(model, [(inputs[value][0], value) for value in pinned if wanted[value] != chosen[value]])
    return pinned


def of_its_inputs(model: Model, shapes: Shapes, but_unnamed: bool = False) -> Shapes:
    """Without the shapes that are for inputs which a cut will make."""
    names = {name for own in named_inputs(model).values() for name in own} | (set() if but_unnamed else {""})
    return {name: sizes for name, sizes in shapes.items() if name in names}


def chosen_shapes(inputs: NamedInputs, shapes: Shapes) -> dict[Value, Shape]:
    """Each input's shape, if it has one, with the sizes that `shapes` gives to dynamic dimensions or their names."""
    given = given_shapes(inputs, shapes)
    by_name: dict[str, int] = {}
    for value, sizes in given.items():
        for name, size in zip(_dimension_names(value), sizes, strict=False):
            if name and size and by_name.setdefault(name, size) != size:
                raise InvalidOption(
                    f"shape gives the dimension {printable(name)!r} two sizes: {by_name[name]}, and {size} in the "
                    f"input {printable(inputs[value][0])!r}. Dimensions of one name take one size."
                )
    tied = {value: tuple(map(by_name.get, _dimension_names(value), value.shape)) for value in inputs if value.ranked}
    for value, sizes in given.items():
        own = tied.get(value) or tuple(dims.unknown() for _ in sizes)
        tied[value] = tuple(dim if isinstance(dim, int) else size or dim for dim, size in zip(own, sizes, strict=True))
    return tied


def given_shapes(inputs: NamedInputs, shapes: Shapes) -> dict[Value, Sizes]:
    given: dict[Value, Sizes] = {}
    for name, sizes in shapes.items():
        named = [value for value, names in inputs.items() if name in names or (not name and len(inputs) == 1)]
        if not named:
            known = dict.fromkeys(repr(printable(other)) for names in inputs.values() for other in names)
            raise InvalidOption(
                f"shape names the input {name!r}, which the model lacks. Its inputs: {', '.join(known) or 'none'}."
            )
        for value in named:
            shown = printable(name or inputs[value][0])
            if value.ranked and value.rank != len(sizes):
                raise InvalidOption(
                    f"shape gives {sizes_text(sizes)} for the input {shown!r}, which is "
                    f"{dims.shape_text(value.shape)}. Give a size for each of its {value.rank} axes."
                )
            if given.setdefault(value, sizes) != sizes:
                raise _two_shapes(shown)
    return given


def asking_for_sizes(inputs: NamedInputs, shapes: Shapes) -> str | None:
    """Sentences that ask for the sizes which only the caller can know, if `shapes` leaves any of them open."""
    batches = {_dimension_names(value)[0] for value in inputs if value.rank > 1 and _leads_with_a_batch(value)}
    asked: set[str] = set()
    words = []
    for value, shape in chosen_shapes(inputs, shapes).items():
        unknown = {axis: name for axis, name in _placeholders(value, shape).items() if not name or name not in batches}
        if any(not name or name not in asked for name in unknown.values()):
            asked.update(unknown.values())
            sizes = (
                _blank(unknown[axis]) if axis in unknown else str(size) for axis, size in enumerate(dims.example(shape))
            )
            words.append(f"shape={printable(inputs[value][0])}:{'x'.join(sizes)}")
    if not words:
        return None
    return (
        "The result needs fixed sizes, and the file has only a placeholder for a size that your app decides. "
        f"Send {'&'.join(dict.fromkeys(words))} with numbers for the capitals, or static=true to take the stored sizes."
    )


def _placeholders(value: Value, shape: Shape) -> dict[int, str]:
    """The name of each dynamic axis that is no batch and has no real size stored. Converters store 1 for those."""
    stores_no_sizes = bool(value.declared and value.declared.names)
    return {
        axis: name
        for axis, (dim, name) in enumerate(zip(shape, _dimension_names(value), strict=False))
        if not isinstance(dim, int)
        and (stores_no_sizes or dims.example([dim]) == (1,))
        and "batch" not in name.lower()
        and not (axis == 0 and _leads_with_a_batch(value))
    }


def _leads_with_a_batch(value: Value) -> bool:
    """The only axis of a vector is a length, and so is a first axis with a name such as `frames`."""
    return value.rank > 1 and bool(_USUAL_FIRST_AXIS.fullmatch(_dimension_names(value)[0]))


def _blank(name: str) -> str:
    return name.upper() if re.fullmatch("[A-Za-z_]+", name) else "SIZE"


def _dimension_names(value: Value) -> tuple[str, ...]:
    return (value.declared.names if value.declared else ()) or ("",) * value.rank


def _propagate(model: Model, at_stored_sizes: list[tuple[str, Value]]) -> None:
    """`at_stored_sizes` are the inputs that got a size which the caller did not give, each with its name."""
    sound = [(graph, op) for graph in model.graphs for op in graph.ops if not op.defect]
    infer(model)
    for graph, op in sound:
        if op.defect and at_stored_sizes:
            name, sizes = printable(at_stored_sizes[0][0]), "x".join(map(str, at_stored_sizes[0][1].shape))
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
                value.declared = Declared.of(value.shape)._replace(names=declared.names)
    model.edited = True


def shape_variants(given: Iterable[str]) -> list[dict[str, Sizes]]:
    """The option `shape` as one or more sets of shapes. An input with a single shape has it in all."""
    listed: dict[str, list[Sizes]] = {}
    for name, _, texts in (entry.rpartition(":") for entry in given):
        for text in texts.split(","):
            sizes = tuple(None if size == "?" else int(size) for size in text.split("x"))
            listed[name] = list(dict.fromkeys([*listed.get(name, ()), sizes]))
    count = max(map(len, listed.values()), default=1)
    if any(len(own) not in (1, count) for own in listed.values()):
        raise InvalidOption(
            "shape gives the inputs different numbers of shapes. Give each one, or all the same number."
        )
    return [{name: own[turn % len(own)] for name, own in listed.items()} for turn in range(count)]


def parse_shapes(given: Iterable[str]) -> dict[str, Sizes]:
    """Of several sets of shapes, the largest, from which the others are made."""
    return max(shape_variants(given), key=lambda each: sum(math.prod(filter(None, sizes)) for sizes in each.values()))


def sizes_text(sizes: Sizes) -> str:
    return "x".join("?" if size is None else str(size) for size in sizes)


def _two_shapes(name: str) -> InvalidOption:
    return InvalidOption(f"shape gives the input{f' {name!r}' * bool(name)} two different shapes. Give it one.")
