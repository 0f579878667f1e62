"""A model's state as inputs and outputs: its resource variables, and what its LSTM, RNN and SVDF ops keep."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from service.errors import InvalidOption
from service.interface import recurrent
from service.interface.change import Adapter, Change, Run, Tensors
from service.interface.editor import Editor, editors
from service.ir.builder import CannotBuild
from service.ir.graph import Graph, Model, Op, Value, reachable
from service.ir.kinds import Kind
from service.ir.text import printable, type_text
from service.ir.types import Array

_IN, _OUT = "_in", "_out"


def _variable(handle: Value) -> str:
    op = handle.producer
    if op is None or op.kind is not Kind.VAR_HANDLE:
        raise InvalidOption("io=state needs every variable to be named where it is used, not passed to a subgraph.")
    parts = (op.options[option] or b"" for option in ("container", "shared_name"))
    return "/".join(filter(None, (part.decode(errors="replace") for part in parts)))


def _accesses(graph: Graph) -> list[Op]:
    return [op for op in graph.schedule() if op.kind in (Kind.READ_VARIABLE, Kind.ASSIGN_VARIABLE)]


def state(model: Model) -> Change | None:
    starters = [op for graph in model.entries() for op in graph.ops if op.kind is Kind.CALL_ONCE]
    initial = {_variable(op.inputs[0]): op.inputs[1] for call in starters for op in _accesses(call.graphs[0])}
    callees = reachable(g for graph in model.entries() for op in graph.ops if op not in starters for g in op.graphs)
    if any(map(_accesses, callees)):
        raise InvalidOption("io=state cannot reach a variable that a loop or a branch uses.")
    opened = _Opened()
    for edit in editors(model):
        _of_variables(edit, opened, initial)
    for graph in model.entries():
        for op in list(graph.ops):
            only_assigns = op in starters and all(
                inner.kind in (Kind.VAR_HANDLE, Kind.ASSIGN_VARIABLE) or not inner.ordered for inner in op.graphs[0].ops
            )
            if opened.sentences and (only_assigns or (op.kind is Kind.VAR_HANDLE and not op.output.users)):
                graph.remove(op)
    _of_recurrent_ops(model, opened)
    for op in (op for op in model.ops() if any(value.variable for value in op.inputs)):
        raise InvalidOption(
            f"io=state cannot take the state out of a {printable(op.label)}. It takes float LSTM, RNN and SVDF ops of "
            f"fixed sizes and at most {recurrent.MOST_STEPS} steps, outside loops and branches."
        )
    if not opened.sentences:
        return None
    return Change(opened.sentences, [Adapter(new=opened.passing_on, measured_as=dict.fromkeys(opened.outputs))])


@dataclass
class _Opened:
    """The inputs and outputs that were state, by id, each with the name of its state."""

    sentences: list[str] = field(default_factory=list)
    inputs: dict[int, tuple[str, float]] = field(default_factory=dict)
    outputs: dict[int, str] = field(default_factory=dict)

    def add_input(self, edit: Editor, name: str, like: Value, start: float) -> Value:
        edit.add_input(value := edit.fresh(name + _IN, like))
        self.inputs[value.id] = name, start
        self.sentences.append(
            f"Input {printable(value.name)!r} is new, {type_text(value)}. Fill it with {start} for the first call."
        )
        return value

    def add_output(self, edit: Editor, name: str, contents: Value) -> None:
        edit.connect(edit.copied(contents), value := edit.fresh(name + _OUT, contents))
        edit.add_output(value)
        self.outputs[value.id] = name
        self.sentences.append(
            f"Output {printable(value.name)!r} is new: pass it as {printable(name + _IN)!r} on the next call."
        )

    def passing_on(self, run: Run) -> Run:
        """Each state output goes to the next call, as the report tells the app."""
        kept: dict[str, Array] = {}

        def call(entry: int, given: Tensors) -> Tensors:
            starts = {key: each for key, each in self.inputs.items() if key in given}
            states = {key: kept.get(name, np.full_like(given[key], start)) for key, (name, start) in starts.items()}
            outputs = run(entry, given | states)
            kept.update({name: outputs[key] for key, name in self.outputs.items() if key in outputs})
            return outputs

        return call


def _of_recurrent_ops(model: Model, opened: _Opened) -> None:
    numbers = itertools.count()
    found = [(edit, op) for edit in editors(model) for op in edit.graph.schedule() if recurrent.can_unroll(op)]
    for edit, op in found:
        names = {value: f"state{next(numbers)}" for value in op.inputs if value.variable}
        given = {value: opened.add_input(edit, name, value, 0.0) for value, name in names.items()}
        try:
            results, kept = recurrent.unrolled(op, given)
            pairs = list(zip(results, op.outputs, strict=True))
        except (CannotBuild, KeyError, ValueError, ZeroDivisionError) as error:
            raise InvalidOption(
                f"io=state cannot unroll a {op.kind.name} whose operands do not fit: {error}."
            ) from error
        edit.graph.remove(op)
        for result, output in pairs:
            edit.connect(edit.reshape_op(result, output.shape), output)
        for value, name in names.items():
            opened.add_output(edit, name, kept[value])


def _of_variables(edit: Editor, opened: _Opened, initial: dict[str, Value]) -> None:
    current: dict[str, Value] = {}
    given: dict[str, Value] = {}
    for op in _accesses(edit.graph):
        name = _variable(op.inputs[0])
        edit.graph.remove(op)
        if op.kind is Kind.ASSIGN_VARIABLE:
            current[name] = op.inputs[1]
            continue
        if name not in current:
            current[name] = given[name] = opened.add_input(edit, name, op.output, _start(initial.get(name)))
        edit.connect(edit.reshape_op(current[name], op.output.shape), op.output)
    for name, value in current.items():
        if value is not given.get(name):
            opened.add_output(edit, name, value)


def _start(value: Value | None) -> float:
    data = None if value is None else value.data
    if data is None or not data.size or data.min() != data.max():
        raise InvalidOption("io=state needs variables that start with one number throughout, which the report gives.")
    start: float = data.flat[0]
    return start
