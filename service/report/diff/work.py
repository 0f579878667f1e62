"""The arithmetic of one run of a model, counted so that a model and its rewritten form compare."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from service.analysis.loops import Loop
from service.ir import cost
from service.ir.graph import Graph, Model, Op
from service.ir.kinds import Kind
from service.ir.table import TABLE

# Beyond the loops that any rule unrolls, so a loop that is too long to count is one on both sides.
_MOST_TURNS = 256


class Work(NamedTuple):
    multiply_adds: int
    uncounted_ops: int
    """Ops whose own arithmetic is not known, and loops whose number of turns is not."""


def _total(parts: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(Work(0, 0), *parts, strict=True)))


def of_model(model: Model) -> Work:
    """One run of each entry point. A loop's body counts for each turn, and of two branches the costlier one counts."""

    @cache
    def of_graph(graph: Graph) -> Work:
        return _total(map(of_op, graph.ops))

    def of_op(op: Op) -> Work:
        callees = [] if op.defect else list(map(of_graph, op.graphs))
        if op.kind is Kind.WHILE and callees:
            turn, turns = _total(callees), Loop(op).turns(_MOST_TURNS)
            if turns is None:
                return Work(turn.multiply_adds, turn.uncounted_ops + 1)
            return Work(turn.multiply_adds * len(turns), turn.uncounted_ops * len(turns))
        if callees:
            return max(callees) if op.kind is Kind.IF else _total(callees)
        has_matrix = any(value.is_weight and value.rank > 1 for value in op.inputs)
        return Work(cost.multiply_adds(op), int(op.kind is Kind.CUSTOM or (op.kind not in TABLE and has_matrix)))

    return _total(map(of_graph, model.entries()))
