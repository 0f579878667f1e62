"""The signatures `step_N` and `start`, in the place of the one that takes a whole sequence."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from service.analysis.causality import causal_timeline
from service.analysis.extents import Undetermined
from service.analysis.factors import InputAxis
from service.analysis.subgraphs import Copier, assembled
from service.analysis.timeline import Timeline
from service.errors import InvalidOption
from service.formats.tflite import copies
from service.interface import preparing
from service.interface.change import Adapter, Change, Run, Tensors
from service.interface.editor import Editor
from service.interface.names import output_names
from service.interface.pin import named_inputs
from service.interface.streaming import names
from service.interface.streaming.driver import Driver, sums_of
from service.interface.streaming.step import State, Step
from service.ir import dims, lstm
from service.ir.graph import Declared, Graph, Model, Signature, Value
from service.ir.kinds import Kind
from service.ir.text import printable, type_text
from service.ir.types import DType

_Named = list[tuple[str, Value]]


@dataclass(frozen=True)
class Streaming:
    inputs: Sequence[str]
    """Each is a name, a colon and an axis."""
    chunks: Sequence[int]
    has_signatures: bool = True
    """False for a runtime that calls only the main graph."""
    checks_indices: bool = True
    """Whether the runtime fails on an index beyond a table."""


def stream(wanted: Streaming, model: Model) -> Change:
    if model.untouchable:
        raise InvalidOption(f"stream cannot change this model. {model.untouchable[0]}.")
    preparing.to_stream(model)
    graph, streamed = _streamed_axes(model, wanted.inputs)
    inputs = {value: model.input_names(graph, value)[0] for value in graph.inputs}
    outputs = [(output_names(model, graph, value)[0], value) for value in graph.outputs]
    _require_free_names(model, graph, [*inputs.values(), *(name for name, _ in outputs)])
    try:
        line = _timeline(model, graph, streamed)
        steps = _steps(model, line, wanted)
    except Undetermined as error:
        raise InvalidOption(
            f"The model cannot be streamed: {error}. If the app can do without that op, cut before it with outputs=."
        ) from error
    first = steps[0]
    graphs = [_step_graph(model, step, inputs, outputs, takes_over=step is first) for step in steps]
    needs_start = wanted.has_signatures and any(state.first or state.source for state in first.states)
    graphs += [_start_graph(model, first, inputs)] if needs_start else []
    adapter = Adapter(
        f"streamed in steps of {' and '.join(str(step.chunk) for step in steps)} against the original",
        new=partial(_in_steps, model, graph.id, {value.id: name for value, name in inputs.items()}, outputs),
        takes_old_calls=True,
        needs_true_masks=True,
    )
    sentences = list(_sentences(wanted, steps, inputs, graphs[-1] if needs_start else None))
    _put_in_place(model, graph, graphs)
    longest = line.length if first.has_position else None
    return Change(sentences, [adapter], keeps_samples=False, is_same_work=False, longest_sequence=longest)


def uncached_tokens(model: Model) -> str | None:
    """The name of an input of tokens along which the model attends, and can be streamed."""
    squares = {op.output.shape[-1] for op in model.ops() if op.kind is Kind.SOFTMAX and _is_square(op.output)}
    masked = {value.shape[-1] for op in model.ops() for value in op.inputs if value.is_weight and _is_square(value)}
    for value, own in named_inputs(model).items():
        is_tokens = value.rank == 2 and value.dtype in (DType.INT32, DType.INT64) and "mask" not in own[0].lower()
        if is_tokens and value.is_static and value.shape[1] in squares & masked:
            with suppress(InvalidOption, Undetermined):
                preparing.to_stream(trial := copies.copy(model))
                _timeline(trial, *_streamed_axes(trial, [f"{own[0]}:1"]))
                return own[0]
    return None


def _is_square(value: Value) -> bool:
    return value.rank > 1 and value.shape[-1] == value.shape[-2]


def _timeline(model: Model, graph: Graph, streamed: Sequence[InputAxis]) -> Timeline:
    masks = [value for value in graph.inputs if "mask" in " ".join(model.input_names(graph, value)).lower()]
    return causal_timeline(graph, streamed, dims.example(streamed[0].value.shape)[streamed[0].axis], masks)


def _streamed_axes(model: Model, given: Sequence[str]) -> tuple[Graph, list[InputAxis]]:
    inputs, found = named_inputs(model), []
    for name, _, axis in (entry.rpartition(":") for entry in given):
        named = [value for value, own in inputs.items() if name in own or (not name and len(inputs) == 1)]
        if not named:
            known = ", ".join(repr(printable(own[0])) for own in inputs.values()) or "none"
            raise InvalidOption(f"stream names the input {name!r}, which the model lacks. Its inputs: {known}.")
        for value in named:
            if not -value.rank <= int(axis) < value.rank or value.shape[int(axis)] == 1:
                raise InvalidOption(
                    f"stream needs an axis with several positions, and {printable(inputs[value][0])!r} is "
                    f"{type_text(value)}. Count its axes from 0, or give it the longest sequence with shape=."
                )
            found.append(InputAxis(value, int(axis) % value.rank))
    graphs = [graph for graph in model.entries() if any(each.value in graph.inputs for each in found)]
    if len(graphs) > 1 or len({each.value.shape[each.axis] for each in found}) > 1:
        raise InvalidOption("stream names inputs of several signatures or lengths. Name those of one sequence.")
    if len({each.value for each in found}) < len(set(found)):
        raise InvalidOption("stream gives an input two time axes. Give it one.")
    return graphs[0], found


def _require_free_names(model: Model, graph: Graph, own: Sequence[str]) -> None:
    others = (each for each in (*names.steps_of(model).values(), names.start_of(model)) if each)
    taken = [*(each.key for each in others if each.graph is not graph), *(n for n in own if n.startswith(names.STATE))]
    if taken:
        raise InvalidOption(
            f"stream needs the name {printable(taken[0])!r}, which the model has. Is it streamed already?"
        )
    if len(set(own[: len(graph.inputs)])) < len(graph.inputs) or "" in own:
        raise InvalidOption("stream calls inputs and outputs by name, and the model's have none of their own.")


def _steps(model: Model, line: Timeline, wanted: Streaming) -> list[Step]:
    graph, chunks = line.graph, sorted(set(wanted.chunks))
    for op in (op for op in graph.ops if op.ordered and op not in line.along and not lstm.is_a_reset(op)):
        raise Undetermined(op, "has state or effects of its own")
    for chunk in (chunk for chunk in chunks if chunk % line.least_chunk):
        raise InvalidOption(f"The model has strides, so chunk must be a multiple of {line.least_chunk}, not {chunk}.")
    settled = _settled(line) if wanted.has_signatures else set()
    steps = [Step(Editor(model, graph), line, chunk, settled) for chunk in chunks]
    if steps[0].has_position and (chunks[-1] > line.length or not sums_of(chunks, line.length)[-1]):
        raise InvalidOption(
            f"The model takes {line.length} positions at most. chunk needs sizes within that which can add up to it, "
            f"such as {line.least_chunk}."
        )
    if not wanted.has_signatures:
        for state in (state for state in steps[0].states if state.first != _zero_of(state.given)):
            raise InvalidOption(
                f"{state.name} must start as {state.first}, and this target has no `start` to give that."
            )
    if steps[0].has_position and not wanted.checks_indices:
        for step in steps:
            step.nan_past_the_end()
    return steps


def _zero_of(value: Value) -> int:
    return value.quant.zero_points[0] if value.quant else 0


def _settled(line: Timeline) -> set[Value]:
    """The tensors without a time axis that depend on an input."""
    found = {value for value in line.graph.inputs if value not in line.paces}
    for op in line.graph.schedule():
        if not line.is_timed(op) and not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found


def _step_graph(model: Model, step: Step, inputs: Mapping[Value, str], outputs: _Named, takes_over: bool) -> Signature:
    """The step that takes over gives its ops and its ends the ids that the original's had."""
    heirs = {}
    for old, new in step.made.items():
        if takes_over and not new.name and new.producer and old.producer and new.producer.kind is old.producer.kind:
            heirs[new.producer] = old.producer.id
        new.name = new.name or old.name
    own = [(inputs[old], new) for old, new in step.inputs.items()]
    results = [(name, new) for (name, _), new in zip(outputs, step.outputs, strict=True)]
    signature = _signature(
        step.edit,
        names.step_name(step.chunk),
        own + [(state.name, state.given) for state in step.states],
        results + [(state.name, state.passed_on) for state in step.states],
    )
    for op, earlier_id in heirs.items():
        op.id = earlier_id
    sides = zip((step.inputs, step.line.graph.outputs), (signature.inputs, signature.outputs), strict=True)
    for old, (_, new) in (pair for olds, news in sides for pair in zip(olds, news, strict=False)):
        new.name, new.extras, new.id = old.name, old.extras, old.id if takes_over else new.id
    return signature


def _start_graph(model: Model, step: Step, inputs: Mapping[Value, str]) -> Signature:
    edit = step.edit
    given = {value: Value(value.dtype, value.shape, value.quant) for value in inputs if value not in step.inputs}
    copy = Copier(given)

    def first(state: State) -> Value:
        if state.source:
            return copy(state.source)
        value = state.given
        return edit.constant(np.full(dims.example(value.shape), state.first), value.dtype, value.quant)

    states = [(state.name, first(state)) for state in step.states if state.first or state.source]
    signature = _signature(edit, names.START, [(inputs[old], new) for old, new in given.items()], states)
    for old, new in given.items():
        new.name, new.extras = old.name, old.extras
    return signature


def _signature(edit: Editor, key: str, inputs: _Named, outputs: _Named) -> Signature:
    """A graph of the new ops behind the outputs. Each output is a tensor of its own, which an op writes."""
    model, results = edit.model, {}
    for name, value in outputs:
        results[value if value.producer and value not in results else edit.reshape_op(value, value.shape)] = name
    graph = assembled(Graph(key), (value for _, value in inputs), list(results))
    graph.id, model.next_graph_id = model.next_graph_id, model.next_graph_id + 1
    for op in graph.ops:
        op.id = model.new_id()
    for value in graph.values():
        value.id, value.declared = model.new_id(), value.declared if value.buffer else Declared.of(value.shape)
    for name, value in inputs:
        value.name = name
    for value, name in results.items():
        value.name = f"{name}_next"
    return Signature(key, graph, inputs, [(name, value) for value, name in results.items()])


def _put_in_place(model: Model, graph: Graph, signatures: list[Signature]) -> None:
    """The first step is the old graph, to whatever refers to that."""
    first = signatures[0].graph
    graph.name, graph.inputs, graph.outputs, graph.ops = first.name, first.inputs, first.outputs, first.ops
    graph.spare, graph.offsets, graph.extras = [], {}, None
    signatures[0].graph = graph
    model.graphs += [each.graph for each in signatures[1:]]
    model.signatures = [*signatures, *(each for each in model.signatures if each.graph is not graph)]


def _in_steps(model: Model, entry: int, inputs: Mapping[int, str], outputs: _Named, run: Run) -> Run:
    driver = Driver(model, run, {name: dims.example(value.shape) for name, value in outputs})

    def call(called: int, given: Tensors) -> Tensors:
        if called != entry:
            return run(called, given)
        results = driver({inputs[key]: array for key, array in given.items()})
        return {value.id: results[name] for name, value in outputs}

    return call


def _sentences(
    wanted: Streaming, steps: Sequence[Step], inputs: Mapping[Value, str], start: Signature | None
) -> Iterator[str]:
    first = steps[0]
    line = first.line
    streamed = ", ".join(repr(printable(name)) for value, name in inputs.items() if value in line.paces)
    keys = " or ".join(names.step_name(step.chunk) for step in steps)
    yield f"Call {keys} with that many next positions of {streamed}. It gives the outputs for those positions."
    if first.states:
        count = len(first.states)
        yield f"Pass each of its {count} outputs named {names.STATE}* to the input of that name in the next call."
    if start:
        taken = ", ".join(repr(printable(name)) for name, _ in start.inputs)
        call = f"{names.START}, which takes {taken}" if taken else names.START
        yield f"Begin each sequence with {call}. States that it does not give start as zeros."
    elif first.states:
        are_quantized = any(state.first for state in first.states)
        yield f"Begin each sequence with {'each state at its zero point' if are_quantized else 'zeros in all states'}."
    if first.has_position:
        yield f"A sequence has at most {line.length} positions. {_past_the_end(wanted, first)}"


def _past_the_end(wanted: Streaming, step: Step) -> str:
    if wanted.checks_indices:
        return "LiteRT fails on a step beyond them."
    if any(value.dtype is DType.FLOAT32 and value.rank for value in step.outputs):
        return "A step beyond them fails, or gives NaN."
    return f"Integer outputs cannot show a step beyond them: {names.POSITION} then comes back above that number."
