"""Changes to a model's inputs and outputs that a caller asks for. Each returns what the app must now do otherwise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from service.errors import InvalidOption
from service.ir import dims
from service.ir.builder import Builder, CannotBuild
from service.ir.graph import Declared, Graph, Model, Op, Value, reachable, redirect_producer, redirect_users
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.text import printable, type_text
from service.ir.types import Array, DType

STATE_IN, STATE_OUT = "_in", "_out"
_RANK = 4


Entry = slice | int | str
"""What is taken along one axis. A string names the input that gives the position."""


@dataclass(frozen=True)
class Selection:
    """The part of an output that is kept, with an entry for each axis."""

    entries: tuple[Entry, ...]

    def of(self, whole: Array, inputs: Mapping[str, Array]) -> Array:
        """The same part of an array, as numpy takes it. `inputs` holds the positions by name."""
        return whole[(*(int(inputs[each][0]) if isinstance(each, str) else each for each in self.entries), ...)]


@dataclass(frozen=True)
class Note:
    """One thing that the app must now do otherwise."""

    sentence: str
    initial_state: Mapping[str, float] = field(default_factory=dict)
    """A new input that was a variable, by name, with the number that fills it for the first call."""
    selections: Mapping[int, Selection] = field(default_factory=dict)
    """An output that is now a part of what it was, by id, with that part."""


Conversion = Callable[[Value, Value], Value]
"""Makes, from a tensor, one that is like another."""


def narrow(model: Model) -> list[Note]:
    def outer(value: Value) -> Value | None:
        return Value(DType.INT32, value.shape) if value.dtype is DType.INT64 and value.quant is None else None

    return list(_converted(model, outer, lambda value, like: Builder().op(Kind.CAST, value, like=like)))


def flatten(model: Model) -> list[Note]:
    def outer(value: Value) -> Value | None:
        shape = (dims.product(value.shape[: 1 - _RANK]), *value.shape[1 - _RANK :])
        return Value(value.dtype, shape, value.quant) if value.rank > _RANK else None

    return list(_converted(model, outer, lambda value, like: Builder().reshape_op(value, like.shape)))


def quantize(model: Model) -> list[Note]:
    notes = []
    for graph in model.entries():
        for value in dict.fromkeys(graph.inputs + graph.outputs):
            op = value.sole_user if value.producer is None else value.made_by(Kind.DEQUANTIZE)
            if op is None or value.dtype is not DType.FLOAT32 or op.kind not in (Kind.QUANTIZE, Kind.DEQUANTIZE):
                continue
            is_input = value.producer is None
            inner = op.output if is_input else op.input
            if inner.quant is None or inner.is_output or inner.producer is None or (value.users and not is_input):
                continue
            side = "Input" if is_input else "Output"
            notes.append(_retyped(side, value, inner))
            graph.remove(op)
            value.dtype, value.quant, value.extras = inner.dtype, inner.quant, None
            redirect_users(inner, value)
            if not is_input:
                redirect_producer(inner, value)
            model.edited = True
    infer(model)
    return notes


def _retyped(side: str, old: Value, new: Value) -> Note:
    return Note(f"{side} {printable(old.name)!r} is {type_text(new)}, and was {type_text(old)}.")


def _converted(model: Model, outer: Callable[[Value], Value | None], convert: Conversion) -> Iterator[Note]:
    for graph in model.entries():
        for value in dict.fromkeys(graph.inputs + graph.outputs):
            wanted = outer(value) if value.ranked and value.buffer is None else None
            if wanted is None:
                continue
            side = "Input" if value.producer is None else "Output"
            yield _retyped(side, value, wanted)
            inner = Value(value.dtype, value.shape, value.quant, name=f"{value.name}_inner", id=model.new_id())
            redirect_users(value, inner)
            if value.producer is not None:
                redirect_producer(value, inner)
            value.dtype, value.shape, value.declared = wanted.dtype, wanted.shape, Declared.of(wanted.shape)
            _connect(model, graph, convert, *((value, inner) if side == "Input" else (inner, value)))
    infer(model)


def _connect(model: Model, graph: Graph, convert: Conversion, source: Value, result: Value) -> None:
    try:
        op = convert(source, result).producer
    except CannotBuild as error:
        raise InvalidOption(f"io cannot change {printable(source.name)!r}: {error}. Pin it with shape=.") from error
    assert op is not None
    op.outputs, op.id, op.position = (result,), model.new_id(), source.producer.position if source.producer else -1
    for operand in op.inputs[1:]:
        operand.id = model.new_id()
    graph.add(op)
    model.edited = True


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
    notes = [note for graph in model.entries() for note in _state_of(model, graph, initial)]
    for graph in model.entries():
        for op in list(graph.ops):
            only_assigns = op in starters and all(
                inner.kind in (Kind.VAR_HANDLE, Kind.ASSIGN_VARIABLE) or not inner.ordered for inner in op.graphs[0].ops
            )
            if notes and (only_assigns or (op.kind is Kind.VAR_HANDLE and not op.output.users)):
                graph.remove(op)
    infer(model)
    return notes


def _state_of(model: Model, graph: Graph, initial: dict[str, Value]) -> Iterator[Note]:
    current: dict[str, Value] = {}
    given: dict[str, Value] = {}
    signatures = [signature for signature in model.signatures if signature.graph is graph]

    def copy(source: Value, like: Value) -> Value:
        return Builder().reshape_op(source, like.shape)

    def fresh(name: str, like: Value) -> Value:
        return Value(like.dtype, like.shape, like.quant, name=name, id=model.new_id(), declared=Declared.of(like.shape))

    for op in _accesses(graph):
        name = _variable(op.inputs[0])
        graph.remove(op)
        if op.kind is Kind.ASSIGN_VARIABLE:
            current[name] = op.inputs[1]
            continue
        if name not in current:
            current[name] = given[name] = fresh(name + STATE_IN, op.output)
            graph.inputs.append(given[name])
            for signature in signatures:
                signature.inputs.append((given[name].name, given[name]))
            start, new_name = _start(initial.get(name)), given[name].name
            sentence = f"Input {printable(new_name)!r} is new, {type_text(op.output)}."
            yield Note(f"{sentence} Fill it with {start} for the first call.", {new_name: start})
        _connect(model, graph, copy, current[name], op.output)
    for name, value in current.items():
        if value is not given.get(name):
            _connect(model, graph, copy, value, result := fresh(name + STATE_OUT, value))
            graph.set_outputs([*graph.outputs, result])
            for signature in signatures:
                signature.outputs.append((result.name, result))
            taken_as = printable(name + STATE_IN)
            yield Note(f"Output {printable(result.name)!r} is new: pass it as {taken_as!r} on the next call.")


def _start(value: Value | None) -> float:
    data = None if value is None else value.data
    if data is None or not data.size or data.min() != data.max():
        raise InvalidOption("io=state needs variables that start with one number throughout, which the report gives.")
    start: float = data.flat[0]
    return start


CHANGES: dict[str, Callable[[Model], list[Note]]] = {
    "state": state,
    "narrow": narrow,
    "flatten": flatten,
    "quantize": quantize,
}
