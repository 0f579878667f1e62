"""A WHILE, slot by slot: what it carries, what its counters do, and making it again with changes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from service.analysis.subgraphs import Copier, assembled, blank
from service.ir.builder import Builder, CannotBuild
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.shapes import Unknown
from service.ir.types import Array, DType

Known = dict[Value, Array]
_COUNTER_TYPES = (DType.INT32, DType.INT64, DType.BOOL)
_LARGEST_COUNTER = 16


def upstream(values: Iterable[Value]) -> set[Value]:
    found = list(values)
    seen = set(found)
    for value in found:
        fresh = [each for each in (value.producer.inputs if value.producer else ()) if each not in seen]
        seen.update(fresh)
        found += fresh
    return seen


def _is_counter(value: Value) -> bool:
    return value.dtype in _COUNTER_TYPES and value.quant is None and value.is_static and value.size <= _LARGEST_COUNTER


class _Counting:
    """Runs the part of a subgraph that works on small integers."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ops = [op for op in graph.schedule() if op.plain and len(op.outputs) == 1 and _is_counter(op.output)]
        fixed = ((value, value.contents) for value in graph.values() if _is_counter(value))
        self.fixed = {value: data for value, data in fixed if data is not None and data.dtype != object}

    def __call__(self, given: Sequence[Array | None]) -> Known:
        known = self.fixed | {v: array for v, array in zip(self.graph.inputs, given, strict=True) if array is not None}
        for op in self.ops:
            operands = [value for value in op.inputs if value is not ABSENT]
            if op.spec.evaluate and not op.activation and all(value in known for value in operands):
                try:
                    with np.errstate(all="raise"):
                        result = np.asarray(op.spec.evaluate(op, *(known[value] for value in operands)))
                except (Unknown, ArithmeticError, IndexError, ValueError):
                    continue
                known[op.output] = result.astype(op.output.dtype.numpy).reshape(op.output.shape)  # type: ignore[arg-type]
        return known


class Loop:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.condition, self.body = op.graphs
        self.slots = range(len(op.inputs))

    def is_invariant(self, slot: int) -> bool:
        return self.body.outputs[slot] is self.body.inputs[slot]

    def needed(self) -> set[int]:
        """The slots that the condition or a used result depends on."""
        read = upstream(self.condition.outputs)
        slots = {s for s in self.slots if self.condition.inputs[s] in read}
        slots |= {s for s, value in enumerate(self.op.outputs) if value.users or value.is_output}
        while True:
            read = upstream(self.body.outputs[slot] for slot in slots)
            more = {slot for slot in self.slots if self.body.inputs[slot] in read} - slots
            if not more:
                return slots
            slots |= more

    def _first_state(self) -> list[Array | None]:
        return [value.data if _is_counter(value) else None for value in self.op.inputs]

    def surely_runs(self) -> bool:
        """Whether counters alone decide that there is a first turn."""
        going = _Counting(self.condition)(self._first_state()).get(self.condition.outputs[0])
        return going is not None and going.size == 1 and bool(going.item())

    def turns(self, most: int) -> list[Known] | None:
        """What is known in the body on each turn, if counters alone end the loop within `most` turns."""
        condition, body = _Counting(self.condition), _Counting(self.body)
        state = self._first_state()
        turns: list[Known] = []
        while len(turns) <= most:
            going = condition(state).get(self.condition.outputs[0])
            if going is None or going.size != 1:
                return None
            if not going.item():
                return turns
            turns.append(body(state))
            state = [turns[-1].get(value) for value in self.body.outputs]
        return None

    def rebuilt(
        self,
        build: Builder,
        kept: Collection[int],
        fixed: Mapping[int, Value] | None = None,
        carried: Mapping[Value, Value] | None = None,
        edit: Callable[[Copier], None] | None = None,
    ) -> dict[Value, Value]:
        """The loop with the `kept` slots alone.

        The `fixed` slots are constants inside. `carried` maps tensors of the body to outer ones that stand in for
        them, each in a new slot. `edit` may enter more stand-ins before the body is copied.
        """
        slots, fixed, carried = sorted(kept), fixed or {}, carried or {}
        if not slots:
            raise CannotBuild("the loop would carry nothing")
        graphs = []
        for graph in (self.condition, self.body):
            inputs = {graph.inputs[slot]: blank(graph.inputs[slot]) for slot in slots}
            extra = {inner: blank(inner) for inner in carried}
            copy = Copier(inputs | extra | {graph.inputs[slot]: blank(value) for slot, value in fixed.items()})
            if graph is self.body and edit is not None:
                edit(copy)
            results = [copy(graph.outputs[slot]) for slot in slots] if graph is self.body else [copy(graph.outputs[0])]
            results += list(extra.values()) if graph is self.body else []
            graphs.append(assembled(graph, [*inputs.values(), *extra.values()], results))
        operands = [*(self.op.inputs[slot] for slot in slots), *carried.values()]
        like = [*(self.op.outputs[slot] for slot in slots), *carried.values()]
        made = build.several(Kind.WHILE, operands, like, dict(self.op.options), tuple(graphs))
        return {self.op.outputs[slot]: result for slot, result in zip(slots, made.outputs, strict=False)}
