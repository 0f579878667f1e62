"""Copying a model in memory."""

from dataclasses import replace

from service.ir.graph import ABSENT, Graph, Model, Op, Signature, Value
from service.ir.types import Options


def copy(model: Model) -> Model:
    """A model that can be edited apart from this one. It has the same ids, and shares the bytes of the constants."""
    graphs = {graph: replace(graph, ops={}, outputs=[], offsets={}) for graph in model.graphs}
    old_values = (value for graph in model.graphs for value in graph.values())
    values = {value: replace(value, producer=None, users={}, is_output=False) for value in old_values}
    values[ABSENT] = ABSENT

    def copied(op: Op) -> Op:
        inputs, outputs = (tuple(values[value] for value in side) for side in (op.inputs, op.outputs))
        callees = tuple(graphs[callee] for callee in op.graphs)
        return replace(op, inputs=inputs, outputs=outputs, options=Options(op.options), graphs=callees)

    def named(side: list[tuple[str, Value]]) -> list[tuple[str, Value]]:
        return [(name, values.get(value, value)) for name, value in side]

    def fill(old: Graph, new: Graph) -> None:
        ops = {op: copied(op) for op in old.ops}
        for op in ops.values():
            new.add(op)
        new.inputs = [values[value] for value in old.inputs]
        new.set_outputs(values[value] for value in old.outputs)
        if old.extras:
            edges = [(ops[a], ops[b]) for a, b in old.extras.control_edges if a in ops and b in ops]
            new.extras = replace(old.extras, control_edges=edges)

    for old, new in graphs.items():
        fill(old, new)
    signatures = [Signature(s.key, graphs[s.graph], named(s.inputs), named(s.outputs)) for s in model.signatures]
    return replace(model, graphs=list(graphs.values()), signatures=signatures, metadata=list(model.metadata))
