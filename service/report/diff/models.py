"""The difference between any two models, with no journal to go by."""

import hashlib
from collections import deque
from collections.abc import Callable, Hashable
from itertools import zip_longest

from api_schemas import Change, ChangedOp
from service.ir.graph import Graph, Model, Op, Value
from service.ir.text import options_text, type_text
from service.ir.types import Buffer
from service.report.diff.describe import op_info
from service.rewrite.journal import OpNote


def _digest(buffer: Buffer | None) -> bytes | None:
    return None if buffer is None else hashlib.sha256(buffer.bytes).digest()


def _content(op: Op) -> Hashable:
    tensors = tuple((type_text(value), value.quant, _digest(value.buffer)) for value in op.inputs + op.outputs)
    return op.label, options_text(op), _digest(op.extras and op.extras.custom_options), tensors


def _pair_up(old: list[Op], new: list[Op]) -> tuple[dict[Op, Op], dict[Op, Hashable]]:
    """By name and content, then by content alone, in order; what is left is the same op changed if its name is."""
    content = {op: _content(op) for op in old + new}

    def names(op: Op) -> Hashable:
        return op.label, tuple(value.name for value in op.outputs)

    keys: list[Callable[[Op], Hashable]] = [lambda op: (names(op), content[op]), content.__getitem__, names]
    pairs: dict[Op, Op] = {}
    for key in keys:
        taken = set(pairs.values())
        waiting: dict[Hashable, deque[Op]] = {}
        for op in (op for op in new if op not in taken):
            waiting.setdefault(key(op), deque()).append(op)
        for op in [op for op in old if op not in pairs]:
            if candidates := waiting.get(key(op)):
                pairs[op] = candidates.popleft()
    return pairs, content


def _graph_change(index: int, before: Graph, after: Graph) -> Change:
    old, new = before.schedule(), after.schedule()
    pairs, content = _pair_up(old, new)
    twins: dict[Value, Value] = dict(zip(before.inputs, after.inputs, strict=False))
    twins.update(each for a, b in pairs.items() for each in zip(a.outputs, b.outputs, strict=False))
    has_twin, kept = set(twins.values()), set(pairs.values())

    def differs(a: Op, b: Op) -> bool:
        operands = zip(a.inputs, b.inputs, strict=False)
        return content[a] != content[b] or any(x in twins and y in has_twin and twins[x] is not y for x, y in operands)

    def interface(graph: Graph) -> list[list[tuple[str, str]]]:
        return [[(value.name, type_text(value)) for value in side] for side in (graph.inputs, graph.outputs)]

    changed = {op: pairs[op] for op in old if op in pairs and differs(op, pairs[op])}
    for op, twin in pairs.items():
        twin.id = twin.id if op in changed else op.id
    return Change(
        rule=None,
        sentence=f"Subgraph {index} differs.",
        subgraph=index,
        removed=[op_info(OpNote.of(op)) for op in old if op not in pairs],
        added=[op_info(OpNote.of(op)) for op in new if op not in kept],
        changed=[ChangedOp(before=op_info(OpNote.of(a)), after=op_info(OpNote.of(b))) for a, b in changed.items()],
        note="" if interface(before) == interface(after) else "Its inputs or outputs differ.",
    )


def between(before: Model, after: Model) -> list[Change]:
    """The ops of `after` get new ids: an unchanged one its twin's, and any other one that `before` does not use."""
    for op in after.ops():
        op.id += before.next_id
    graphs = zip_longest(before.graphs, after.graphs, fillvalue=Graph())
    found = [_graph_change(index, old, new) for index, (old, new) in enumerate(graphs)]
    return [change for change in found if change.removed or change.added or change.changed or change.note]
