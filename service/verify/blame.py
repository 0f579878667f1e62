"""Finding the ops that a back end refuses or miscomputes, by asking it about parts of the graph."""

from collections.abc import Callable, Iterable

from service.ir.form import form
from service.ir.graph import Graph, Model, Op, Value
from service.verify import regions
from service.verify.backend import Answer, State

Ask = Callable[[Model], Answer]
_MOST_SINGLE_OPS = 24


def refused_alone(ask: Ask, graph: Graph, suspects: Iterable[Op]) -> dict[Op, str]:
    """The suspects that the back end also refuses on their own, each with its reason."""
    reasons: dict[str, str | None] = {}
    found = {}
    for op in suspects:
        key = form(op)
        if key not in reasons and len(reasons) < _MOST_SINGLE_OPS and not regions.is_barrier(op):
            cuts = {value.id for value in op.inputs if value.producer and not value.is_weight and value.known is None}
            refusals = ask(regions.region(graph, op.outputs, cuts)).refusals
            reasons[key] = refusals[0].reason if refusals else None
        if (reason := reasons.get(key)) is not None:
            found[op] = reason
    return found


def first_at_fault(ask: Ask, graph: Graph, outputs: list[Value], state: State) -> Op | None:
    """An op behind these outputs whose result is in this state while its operands are not.

    Each step cuts the graph after one op. Exposing a tensor in the whole graph would change how it is compiled.
    """
    order = [op for op in graph.schedule() if op.outputs and not op.output.is_weight]
    culprit, suspects = None, _behind(outputs)
    while left := [op for op in order if op in suspects]:
        op = left[len(left) // 2]
        used = [value for value in op.outputs if value.users or value.is_output]
        if ask(regions.region(graph, used, ())).state is state:
            culprit, suspects = op, (suspects & _behind(used)) - {op}
        else:
            suspects -= _behind(used) | {op}
    return culprit


def _behind(values: Iterable[Value]) -> set[Op]:
    return set(regions.needed_for(values, ())[0])
