"""A whole model as nodes and edges, for drawing."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from api_schemas import Diff, GraphNode
from service.ir.graph import Graph, Model, Op, Value
from service.ir.text import options_text, printable, type_text


class Place(NamedTuple):
    device: str | None = None
    refusal: str | None = None


Placing = Callable[[Op], Place]


def _nodes(graph: Graph, place: Placing) -> Iterator[GraphNode]:
    makers = {value: f"in{graph.id}.{index}" for index, value in enumerate(graph.inputs)}
    order = graph.schedule()

    def sources(*values: Value) -> dict[str, str]:
        return {makers[value]: type_text(value) for value in values if value in makers}

    def border(node: str, kind: str, value: Value, position: int, read: dict[str, str]) -> GraphNode:
        name = printable(value.name)
        return GraphNode(id=node, kind=kind, name=name, subgraph=graph.id, position=position, sources=read, border=True)

    for value, node in makers.items():
        yield border(node, "input", value, min((user.position for user in value.users), default=0) - 1, {})
    for op in order:
        device, refusal = place(op)
        yield GraphNode(
            id=f"op{op.id}",
            kind=printable(op.label),
            name=printable(op.output.name) if op.outputs else "",
            tensor=op.output.id if len(op.outputs) == 1 else None,
            options=options_text(op),
            subgraph=graph.id,
            position=op.position,
            sources=sources(*op.inputs),
            weights=op.unpacks_weights,
            device=device,
            refusal=refusal and printable(refusal),
        )
        makers.update(dict.fromkeys(op.outputs, f"op{op.id}"))
    for index, value in enumerate(graph.outputs):
        position = value.producer.position + 1 if value.producer else len(order)
        yield border(f"out{graph.id}.{index}", "output", value, position, sources(value))


def of_model(model: Model, place: Placing = lambda op: Place()) -> list[GraphNode]:
    return [node for graph in model.graphs for node in _nodes(graph, place)]


def traced(diff: Diff) -> Diff:
    """Have each changed op of the graph after name the op that it was, however many rewrites lie between."""
    origins: dict[str, str] = {}
    for pair in (pair for change in diff.changes for pair in change.changed):
        origins[f"op{pair.after.id}"] = origins.get(f"op{pair.before.id}", f"op{pair.before.id}")
    before = {node.id for node in diff.graph_before}
    for node in diff.graph_after:
        node.was = origins[node.id] if origins.get(node.id) in before else None
    return diff
