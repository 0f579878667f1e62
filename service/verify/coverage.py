"""Where to look for each rewrite's effect, and which rewrites the comparisons could see."""

from collections.abc import Collection, Sequence

from service.ir.graph import Graph, Model, Op, Value
from service.rewrite.journal import Rewrite
from service.verify.regions import Probe, is_barrier


def _changed_operands(op: Op, original: Op | None) -> list[Probe]:
    if original is None:
        return []
    operands = zip(original.inputs, op.inputs, strict=True)
    return [Probe(old, new) for old, new in operands if old.id != new.id or old.producer]


def probes(before: Graph, after: Graph, affected: Collection[int]) -> list[Probe]:
    """The first tensors downstream of each change that both graphs have."""
    old_values = {value.id: value for value in before.values()}
    old_ops = {op.id: op for op in before.ops}
    found: dict[Value, Value] = {}
    suspect: set[Value] = set()
    for op in after.schedule():
        touched = op.id in affected or not suspect.isdisjoint(op.inputs)
        if touched and is_barrier(op):
            found |= {new: old for old, new in _changed_operands(op, old_ops.get(op.id))}
        for value in op.outputs:
            if touched or value.id in affected:
                if value.id in old_values and (value.is_output or not value.is_weight):
                    found[value] = old_values[value.id]
                else:
                    suspect.add(value)
    found |= {value: old_values[value.id] for value in after.outputs if value.id in affected and value.id in old_values}
    return [Probe(old, new) for new, old in found.items() if new.dtype.numpy is not None and not new.variable]


def checked(
    before: Model, after: Model, rewrites: Sequence[Rewrite], seen: Collection[int], ran_whole: bool
) -> list[bool]:
    """For each rewrite, whether everything that it affected reached a tensor whose id is in `seen`.

    A rewrite that affects no tensor in particular, such as one of the whole model, counts if the whole model ran.
    """
    visible = _visible(before, after, seen, ran_whole)
    verdicts = []
    for rewrite in reversed(rewrites):
        # What a later rewrite took away is as visible as what that one left.
        verdict = all(visible.get(node, False) for node in rewrite.affected) if rewrite.affected else ran_whole
        visible |= dict.fromkeys(rewrite.retired, verdict)
        verdicts.append(verdict)
    return verdicts[::-1]


def _visible(before: Model, after: Model, seen: Collection[int], ran_whole: bool) -> dict[int, bool]:
    old_ops = {op.id: op for op in before.ops()}
    old_values = {value.id for graph in before.graphs for value in graph.values()}
    visible = dict.fromkeys(seen, True)

    def walk(graph: Graph, results_visible: bool) -> None:
        for op in reversed(graph.schedule()):
            for value in op.outputs:
                # A tensor that could be compared and showed nothing is not rescued by what follows it.
                if value.id not in seen and (value.id not in old_values or value.is_weight):
                    onward = any(visible[user.id] for user in value.users)
                    visible[value.id] = onward or (value.is_output and results_visible)
            visible[op.id] = any(visible.get(value.id, False) for value in op.outputs)
            if is_barrier(op):
                for callee in op.graphs:
                    if callee.id >= len(before.graphs):
                        walk(callee, ran_whole and visible[op.id])
                operands = _changed_operands(op, old_ops.get(op.id))
                visible[op.id] = (ran_whole and visible[op.id]) or (
                    bool(operands) and all(new.id in seen for _, new in operands)
                )

    for graph in after.graphs:
        if graph.id < len(before.graphs):
            walk(graph, False)
    return visible
