"""Finding the ops that a back end refuses or miscomputes, by asking it about parts of the graph."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from service.formats import tflite
from service.ir.graph import Graph, Model, Op, Value
from service.verify import regions
from service.verify.backend import Answer, Backend, CannotAsk, State

_MOST_SINGLE_OPS = 24


def form(op: Op) -> Hashable:
    """All that a back end's verdict on one op is likely to depend on."""
    tensors = tuple((v.dtype, v.shape, v.is_weight, v.producer is None and v.is_weight) for v in op.inputs + op.outputs)
    settings = tuple(bytes(v.buffer.bytes) for v in op.inputs if v.buffer and v.dtype.label == "int32" and v.size <= 16)
    return op.kind, op.custom_name, frozenset(item for item in op.options.items() if item[1]), tensors, settings


def _behind(values: Iterable[Value]) -> set[Op]:
    return set(regions.needed_for(values, ())[0])


class Blame:
    def __init__(self, backend: Backend, scratch: Path) -> None:
        self.backend, self.path = backend, scratch / "part.tflite"

    def _ask(self, part: Model) -> Answer | None:
        tflite.write(part, self.path)
        try:
            return self.backend.ask(part, self.path)
        except CannotAsk:
            return None

    def refused(self, graph: Graph, suspects: Iterable[Op]) -> dict[Op, str]:
        """Those that it also refuses on their own, each with its reason."""
        reasons: dict[Hashable, str | None] = {}
        found = {}
        for op in suspects:
            if form(op) not in reasons and len(reasons) < _MOST_SINGLE_OPS and not regions.is_barrier(op):
                cuts = {v.id for v in op.inputs if v.producer and not v.is_weight and v.known is None}
                answer = self._ask(regions.region(graph, op.outputs, cuts))
                reasons[form(op)] = answer.refusals[0][1] if answer and answer.refusals else None
            if (reason := reasons.get(form(op))) is not None:
                found[op] = reason
        return found

    def first_at_fault(self, graph: Graph, outputs: list[Value], state: State) -> Op | None:
        """An op whose result is in this state while its operands are not.

        Each step cuts the graph after one op. Exposing a tensor in the whole graph would change how it is compiled.
        """
        order = [op for op in graph.schedule() if op.outputs and not op.output.is_weight]
        culprit, suspects = None, _behind(outputs)
        while left := [op for op in order if op in suspects]:
            op = left[len(left) // 2]
            used = [value for value in op.outputs if value.users or value.is_output]
            answer = self._ask(regions.region(graph, used, ()))
            if answer is not None and answer.state is state:
                culprit, suspects = op, (suspects & _behind(used)) - {op}
            else:
                suspects -= _behind(used) | {op}
        return culprit
