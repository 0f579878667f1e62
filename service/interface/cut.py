"""The options `inputs` and `outputs`: any tensors as the ends of the model."""

from collections.abc import Iterator, Sequence

from service.errors import InvalidOption
from service.formats.tflite import copies
from service.interface.change import Adapter, Change
from service.interface.editor import Editor, editors
from service.interface.names import no_such_tensor, output_names
from service.ir.graph import Declared, Graph, Model, Value, redirect_producer
from service.ir.text import printable, type_text


def cut(inputs: Sequence[str], outputs: Sequence[str], model: Model) -> Change:
    """A signature in which no name lies stays whole. The adapter's stand-in is the old model, showing the new ends."""
    found = {option: _named(model, option, names) for option, names in (("inputs", inputs), ("outputs", outputs))}
    shown = copies.copy(model)
    sentences: list[str] = []
    for edit, showing in zip(editors(model), editors(shown), strict=True):
        starts, ends = (found[option].get(edit.graph, {}) for option in ("inputs", "outputs"))
        sentences += _cut(edit, starts, ends)
        _show(showing, {value.id for value in edit.graph.inputs + edit.graph.outputs})
    return Change(sentences, [Adapter(stand_ins=(shown, None))], is_same_work=False)


def _named(model: Model, option: str, names: Sequence[str]) -> dict[Graph, dict[Value, None]]:
    """A tensor may also be named by its number in the listing, as 12 or %12."""
    known: dict[str, dict[Value, Graph]] = {}
    numbered: dict[str, dict[Value, Graph]] = {}
    for graph in model.entries():
        for value in (value for value in graph.values() if not value.is_weight):
            signed = (
                [*model.input_names(graph, value), *output_names(model, graph, value)]
                if value.is_output or not value.producer
                else []
            )
            for name in filter(None, (value.name, printable(value.name), *signed)):
                known.setdefault(name, {})[value] = graph
            numbered[str(value.id)] = numbered[f"%{value.id}"] = {value: graph}
    listed, known = list(known), numbered | known
    found: dict[Graph, dict[Value, None]] = {}
    for name in names:
        if name not in known:
            raise no_such_tensor(option, name, listed)
        if len(set(known[name].values())) < len(known[name]):
            numbers = ", ".join(str(value.id) for value in known[name])
            raise InvalidOption(f"{option} names {name!r}, which several tensors are called. Give one of {numbers}.")
        for value, graph in known[name].items():
            if not (value.ranked and value.dtype.bits) or value.variable:
                raise InvalidOption(
                    f"{option} names {name!r}, which is {type_text(value)}. Cut at an array of numbers."
                )
            found.setdefault(graph, {})[value] = None
    return found


def _cut(edit: Editor, starts: dict[Value, None], ends: dict[Value, None]) -> Iterator[str]:
    graph, model = edit.graph, edit.model
    for value in (*starts, *ends):
        value.name, value.declared = value.name or f"tensor_{value.id}", value.declared or Declared.of(value.shape)
    for value in (value for value in list(graph.outputs) if ends and value not in ends):
        yield f"Output {printable(output_names(model, graph, value)[0])!r} is gone."
        edit.drop_output(value)
    for value in (value for value in ends if not value.is_output):
        edit.add_output(value)
        yield f"Output {printable(value.name)!r} is new, {type_text(value)}."
    graph.set_outputs(ends or graph.outputs)
    for value in (value for value in starts if value.producer):
        if value.is_output:
            raise InvalidOption(f"inputs names {printable(value.name)!r}, which is an output too. Cut before it.")
        redirect_producer(value, edit.fresh(f"{value.name}_unread", value))
        value.declared, value.known = Declared.of(value.shape), None
        edit.add_input(value)
        yield f"Input {printable(value.name)!r} is new, {type_text(value)}."
    if not (starts or ends):
        return
    edit.prune(keeps_effects=False)
    for value in [value for value in graph.inputs if not (value.users or value.is_output)]:
        name = printable(model.input_names(graph, value)[0])
        if value in starts:
            raise InvalidOption(f"inputs names {name!r}, which no output needs. Leave it out.")
        edit.drop_input(value)
        yield f"Input {name!r} is gone, since no output needs it."


def _show(edit: Editor, ends: set[int]) -> None:
    """Only a custom op, which cannot run here, is left out where the cut does without it."""
    for value in [
        value for value in edit.graph.values() if value.id in ends and value.producer and not value.is_output
    ]:
        value.name = value.name or f"tensor_{value.id}"
        edit.add_output(value)
    if edit.model.custom_ops():
        for value in [value for value in edit.graph.outputs if value.id not in ends]:
            edit.drop_output(value)
        edit.prune(keeps_effects=False)
    edit.model.edited = True
