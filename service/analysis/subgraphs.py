"""Copying a subgraph's ops, into its caller or into a new subgraph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from service.ir.builder import CannotBuild, new_ops
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.infer import infer_op
from service.ir.types import Options


def blank(value: Value) -> Value:
    """A new tensor of the same type, or on the same constant."""
    made = replace(value, id=-1, is_output=False, producer=None, users={}, known=None)
    if value.buffer is not None:
        value.buffer.shared = True
    return made


class Copier:
    """Computes a subgraph's tensors anew, from stand-ins for some of them."""

    def __init__(self, stand_ins: Mapping[Value, Value]) -> None:
        self.copies = {ABSENT: ABSENT, **stand_ins}

    def __call__(self, value: Value) -> Value:
        pending = [value]
        while pending:
            wanted = pending[-1]
            op = wanted.producer
            if wanted in self.copies:
                pending.pop()
            elif op is None:
                if wanted.buffer is None:
                    raise CannotBuild("a subgraph reads a tensor that nothing writes")
                self.copies[wanted] = blank(wanted)
            elif missing := [operand for operand in op.inputs if operand not in self.copies]:
                pending += missing
            else:
                self._copy(op)
        return self.copies[value]

    def _copy(self, op: Op) -> None:
        if op.defect:
            raise CannotBuild(f"a subgraph's {op.kind.name} is invalid")
        operands, results = tuple(self.copies[value] for value in op.inputs), tuple(map(blank, op.outputs))
        made = Op(op.kind, operands, results, Options(op.options), op.graphs, op.version, op.custom_name, position=-1)
        made.is_clone, made.extras = True, op.extras
        infer_op(made)
        if made.defect:
            raise CannotBuild(f"a subgraph's {op.kind.name} would be invalid: {made.defect}")
        for old, new in zip(op.outputs, results, strict=True):
            new.producer = made
            self.copies.setdefault(old, new)


def inlined(graph: Graph, operands: Sequence[Value]) -> list[Value]:
    return list(map(Copier(dict(zip(graph.inputs, operands, strict=True))), graph.outputs))


def assembled(like: Graph, inputs: Iterable[Value], outputs: Sequence[Value]) -> Graph:
    """A subgraph of the new ops behind `outputs`."""
    graph = Graph(like.name, inputs=list(inputs))
    for position, op in enumerate(new_ops(outputs)):
        op.position = position
        graph.add(op)
    graph.set_outputs(outputs)
    return graph
