"""Making an output a part of itself, or dropping it, as the options `take` and `drop` ask."""

from collections.abc import Collection, Mapping, Sequence

from api_schemas.options import TAKE
from service.errors import InvalidOption
from service.interface.forms import Note, Selection
from service.ir.builder import Builder, CannotBuild, new_ops
from service.ir.dims import Dim
from service.ir.graph import Declared, Graph, Model, Value, redirect_producer, redirect_users
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.origin import Entry, Origin
from service.ir.text import printable, type_text
from service.ir.types import DType

_WHOLE = "_whole"
UNCUT = " before take"
"""It ends the name of an output that `show_uncut` has added."""


def take(model: Model, parts: Sequence[str], dropped: Sequence[str]) -> list[Note]:
    """Change the model's outputs. Raises `InvalidOption` for a name or an index that does not fit."""
    notes, selections = [], {}
    for name in dict.fromkeys(dropped):
        for graph, value in _named(model, "drop", name):
            _drop(model, graph, value)
        notes.append(Note(f"Output {printable(name)!r} is gone, so the outputs after it move up."))
    for part in dict.fromkeys(parts):
        found = TAKE.fullmatch(part)
        assert found is not None
        name, index = found["name"], found["index"]
        for graph, value in _named(model, "take", name):
            if value.id in selections:
                raise InvalidOption(f"take names the output {printable(name)!r} twice. Give it one index.")
            was, selections[value.id] = type_text(value), _selection(part, index, value)
            notes += _position_inputs(model, graph, selections[value.id])
            _keep_part(model, graph, value, selections[value.id])
            shown = printable(output_names(model, graph, value)[0])
            sentence = f"Output {shown!r} is its part [{index}], {type_text(value)}, and was {was}."
            origin = Origin.cut(selections[value.id].entries)
            notes.append(Note(sentence, selections={value.id: selections[value.id]}, origins={value.id: origin}))
    model.edited = True
    infer(model)
    return notes


def output_names(model: Model, graph: Graph, value: Value) -> list[str]:
    """What a caller may call an output: its name in each signature, or its tensor's name."""
    signed = (name for s in model.signatures if s.graph is graph for name, named in s.outputs if named is value)
    return list(dict.fromkeys([*signed, value.name]))


def show_uncut(model: Model, names: Collection[str]) -> None:
    """For each output tensor of these names, add what `take` cut it from as a further output, after all others."""
    for graph in model.entries():
        for output in [value for value in dict.fromkeys(graph.outputs) if value.name in names]:
            whole = output
            while whole.producer and whole.name != output.name + _WHOLE and whole.producer.inputs:
                whole = whole.producer.input
            if whole.name != output.name + _WHOLE:
                continue
            whole.name = output_names(model, graph, output)[0] + UNCUT
            graph.set_outputs([*graph.outputs, whole])
            for signature in (each for each in model.signatures if each.graph is graph):
                signature.outputs.append((whole.name, whole))
            model.edited = True


def uncut_outputs(model: Model) -> list[tuple[Graph, Value]]:
    found = []
    for graph in model.entries():
        names = {output_names(model, graph, value)[0] + UNCUT for value in graph.outputs}
        found += [(graph, value) for value in graph.outputs if value.name in names]
    return found


def hide_uncut(model: Model) -> Model:
    for graph, value in uncut_outputs(model):
        _drop(model, graph, value)
        value.name, model.edited = value.name.removesuffix(UNCUT) + _WHOLE, True
    return model


def _named(model: Model, option: str, name: str) -> list[tuple[Graph, Value]]:
    outputs = {
        (graph, value): output_names(model, graph, value) for graph in model.entries() for value in graph.outputs
    }
    found = [place for place, names in outputs.items() if name in names or (not name and len(outputs) == 1)]
    if not found:
        listed = ", ".join(dict.fromkeys(repr(printable(names[0])) for names in outputs.values()))
        raise InvalidOption(f"{option} names the output {name!r}, which the model lacks. Its outputs: {listed}.")
    return found


def _drop(model: Model, graph: Graph, value: Value) -> None:
    graph.set_outputs([each for each in graph.outputs if each is not value])
    if not graph.outputs:
        raise InvalidOption("drop would leave no output. Keep at least one in each signature.")
    for signature in model.signatures:
        signature.outputs = [(name, each) for name, each in signature.outputs if each is not value]


def _selection(part: str, index: str, value: Value) -> Selection:
    def refusal(cause: str) -> InvalidOption:
        return InvalidOption(f"take={printable(part)} does not fit that output, {type_text(value)}: {cause}.")

    texts = [text.strip() for text in index.split(",")]
    unnamed = value.rank - len(texts) + texts.count("...")
    if unnamed < 0 or texts.count("...") > 1:
        raise refusal("it has more entries than the output has axes")
    if not value.ranked or value.producer is None or (value.quant and value.quant.per_axis):
        raise refusal("only a computed output of known rank, with one scale at most, can be cut")
    at = texts.index("...") if "..." in texts else len(texts)
    entries = tuple(map(_entry, [*texts[:at], *[":"] * unnamed, *texts[at + 1 :]]))
    for axis, (entry, size) in enumerate(zip(entries, value.shape, strict=True)):
        if isinstance(size, int) and _is_empty(entry, size):
            raise refusal(f"it takes nothing along axis {axis}")
    return Selection(entries)


def _is_empty(entry: Entry, size: int) -> bool:
    return not isinstance(entry, str) and not (-size <= entry < size if isinstance(entry, int) else range(size)[entry])


def _entry(text: str) -> Entry:
    if ":" in text:
        return slice(*(int(bound) if bound.strip() else None for bound in text.split(":")))
    return text if text.isidentifier() else int(text)


def _position_inputs(model: Model, graph: Graph, selection: Selection) -> list[Note]:
    notes = []
    for axis, name in ((axis, each) for axis, each in enumerate(selection.entries) if isinstance(each, str)):
        known = next((value for value in graph.inputs if name in model.input_names(graph, value)), None)
        if known is None:
            graph.inputs.append(new := Value(DType.INT32, (1,), name=name, id=model.new_id(), declared=Declared((1,))))
            for signature in (each for each in model.signatures if each.graph is graph):
                signature.inputs.append((name, new))
            notes.append(Note(f"Input {name!r} is new, int32[1]: the position to take along axis {axis}, from 0."))
        elif (known.dtype, known.shape, known.name) != (DType.INT32, (1,), name):
            raise InvalidOption(f"take names the position {name!r}, which is another input's name. Choose a new one.")
    return notes


def _keep_part(model: Model, graph: Graph, output: Value, selection: Selection) -> None:
    """The output keeps its name and id, and a new tensor takes its place behind the cut."""
    whole = Value(output.dtype, output.shape, output.quant, name=output.name + _WHOLE, id=model.new_id())
    redirect_users(output, whole)
    redirect_producer(output, whole)
    try:
        part = _cut(whole, selection, {value.name: value for value in graph.inputs})
    except CannotBuild as error:
        raise InvalidOption(
            f"take cannot cut {printable(output.name)!r}: {error}. Pin its sizes with shape=."
        ) from error
    assert whole.producer is not None
    for op in new_ops([part]):
        op.id, op.position = model.new_id(), whole.producer.position
        for value in (value for value in op.inputs + op.outputs if value.id < 0):
            value.id = model.new_id()
        graph.add(op)
    redirect_producer(part, output)
    output.shape, output.declared = part.shape, Declared.of(part.shape)


def _cut(whole: Value, selection: Selection, inputs: Mapping[str, Value]) -> Value:
    build, entries = Builder(), selection.entries
    ranges = [_as_slice(entry, size) for entry, size in zip(entries, whole.shape, strict=True)]
    part = whole
    if any(each != slice(None, None, 1) for each in ranges) or not any(isinstance(each, str) for each in entries):
        begin, end, steps = zip(*((each.start or 0, each.stop or 0, each.step) for each in ranges), strict=True)
        open_begin = sum(1 << axis for axis, each in enumerate(ranges) if each.start is None)
        open_end = sum(1 << axis for axis, each in enumerate(ranges) if each.stop is None)
        part = build.op(
            Kind.STRIDED_SLICE, whole, *map(build.ints, (begin, end, steps)), begin_mask=open_begin, end_mask=open_end
        )
    for axis, entry in enumerate(entries):
        part = build.op(Kind.GATHER, part, inputs[entry], axis=axis) if isinstance(entry, str) else part
    single = tuple(axis for axis, entry in enumerate(entries) if not isinstance(entry, slice))
    return build.op(Kind.SQUEEZE, part, squeeze_dims=single) if single else part


def _as_slice(entry: Entry, size: Dim) -> slice:
    """The entry as a slice that keeps its axis. A tail stays one, since an app may resize even a fixed axis."""
    if isinstance(entry, str):
        return slice(None, None, 1)
    part = entry if isinstance(entry, slice) else slice(entry, entry + 1 or None)
    if not isinstance(size, int) or (part.stop is None and -size < (part.start or 0) < 0):
        return slice(part.start, part.stop, part.step or 1)
    return slice(None, None, 1) if range(size)[part] == range(size) else slice(*part.indices(size))
