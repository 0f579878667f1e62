"""Changes to a model's inputs and outputs that a caller asks for. Each returns what the app must now do otherwise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from service.errors import InvalidOption
from service.ir import dims
from service.ir.builder import Builder, CannotBuild, new_ops
from service.ir.graph import ABSENT, Declared, Graph, Model, Value, redirect_producer, redirect_users
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.origin import Entry, Origin
from service.ir.text import printable, type_text
from service.ir.types import Array, DType

_RANK = 4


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
    transposed: frozenset[int] = frozenset()
    """The ids of the inputs and outputs whose channels were first, and are now last."""
    origins: Mapping[int, Origin] = field(default_factory=dict)
    """An input or output whose axes were cut or rearranged, by id. The model's metadata follows these."""


Conversion = Callable[[Value, Value], Value]
"""Makes, from a tensor, one that is like another."""


def narrow(model: Model) -> list[Note]:
    def outer(value: Value) -> Value | None:
        return Value(DType.INT32, value.shape) if value.dtype is DType.INT64 and value.quant is None else None

    return list(converted(model, outer, lambda value, like: Builder().op(Kind.CAST, value, like=like)))


def flatten(model: Model) -> list[Note]:
    def outer(value: Value) -> Value | None:
        shape = (dims.product(value.shape[: 1 - _RANK]), *value.shape[1 - _RANK :])
        return Value(value.dtype, shape, value.quant) if value.rank > _RANK else None

    def origin(value: Value) -> Origin:
        axes = range(value.rank)
        return Origin.rearranged(value.rank, [axes[: 1 - _RANK], *([axis] for axis in axes[1 - _RANK :])])

    return list(converted(model, outer, lambda value, like: Builder().reshape_op(value, like.shape), origin))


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
    ends = (value for graph in model.entries() for value in graph.inputs + graph.outputs)
    floats = dict.fromkeys(repr(printable(value.name)) for value in ends if value.dtype.is_float)
    if floats and not notes:
        raise InvalidOption(
            f"io=quantize finds no integer graph behind {', '.join(floats)}. For a float model, add quantize=int8 and "
            "send samples; otherwise leave it out."
        )
    return notes + [Note(f"{name} stays float, since no integer graph lies behind it alone.") for name in floats]


def _retyped(side: str, old: Value, new: Value) -> Note:
    return Note(f"{side} {printable(old.name)!r} is {type_text(new)}, and was {type_text(old)}.")


def converted(
    model: Model,
    outer: Callable[[Value], Value | None],
    convert: Conversion,
    origin: Callable[[Value], Origin] | None = None,
) -> Iterator[Note]:
    """Give each input and output the form that `outer` returns for it, if any, by an op that `convert` makes."""
    for graph in model.entries():
        for value in dict.fromkeys(graph.inputs + graph.outputs):
            wanted = outer(value) if value.ranked and value.buffer is None else None
            if wanted is None:
                continue
            side = "Input" if value.producer is None else "Output"
            yield replace(_retyped(side, value, wanted), origins={value.id: origin(value)} if origin else {})
            inner = Value(value.dtype, value.shape, value.quant, name=f"{value.name}_inner", id=model.new_id())
            redirect_users(value, inner)
            if value.producer is not None:
                redirect_producer(value, inner)
            value.dtype, value.quant = wanted.dtype, wanted.quant
            value.shape, value.declared = wanted.shape, Declared.of(wanted.shape)
            connect(model, graph, convert, *((value, inner) if side == "Input" else (inner, value)))
    infer(model)


def connect(model: Model, graph: Graph, convert: Conversion, source: Value, result: Value) -> None:
    """Add the op that makes `result` from `source`, and the new ops behind it."""
    try:
        last = convert(source, result)
    except CannotBuild as error:
        raise InvalidOption(f"io cannot change {printable(source.name)!r}: {error}. Pin it with shape=.") from error
    added = new_ops([last])
    redirect_producer(last, result)
    for op in added:
        op.id, op.position = model.new_id(), max(v.producer.position if v.producer else -1 for v in op.inputs)
        for value in (each for each in op.inputs + op.outputs if each.id < 0 and each is not ABSENT):
            value.id = model.new_id()
        graph.add(op)
    model.edited = True
