"""Parts of a subgraph as models of their own, with inner tensors for outputs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from service.ir.graph import ABSENT, Graph, Model, Op, Value, reachable
from service.ir.kinds import Kind
from service.runtimes.protocol import Call
from service.verify.inputs.feeds import can_feed
from service.verify.subjects import Adapter

_T = TypeVar("_T")


class Probe(NamedTuple):
    """A tensor of the original, and the tensor of the result that should equal it."""

    old: Value
    new: Value


def is_barrier(op: Op) -> bool:
    """Whether a region stops at this op, because it may not run, or not finish, on made-up inputs."""
    return op.ordered or bool(op.defect) or (bool(op.graphs) and op.kind is not Kind.STABLEHLO_COMPOSITE)


def cut_points(before: Graph, after: Graph) -> set[int]:
    """The values behind barriers that both graphs have, and that can be fed."""
    computed = {value.id for op in after.ops for value in op.outputs}
    behind = (value for op in before.ops if is_barrier(op) for value in op.outputs)
    return {value.id for value in behind if value.id in computed and can_feed(value)}


def out_of_reach(graph: Graph, cuts: Collection[int]) -> set[Value]:
    """The values that cannot be computed from the graph's inputs and the cut points alone."""
    lost = {value for value in graph.inputs if not can_feed(value)}
    for op in graph.schedule():
        if is_barrier(op) or not lost.isdisjoint(op.inputs):
            lost.update(value for value in op.outputs if value.id not in cuts and value is not ABSENT)
    return lost


def region(graph: Graph, outputs: Sequence[Value], cuts: Collection[int] | None) -> Model:
    """What computes `outputs`: from `cuts` and the graph's inputs or, with None, the whole graph. It shares the
    graph's ops, so it is only for writing."""
    if cuts is None:
        view = Graph(graph.name, inputs=graph.inputs, outputs=list(outputs), ops=graph.ops)
    else:
        ops, needed = needed_for(outputs, cuts)
        fed = [value for value in graph.inputs if value in needed] + [value for value in needed if value.id in cuts]
        view = Graph(graph.name, inputs=fed, outputs=list(outputs), ops=ops)
    return Model(reachable([view]), edited=True)


def shared_tensors(before: Graph, after: Graph) -> set[int]:
    """The computed tensors that both graphs have, and that a region can take as inputs."""

    def feedable(graph: Graph) -> set[int]:
        results = (value for op in graph.ops for value in op.outputs if value.ranked and value.dtype.numpy is not None)
        return {value.id for value in results if not (value.is_weight or value.variable or value.known is not None)}

    return feedable(before) & feedable(after)


def last_steps(graph: Graph, outputs: Sequence[Value], cuts: Collection[int]) -> Model:
    """The ops that make each output from the nearest cuts before it, and all ops with effects, as one model.

    Every op reads a cut from an input of the model, even if another op of the model computes it. So no error carries
    over from one output to the next. The model is only for writing.
    """
    roots = [*filter(None, (value.producer for value in outputs)), *(op for op in graph.ops if op.ordered)]
    ops, needed = needed_for((value for op in roots for value in op.inputs), cuts)
    kept = {*roots, *ops}
    fed = {value: replace(value, producer=None, users={}) for value in needed if value.id in cuts}
    order = (op for op in graph.schedule() if op in kept)
    copies = [replace(op, inputs=tuple(fed.get(v, v) for v in op.inputs), position=at) for at, op in enumerate(order)]
    inputs = [*(value for value in graph.inputs if value in needed or value in outputs), *fed.values()]
    view = Graph(graph.name, inputs=inputs, outputs=list(outputs), ops=dict.fromkeys(copies))
    return Model(reachable([view]), edited=True)


def given(ids: Sequence[int], inputs: Sequence[Value]) -> Adapter:
    """It lets a region with these inputs take calls that hold more tensors: those of `ids`, in that order."""
    place = {tensor: at for at, tensor in enumerate(ids)}
    places = [place[value.id] for value in inputs]
    return lambda region: lambda call: region(Call([call.inputs[at] for at in places]))


def needed_for(outputs: Iterable[Value], cuts: Collection[int]) -> tuple[dict[Op, None], dict[Value, None]]:
    outputs = list(outputs)
    ops = dict.fromkeys(ops_behind(outputs, cuts, set()))
    return ops, dict.fromkeys([*outputs, *(value for op in ops for value in op.inputs)])


def ops_behind(outputs: Iterable[Value], cuts: Collection[int], seen: set[Op]) -> Iterator[Op]:
    """The ops that compute the outputs from the cuts. It adds them to `seen`, and passes over those that are there."""
    stack = list(outputs)
    while stack:
        value = stack.pop()
        if value.id not in cuts and (op := value.producer) is not None and op not in seen:
            seen.add(op)
            stack += op.inputs
            yield op


def batches(items: Iterable[_T], size: Callable[[_T], int], most: int) -> list[list[_T]]:
    made: list[list[_T]] = []
    room = 0
    for item in items:
        if not made or size(item) > room:
            made.append([])
            room = most
        made[-1].append(item)
        room -= size(item)
    return made
