"""Models, graphs, ops and values. Values know their producer and users, so edits cost what they touch."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from service.ir import dims, shapes
from service.ir.dims import Shape
from service.ir.kinds import Kind
from service.ir.table import OPAQUE, TABLE, Spec, Trait
from service.ir.types import Array, Buffer, DType, Options, Quant


class Declared(NamedTuple):
    """What the file says of a tensor's shape. Inference has the last word; this is what gets written back."""

    shape: tuple[int, ...]
    signature: tuple[int, ...] = ()
    has_rank: bool = True
    names: tuple[str, ...] = ()
    """For an input that came from ONNX, each dimension's name, if any. Its stored sizes are then all made up."""

    @staticmethod
    def of(shape: Shape) -> Declared:
        signature = tuple(dim if isinstance(dim, int) else -1 for dim in shape)
        return Declared(tuple(max(size, 0) for size in dims.example(shape)), signature if -1 in signature else ())

    @property
    def ranked(self) -> bool:
        return self.has_rank or bool(self.shape)


@dataclass(eq=False, slots=True, repr=False)
class Value:
    dtype: DType
    shape: Shape = ()
    quant: Quant | None = None
    buffer: Buffer | None = None
    name: str = ""
    id: int = -1
    """Stable across rewrites and replays: a value that keeps its id keeps its contents."""
    ranked: bool = True
    is_output: bool = False
    variable: bool = False
    exotic: bool = False
    """Sparse, blockwise, stored elsewhere or malformed: ops that touch it are left alone."""
    known: Array | None = None
    """The contents of a small computed tensor, where inference found them. Entries may be dynamic sizes."""
    declared: Declared | None = None
    extras: Any = None
    """What the format needs to write the tensor back whole."""
    producer: Op | None = None
    users: dict[Op, None] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"%{self.id}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, with dynamic dimensions at their stored size."""
        return math.prod(dims.example(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.bits // 8

    @property
    def is_static(self) -> bool:
        return self.ranked and dims.Dynamic not in map(type, self.shape)

    @property
    def data(self) -> Array | None:
        """The contents of a readable constant."""
        if self.buffer is None or self.exotic or self.variable or self.dtype.numpy is None:
            return None
        return np.ndarray(dims.example(self.shape), self.dtype.numpy, self.buffer.bytes)

    @property
    def contents(self) -> Array | None:
        return self.known if self.buffer is None else self.data

    @property
    def is_weight(self) -> bool:
        """A constant, or one that is only unpacked from its storage type."""
        value = self
        while value.producer is not None and value.producer.has(Trait.UNPACKS) and not value.producer.defect:
            value = value.producer.inputs[0]
        return value.buffer is not None and not value.variable

    @property
    def sole_user(self) -> Op | None:
        return next(iter(self.users)) if len(self.users) == 1 and not self.is_output else None

    def made_by(self, *wanted: Kind | Trait) -> Op | None:
        """The producer, if rules may look into it and it is of a wanted kind or has a wanted trait."""
        op = self.producer
        if op is not None and op.plain and (op.kind in wanted or not op.spec.traits.isdisjoint(wanted)):
            return op
        return None

    def made_only_for_its_user_by(self, *wanted: Kind | Trait) -> Op | None:
        """As `made_by`, and nothing else reads the value, so the producer goes when its user does."""
        return self.made_by(*wanted) if self.sole_user else None

    def same_elements(self, other: Value) -> bool:
        return self.dtype is other.dtype and self.quant == other.quant


ABSENT = Value(DType.UNKNOWN, name="none")
"""Stands for an optional operand that is left out."""


@dataclass(eq=False, slots=True, repr=False)
class Op:
    kind: Kind
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    options: Options = field(default_factory=Options)
    graphs: tuple[Graph, ...] = ()
    version: int = 1
    custom_name: str = ""
    id: int = -1
    position: int = 0
    """Where it would like to stand in the execution order."""
    ordered: bool = False
    """It has effects, or may have: it keeps its turn and is never merged or removed."""
    plain: bool = True
    """Rules may match it: it is known, pure and sound, and its tensors are ranked and ordinary."""
    defect: str = ""
    is_clone: bool = False
    """It is a subgraph's op, repeated elsewhere by the rewrite that is being judged."""
    device: str = ""
    """Where it is pinned or placed. What replaces it stays there."""
    extras: Any = None
    spec: Spec = field(init=False)

    def __post_init__(self) -> None:
        self.spec = TABLE.get(self.kind, OPAQUE)

    def __repr__(self) -> str:
        return f"{self.label}#{self.id}"

    @property
    def label(self) -> str:
        return f"{self.kind.name}:{self.custom_name}" if self.custom_name else self.kind.name

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def data_inputs(self) -> tuple[Value, ...]:
        """The operands that carry elements, as opposed to axes, shapes and indices."""
        return self.inputs[self.spec.data]

    @property
    def input(self) -> Value:
        return self.data_inputs[0]

    @property
    def activation(self) -> int:
        return int(self.options["fused_activation_function"])

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes that it works along, counted from the front. Raises `shapes.Unknown` if they are computed."""
        return shapes.axes(self)

    @property
    def axis(self) -> int:
        return self.axes[0]

    def has(self, trait: Trait) -> bool:
        return trait in self.spec.traits

    @property
    def unpacks_weights(self) -> bool:
        return self.has(Trait.UNPACKS) and any(value.is_weight for value in self.outputs)

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index] is not ABSENT else None


class Cycle(Exception):
    def __init__(self, ops: list[Op]) -> None:
        self.ops = ops


@dataclass(eq=False, repr=False)
class Graph:
    name: str = ""
    id: int = -1
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    ops: dict[Op, None] = field(default_factory=dict)
    """In no particular order; see `schedule`."""
    spare: list[Value] = field(default_factory=list)
    """Tensors of the file that nothing refers to."""
    offsets: dict[Value, int] = field(default_factory=dict)
    """Each tensor's place in an arena, for the ops and their order as they are."""
    extras: Any = None

    def add(self, op: Op) -> None:
        self.ops[op] = None
        for value in op.inputs:
            if value is not ABSENT:
                value.users[op] = None
        for value in op.outputs:
            if value is not ABSENT:
                value.producer = op

    def remove(self, op: Op) -> None:
        del self.ops[op]
        for value in op.inputs:
            value.users.pop(op, None)
        for value in op.outputs:
            value.producer = None

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        for value in self.outputs:
            value.is_output = False
        self.outputs = list(outputs)
        for value in self.outputs:
            value.is_output = True

    def values(self) -> Iterator[Value]:
        operands = itertools.chain.from_iterable(op.inputs + op.outputs for op in self.ops)
        found = dict.fromkeys(itertools.chain(self.inputs, operands, self.outputs))
        return (value for value in found if value is not ABSENT)

    def dependencies(self) -> dict[Op, list[Op]]:
        """The ops by position, each with those that must run before it: its operands' makers, and earlier effects."""
        found = {}
        last_effect: list[Op] = []
        for op in sorted(self.ops, key=lambda op: (op.position, op.id)):
            read = (value for value in op.inputs if not (value.variable and op.ordered))
            found[op] = [value.producer for value in read if value.producer and value.producer in self.ops]
            if op.ordered:
                found[op] += last_effect
                last_effect = [op]
        return found

    def schedule(self) -> list[Op]:
        """The ops by position, each held back until those that it depends on are done."""
        dependencies = self.dependencies()
        wanted = list(dependencies)
        turn = {op: index for index, op in enumerate(wanted)}
        waiting = list(map(len, dependencies.values()))
        followers: list[list[int]] = [[] for _ in wanted]
        for index, earlier in enumerate(dependencies.values()):
            for other in earlier:
                followers[turn[other]].append(index)
        ready = [index for index, count in enumerate(waiting) if count == 0]
        order = []
        while ready:
            index = heapq.heappop(ready)
            order.append(wanted[index])
            for follower in followers[index]:
                waiting[follower] -= 1
                if waiting[follower] == 0:
                    heapq.heappush(ready, follower)
        if len(order) < len(wanted):
            raise Cycle([op for op, count in zip(wanted, waiting, strict=True) if count])
        return order

    def reorder(self, order: Iterable[Op]) -> None:
        self.offsets = {}
        for position, op in enumerate(order):
            op.position = position


def redirect_users(old: Value, new: Value) -> None:
    for user in old.users:
        user.inputs = tuple(new if value is old else value for value in user.inputs)
    new.users.update(old.users)
    old.users = {}


def redirect_producer(old: Value, new: Value) -> None:
    """Have the op that writes `old` write `new` in its place."""
    op = old.producer
    assert op is not None
    op.outputs = tuple(new if value is old else value for value in op.outputs)
    old.producer, new.producer = None, op


@dataclass(eq=False)
class Signature:
    key: str
    graph: Graph
    inputs: list[tuple[str, Value]]
    outputs: list[tuple[str, Value]]


@dataclass(eq=False, repr=False)
class Model:
    graphs: list[Graph] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)
    metadata: list[tuple[str, Buffer]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    untouchable: list[str] = field(default_factory=list)
    """Why writing this model back would lose or change something. Such a model is returned as it came."""
    edited: bool = False
    assumed: dict[Value, Shape] = field(default_factory=dict)
    """Shapes that inference gives some inputs, more general than those that the file declares. They are not written."""
    extras: Any = None
    next_id: int = 0
    next_graph_id: int = 0

    def new_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1

    def entries(self) -> list[Graph]:
        """The graphs that an app calls."""
        return list(dict.fromkeys([self.graphs[0], *(signature.graph for signature in self.signatures)]))

    def ops(self) -> Iterator[Op]:
        return (op for graph in self.graphs for op in graph.ops)

    def custom_ops(self) -> list[Op]:
        return [op for op in self.ops() if op.kind is Kind.CUSTOM]

    def input_names(self, graph: Graph, value: Value) -> list[str]:
        """What a caller may call an input: its name in each signature, or its tensor's name."""
        signed = (name for s in self.signatures if s.graph is graph for name, named in s.inputs if named is value)
        return list(dict.fromkeys([*signed, value.name]))


def reachable(roots: Iterable[Graph]) -> list[Graph]:
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for graph in found:
        for callee in (callee for op in graph.ops for callee in op.graphs):
            if callee not in seen:
                seen.add(callee)
                found.append(callee)
    return found
