"""A model's state as inputs and outputs: its resource variables, and what its LSTM, RNN and SVDF ops keep."""

import itertools
from collections.abc import Iterator

from service.errors import InvalidOption
from service.interface import recurrent
from service.interface.forms import Note, connect
from service.ir.builder import Builder, CannotBuild
from service.ir.graph import Declared, Graph, Model, Op, Value, reachable
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.text import printable, type_text

STATE_IN, STATE_OUT = "_in", "_out"


def _variable(handle: Value) -> str:
    op = handle.producer
    if op is None or op.kind is not Kind.VAR_HANDLE:
        raise InvalidOption("io=state needs every variable to be named where it is used, not passed to a subgraph.")
    parts = (op.options[option] or b"" for option in ("container", "shared_name"))
    return "/".join(filter(None, (part.decode(errors="replace") for part in parts)))


def _accesses(graph: Graph) -> list[Op]:
    return [op for op in graph.schedule() if op.kind in (Kind.READ_VARIABLE, Kind.ASSIGN_VARIABLE)]


def state(model: Model) -> list[Note]:
    starters = [op for graph in model.entries() for op in graph.ops if op.kind is Kind.CALL_ONCE]
    initial = {_variable(op.inputs[0]): op.inputs[1] for call in starters for op in _accesses(call.graphs[0])}
    callees = reachable(g for graph in model.entries() for op in graph.ops if op not in starters for g in op.graphs)
    if any(map(_accesses, callees)):
        raise InvalidOption("io=state cannot reach a variable that a loop or a branch uses.")
    notes = [note for graph in model.entries() for note in _of_variables(model, graph, initial)]
    for graph in model.entries():
        for op in list(graph.ops):
            only_assigns = op in starters and all(
                inner.kind in (Kind.VAR_HANDLE, Kind.ASSIGN_VARIABLE) or not inner.ordered for inner in op.graphs[0].ops
            )
            if notes and (only_assigns or (op.kind is Kind.VAR_HANDLE and not op.output.users)):
                graph.remove(op)
    notes += _of_recurrent_ops(model)
    for op in (op for op in model.ops() if any(value.variable for value in op.inputs)):
        raise InvalidOption(
            f"io=state cannot take the state out of a {printable(op.label)}. It takes float LSTM, RNN and SVDF ops of "
            f"fixed sizes and at most {recurrent.MOST_STEPS} steps, outside loops and branches."
        )
    infer(model)
    return notes


def _copy(source: Value, like: Value) -> Value:
    return Builder().reshape_op(source, like.shape)


def _fresh(model: Model, name: str, like: Value) -> Value:
    return Value(like.dtype, like.shape, like.quant, name=name, id=model.new_id(), declared=Declared.of(like.shape))


def _add_input(model: Model, graph: Graph, value: Value, start: float) -> Note:
    graph.inputs.append(value)
    for signature in (each for each in model.signatures if each.graph is graph):
        signature.inputs.append((value.name, value))
    sentence = f"Input {printable(value.name)!r} is new, {type_text(value)}. Fill it with {start} for the first call."
    return Note(sentence, {value.name: start})


def _add_output(model: Model, graph: Graph, name: str, contents: Value) -> Note:
    connect(model, graph, _copy, contents, result := _fresh(model, name + STATE_OUT, contents))
    graph.set_outputs([*graph.outputs, result])
    for signature in (each for each in model.signatures if each.graph is graph):
        signature.outputs.append((result.name, result))
    return Note(
        f"Output {printable(result.name)!r} is new: pass it as {printable(name + STATE_IN)!r} on the next call."
    )


def _of_recurrent_ops(model: Model) -> Iterator[Note]:
    numbers = itertools.count()
    found = [(graph, op) for graph in model.entries() for op in graph.schedule() if recurrent.can_unroll(op)]
    for graph, op in found:
        names = {value: f"state{next(numbers)}" for value in op.inputs if value.variable}
        given = {value: _fresh(model, name + STATE_IN, value) for value, name in names.items()}
        try:
            results, kept = recurrent.unrolled(op, given)
            pairs = list(zip(results, op.outputs, strict=True))
        except (CannotBuild, KeyError, ValueError, ZeroDivisionError) as error:
            raise InvalidOption(
                f"io=state cannot unroll a {op.kind.name} whose operands do not fit: {error}."
            ) from error
        graph.remove(op)
        yield from (_add_input(model, graph, value, 0.0) for value in given.values())
        for result, output in pairs:
            connect(model, graph, _copy, result, output)
        yield from (_add_output(model, graph, name, kept[value]) for value, name in names.items())


def _of_variables(model: Model, graph: Graph, initial: dict[str, Value]) -> Iterator[Note]:
    current: dict[str, Value] = {}
    given: dict[str, Value] = {}
    for op in _accesses(graph):
        name = _variable(op.inputs[0])
        graph.remove(op)
        if op.kind is Kind.ASSIGN_VARIABLE:
            current[name] = op.inputs[1]
            continue
        if name not in current:
            current[name] = given[name] = _fresh(model, name + STATE_IN, op.output)
            yield _add_input(model, graph, given[name], _start(initial.get(name)))
        connect(model, graph, _copy, current[name], op.output)
    yield from (_add_output(model, graph, name, v) for name, v in current.items() if v is not given.get(name))


def _start(value: Value | None) -> float:
    data = None if value is None else value.data
    if data is None or not data.size or data.min() != data.max():
        raise InvalidOption("io=state needs variables that start with one number throughout, which the report gives.")
    start: float = data.flat[0]
    return start
