"""Making an output a part of itself, or dropping it, as the options `take` and `drop` ask."""

from collections.abc import Collection, Iterator, Sequence

from api_schemas.options import TAKE
from service.errors import InvalidOption
from service.interface.change import Adapter, Change, Run, Tensors
from service.interface.editor import Editor, editors
from service.interface.names import named_outputs, output_names
from service.ir.builder import CannotBuild
from service.ir.dims import Dim
from service.ir.graph import Graph, Model, Value
from service.ir.kinds import Kind
from service.ir.origin import Entry, Origin
from service.ir.text import printable, type_text
from service.ir.types import DType

_WHOLE = "_whole"
UNCUT = " before take"
"""It ends the name of an output that `show_uncut` has added."""

_Index = tuple[Entry, ...]
"""The part of an output that is kept, with an entry for each axis."""


def drop(names: Sequence[str], model: Model) -> Change:
    for name in dict.fromkeys(names):
        for graph, value in named_outputs(model, "drop", name):
            Editor(model, graph).drop_output(value)
            if not graph.outputs:
                raise InvalidOption("drop would leave no output. Keep at least one in each signature.")
    return Change([f"Output {printable(name)!r} is gone, so the outputs after it move up." for name in names])


def take(parts: Sequence[str], model: Model) -> Change:
    """Raises `InvalidOption` for a name or an index that does not fit."""
    sentences: list[str] = []
    taken: dict[int, _Index] = {}
    for part in dict.fromkeys(parts):
        found = TAKE.fullmatch(part)
        assert found is not None
        name, index = found["name"], found["index"]
        for graph, value in named_outputs(model, "take", name):
            if value.id in taken:
                raise InvalidOption(f"take names the output {printable(name)!r} twice. Give it one index.")
            edit, was, taken[value.id] = Editor(model, graph), type_text(value), _selection(part, index, value)
            sentences += _position_inputs(edit, taken[value.id])
            _keep_part(edit, value, taken[value.id])
            shown = printable(output_names(model, graph, value)[0])
            sentences.append(f"Output {shown!r} is its part [{index}], {type_text(value)}, and was {was}.")
    names = {value.id: value.name for graph in model.entries() for value in graph.inputs}

    def cutting(run: Run) -> Run:
        def call(entry: int, given: Tensors) -> Tensors:
            outputs, inputs = run(entry, given), {names[key]: array for key, array in given.items()}
            for key in taken.keys() & outputs.keys():
                places = (int(inputs[each][0]) if isinstance(each, str) else each for each in taken[key])
                outputs[key] = outputs[key][(*places, ...)]
            return outputs

        return call

    return Change(sentences, [Adapter(old=cutting)], origins={key: Origin.cut(index) for key, index in taken.items()})


def show_uncut(model: Model, names: Collection[str]) -> None:
    """For each output tensor of these names, add what `take` cut it from as a further output, after all others."""
    for edit in editors(model):
        for output in [value for value in dict.fromkeys(edit.graph.outputs) if value.name in names]:
            whole = output
            while whole.producer and whole.name != output.name + _WHOLE and whole.producer.inputs:
                whole = whole.producer.input
            if whole.name != output.name + _WHOLE:
                continue
            whole.name = output_names(model, edit.graph, output)[0] + UNCUT
            edit.add_output(whole)
            model.edited = True


def uncut_outputs(model: Model) -> list[tuple[Graph, Value]]:
    found = []
    for graph in model.entries():
        names = {output_names(model, graph, value)[0] + UNCUT for value in graph.outputs}
        found += [(graph, value) for value in graph.outputs if value.name in names]
    return found


def hide_uncut(model: Model) -> Model:
    for graph, value in uncut_outputs(model):
        Editor(model, graph).drop_output(value)
        value.name, model.edited = value.name.removesuffix(UNCUT) + _WHOLE, True
    return model


def _selection(part: str, index: str, value: Value) -> _Index:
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
    return entries


def _is_empty(entry: Entry, size: int) -> bool:
    return not isinstance(entry, str) and not (-size <= entry < size if isinstance(entry, int) else range(size)[entry])


def _entry(text: str) -> Entry:
    if ":" in text:
        return slice(*(int(bound) if bound.strip() else None for bound in text.split(":")))
    return text if text.isidentifier() else int(text)


def _position_inputs(edit: Editor, entries: _Index) -> Iterator[str]:
    for axis, name in ((axis, each) for axis, each in enumerate(entries) if isinstance(each, str)):
        known = next((value for value in edit.graph.inputs if name in edit.model.input_names(edit.graph, value)), None)
        if known is None:
            edit.add_input(edit.fresh(name, Value(DType.INT32, (1,))))
            yield f"Input {name!r} is new, int32[1]: the position to take along axis {axis}, from 0."
        elif (known.dtype, known.shape, known.name) != (DType.INT32, (1,), name):
            raise InvalidOption(f"take names the position {name!r}, which is another input's name. Choose a new one.")


def _keep_part(edit: Editor, output: Value, entries: _Index) -> None:
    try:
        edit.reform_output(output, lambda whole: _cut(edit, whole, entries), _WHOLE)
    except CannotBuild as error:
        raise InvalidOption(
            f"take cannot cut {printable(output.name)!r}: {error}. Pin its sizes with shape=."
        ) from error


def _cut(edit: Editor, whole: Value, entries: _Index) -> Value:
    ranges = [_as_slice(entry, size) for entry, size in zip(entries, whole.shape, strict=True)]
    inputs, part = {value.name: value for value in edit.graph.inputs}, whole
    if any(each != slice(None, None, 1) for each in ranges):
        part = edit.strided_slice(whole, dict(enumerate(ranges)))
    for axis, entry in enumerate(entries):
        part = edit.op(Kind.GATHER, part, inputs[entry], axis=axis) if isinstance(entry, str) else part
    single = tuple(axis for axis, entry in enumerate(entries) if not isinstance(entry, slice))
    return edit.op(Kind.SQUEEZE, part, squeeze_dims=single) if single else part


def _as_slice(entry: Entry, size: Dim) -> slice:
    """The entry as a slice that keeps its axis. A tail stays one, since an app may resize even a fixed axis."""
    if isinstance(entry, str):
        return slice(None, None, 1)
    part = entry if isinstance(entry, slice) else slice(entry, entry + 1 or None)
    if not isinstance(size, int) or (part.stop is None and -size < (part.start or 0) < 0):
        return slice(part.start, part.stop, part.step or 1)
    return slice(None, None, 1) if range(size)[part] == range(size) else slice(*part.indices(size))
