"""The one builder with which every change of interface edits a graph."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from service.analysis.axes import RESIZES
from service.errors import InvalidOption
from service.ir import dims, fold, shapes
from service.ir.builder import Builder, CannotBuild, new_ops
from service.ir.dims import Dim, Dynamic, Shape, Symbol
from service.ir.graph import (
    ABSENT,
    Declared,
    Graph,
    Model,
    Op,
    Signature,
    Value,
    reachable,
    redirect_producer,
    redirect_users,
)
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.text import printable
from service.ir.types import Options
from service.ir.validate import describe
from service.ir.versions import lowest_version

_OF_TWO_SIZES = {"add": Kind.ADD, "div": Kind.FLOOR_DIV, "broadcast": Kind.MAXIMUM}


class Editor(Builder):
    """What it makes from constants is a constant, and its shapes may hold any sizes that the inputs determine."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.model, self.graph = model, graph
        self.sized_by = list(graph.inputs)
        """The tensors from which dynamic sizes are read when the model runs."""
        self._sizes: dict[Dim | Shape, Value] = {}

    @property
    def signatures(self) -> list[Signature]:
        return [each for each in self.model.signatures if each.graph is self.graph]

    def _folded(self, op: Op) -> Value:
        is_constant = all(value.buffer is not None or value is ABSENT for value in op.inputs)
        results = fold.evaluate(op) if op.plain and is_constant and not op.has(Trait.UNPACKS) else None
        return self.constant(results[0], quant=op.output.quant) if results else op.output

    def sizes(self, shape: Sequence[Dim]) -> Value:
        """The sizes as a vector, which is computed if any of them is dynamic."""
        if (numbers := dims.static(shape)) is not None:
            return self.ints(numbers)
        if (key := tuple(shape)) not in self._sizes:
            self._sizes[key] = self.concatenate(list(map(self.size, shape)), 0)
        return self._sizes[key]

    def size(self, dim: Dim) -> Value:
        """As a vector of one element. LiteRT joins those while it plans memory, and packs scalars only in a run."""
        if not isinstance(dim, Dynamic):
            return self.ints([dim])
        if dim not in self._sizes:
            self._sizes[dim] = self._read(dim) or self._computed(dim)
        return self._sizes[dim]

    def _read(self, dim: Dynamic) -> Value | None:
        for value in (value for value in self.sized_by if dim in value.shape):
            at = value.shape.index(dim)
            bounds = map(self.ints, ([at], [at + 1], [1]))
            return self.op(Kind.STRIDED_SLICE, self.shape_of(value), *bounds)
        return None

    def _computed(self, dim: Dynamic) -> Value:
        first, *others = dim.symbols
        if others or dim.factor != 1:
            return self.op(Kind.MUL, self.size(Dynamic(1, (first,))), self.size(dim // Dynamic(1, (first,))))
        return self._derived(first)

    def _derived(self, symbol: Symbol) -> Value:
        if symbol.step:
            made, (offset, divisor) = self.size(symbol.arguments[0]), symbol.step
            made = self.op(Kind.ADD, made, self.ints(offset)) if offset else made
            return self.op(Kind.FLOOR_DIV, made, self.ints(divisor)) if divisor > 1 else made
        if symbol.label not in _OF_TWO_SIZES:
            raise CannotBuild("it needs a size that is known only in the middle of a run")
        made, *others = map(self.size, symbol.arguments)
        for other in others:
            made = self.op(_OF_TWO_SIZES[symbol.label], made, other)
        return made

    def shaped(self, kind: Kind, operands: Sequence[Value], like: Value, shape: Sequence[Dim], **options: Any) -> Value:
        """An op whose result has this shape, which inference may know only in other words."""
        result = self.op(kind, *operands, like=Value(like.dtype, tuple(shape), like.quant), **options)
        result.shape = tuple(shape)
        return result

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        """No later rule can merge two reshapes whose shapes are computed, so it looks through those that it made."""
        while tuple(shape) != value.shape and _is_new(value) and (earlier := value.made_by(Trait.RESHAPES)):
            value = earlier.input
        return super().reshape(value, shape)

    def reshape_op(self, value: Value, shape: Sequence[Dim]) -> Value:
        if sum(isinstance(dim, Dynamic) for dim in shape) < 2:
            return super().reshape_op(value, shape)
        # XNNPACK takes an EXPAND_DIMS, and no computed shape.
        for axis in (at for at, dim in enumerate(shape) if dim == 1 and (*shape[:at], *shape[at + 1 :]) == value.shape):
            return self.op(Kind.EXPAND_DIMS, value, self.ints(axis))
        return self.shaped(Kind.RESHAPE, [value, self.sizes(shape)], value, shape)

    def broadcast(self, value: Value, shape: Sequence[Dim]) -> Value:
        if tuple(shape) == value.shape:
            return value
        return self.shaped(Kind.BROADCAST_TO, [value, self.sizes(shape)], value, shape)

    def indexed(self, value: Value, parts: Mapping[int, slice], shape: Sequence[Dim]) -> Value:
        """These parts of some axes, in a shape that may have dropped or added axes of size 1."""
        if value.is_static:
            ranges = {axis: range(dims.example(value.shape)[axis])[part] for axis, part in parts.items()}
            return self.reshape(self.slice(value, ranges), shape)
        part = self.strided_slice(value, parts) if parts else value
        if part is not value and part.rank == len(shape):
            part.shape = tuple(shape)
        return self.reshape(part, shape)

    def repeat(
        self, op: Op, operands: Sequence[Value], new_shapes: Sequence[Shape], **changes: object
    ) -> tuple[Value, ...]:
        """The results of the same op on other operands, be it one that the op table does not know."""
        results = tuple(
            Value(value.dtype, shape, value.quant) for value, shape in zip(op.outputs, new_shapes, strict=True)
        )
        made = replace(op, inputs=tuple(operands), outputs=results, options=Options(op.options | changes), id=-1)
        if (version := lowest_version(made)) > lowest_version(op):
            made.version = max(version, op.version)
        for value in results:
            value.producer = made
        return results

    def resized(self, op: Op, operands: Sequence[Value], new_shapes: Sequence[Shape]) -> Sequence[Value] | None:
        """As `repeat`, for an op that is told the shape of its result. None for any other."""
        kind, shape = op.kind, new_shapes[0]
        if op.has(Trait.RESHAPES):
            return [self.reshape(operands[0], shape)]
        if kind is Kind.BROADCAST_TO or (kind is Kind.TILE and _only_spreads(op)):
            return [self.broadcast(operands[0], shape)]
        if kind is Kind.TILE:
            counts = [whole // part for whole, part in zip(shape, operands[0].shape, strict=True)]
            return self.repeat(op, [operands[0], self.sizes(counts)], new_shapes)
        if kind in RESIZES:
            return self.repeat(op, [operands[0], self.sizes(shape[1:3])], new_shapes)
        if kind is Kind.TRANSPOSE_CONV:
            return self.repeat(op, [self.sizes(shape), *operands[1:]], new_shapes)
        return None

    def fresh(self, name: str, like: Value) -> Value:
        """A new tensor for the interface."""
        declared = Declared.of(like.shape)
        return Value(like.dtype, like.shape, like.quant, name=name, id=self.model.new_id(), declared=declared)

    def add_input(self, value: Value) -> None:
        self.graph.inputs.append(value)
        for signature in self.signatures:
            signature.inputs.append((value.name, value))

    def add_output(self, value: Value) -> None:
        self.graph.set_outputs([*self.graph.outputs, value])
        for signature in self.signatures:
            signature.outputs.append((value.name, value))

    def drop_input(self, value: Value) -> None:
        self.graph.inputs = [each for each in self.graph.inputs if each is not value]
        for signature in self.signatures:
            signature.inputs = [(name, each) for name, each in signature.inputs if each is not value]

    def drop_output(self, value: Value) -> None:
        self.graph.set_outputs([each for each in self.graph.outputs if each is not value])
        for signature in self.signatures:
            signature.outputs = [(name, each) for name, each in signature.outputs if each is not value]

    def _adopt(self, ops: Iterable[Op]) -> None:
        for op in ops:
            op.id = op.id if op.id >= 0 else self.model.new_id()
            if op.position < 0:
                op.position = max((value.producer.position for value in op.inputs if value.producer), default=-1)
            for value in (each for each in op.inputs + op.outputs if each.id < 0 and each is not ABSENT):
                value.id = self.model.new_id()
            self.graph.add(op)
        self.model.edited = True

    def connect(self, made: Value, result: Value) -> None:
        """Have `result`, which nothing writes, hold what `made` does."""
        made = made if _is_new(made) else self._own_copy(made)
        added = new_ops([made])
        redirect_producer(made, result)
        self._adopt(added)

    def _own_copy(self, value: Value) -> Value:
        shape = self.sizes(value.shape) if value.is_static else self.shape_of(value)
        return self.several(Kind.RESHAPE, [value, shape] if value.rank else [value], [value], {}).output

    def reform_input(self, value: Value, form: Value, to_inner: Callable[[Value], Value]) -> None:
        """Give an input the type and shape of `form`. `to_inner` makes of it what the graph has read so far."""
        inner = self._inner(value, "_inner")
        _take_form(value, form)
        self.connect(to_inner(value), inner)

    def reform_output(self, value: Value, from_inner: Callable[[Value], Value], suffix: str = "_inner") -> None:
        """Make an output something that is computed from what it was. It keeps its name and id."""
        inner = self._inner(value, suffix)
        redirect_producer(value, inner)
        _take_form(value, made := from_inner(inner))
        self.connect(made, value)

    def _inner(self, value: Value, suffix: str) -> Value:
        inner = Value(value.dtype, value.shape, value.quant, name=value.name + suffix, id=self.model.new_id())
        redirect_users(value, inner)
        return inner

    def substitute(self, made: Mapping[Value, Value]) -> None:
        """Put new tensors in the places of old ones. They take over their ids and names, as do the ops behind them."""
        heirs: dict[Value, Value] = {}
        for old, new in made.items():
            is_free = new not in heirs and (_is_new(new) or old.producer is None)
            if is_free or old.is_output:
                heirs[new if is_free else self._own_copy(new)] = old
        places = {**made, **{old: new for new, old in heirs.items()}}
        added = new_ops(places.values())
        for new, old in heirs.items():
            new.id, new.name, new.extras = old.id, old.name, old.extras
            if new.producer and old.producer and new.producer.kind is old.producer.kind:
                new.producer.id = old.producer.id
        for op in dict.fromkeys(filter(None, (old.producer for old in made))):
            self.graph.remove(op)
        self._adopt(added)
        for old, new in places.items():
            redirect_users(old, new)
        self.graph.inputs = [places.get(value, value) for value in self.graph.inputs]
        self.graph.set_outputs([places.get(value, value) for value in self.graph.outputs])
        for signature in self.signatures:
            signature.inputs = [(name, places.get(value, value)) for name, value in signature.inputs]
            signature.outputs = [(name, places.get(value, value)) for name, value in signature.outputs]

    def prune(self, keeps_effects: bool = True) -> None:
        """Remove the ops that no output needs, and the subgraphs that only they call.

        Without `keeps_effects`, the ops that write variables stay only if an op that stays has state.
        """
        order = self.graph.schedule()
        kept = _needed(order, self.graph.outputs, lambda op: op.ordered and keeps_effects)
        if any(op.ordered for op in kept) and not keeps_effects:
            kept = _needed(order, self.graph.outputs, lambda op: op.ordered and not op.outputs)
        for op in (op for op in order if op not in kept):
            self.graph.remove(op)
        used = set(reachable(self.model.entries()))
        self.model.graphs = [graph for graph in self.model.graphs if graph in used]


def _needed(order: Sequence[Op], outputs: Iterable[Value], is_root: Callable[[Op], bool]) -> set[Op]:
    values, ops = set(outputs), set()
    for op in reversed(order):
        if is_root(op) or not values.isdisjoint(op.outputs):
            values.update(op.inputs)
            ops.add(op)
    return ops


def _only_spreads(tile: Op) -> bool:
    return all(1 in pair for pair in zip(tile.input.shape, shapes.numbers(tile.inputs[1]), strict=True))


def _is_new(value: Value) -> bool:
    return value.id < 0 and value.producer is not None and value.producer.id < 0


def _take_form(value: Value, form: Value) -> None:
    if not value.same_elements(form):
        value.extras = None
    value.dtype, value.quant, value.shape, value.declared = form.dtype, form.quant, form.shape, Declared.of(form.shape)


def editors(model: Model) -> list[Editor]:
    return [Editor(model, graph) for graph in model.entries()]


def as_it_was(value: Value) -> Value:
    """A copy that later edits leave alone. It still leads to the ops that made the tensor."""
    return copy.copy(value)


def settle(model: Model, option: str) -> None:
    """Infer the shapes of an edited model anew. Raises `InvalidOption` if an op no longer fits its operands."""
    sound = [(graph, op) for graph in model.graphs for op in graph.ops if not op.defect]
    infer(model)
    for graph, op in ((graph, op) for graph, op in sound if op.defect):
        raise InvalidOption(
            f"The model does not work with that {printable(option)}. {describe(graph, op)}: {op.defect}."
        )
