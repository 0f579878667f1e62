"""The difference between any two models, with no journal to go by."""

import hashlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple

from api_schemas import Change, ChangedOp
from service.ir.graph import Graph, Model, Op, Value
from service.ir.text import options_text, printable, type_text
from service.ir.types import Buffer
from service.report.diff.describe import op_info
from service.rewrite.journal import OpNote

_MOST_LISTED = 20


def _digest(buffer: Buffer | None) -> bytes | None:
    return None if buffer is None else hashlib.sha256(buffer.bytes).digest()


class _Content(NamedTuple):
    form: Hashable
    constants: tuple[bytes | None, ...]


def _content(op: Op) -> _Content:
    tensors = op.inputs + op.outputs
    types = tuple((type_text(value), value.quant) for value in tensors)
    form = op.label, options_text(op), _digest(op.extras and op.extras.custom_options), types
    return _Content(form, tuple(_digest(value.buffer) for value in tensors))


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    """Each key names a part of a model. If its value is text, that is shown."""
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield f"{name} is only in the model {'before' if name in old else 'after'}."
        elif old[name] != new[name]:
            yield f"{name} is {new[name]}, and was {old[name]}." if isinstance(old[name], str) else f"{name} differs."


def _listed(sentences: Iterator[str]) -> list[str]:
    found = list(sentences)
    return found[:_MOST_LISTED] + ([f"And {len(found) - _MOST_LISTED:,} more."] if found[_MOST_LISTED:] else [])


def _tensors(graph: Graph) -> dict[str, str]:
    sides = {"Input": graph.inputs, "Output": graph.outputs}
    return {
        f"{side} {index} of subgraph {graph.id}": f"{printable(value.name)!r}, {type_text(value)}"
        for side, values in sides.items()
        for index, value in enumerate(values)
    }


def _signatures(model: Model) -> dict[str, str]:
    def side(named: list[tuple[str, Value]], values: list[Value]) -> str:
        places = {value: index for index, value in enumerate(values)}
        return ", ".join(printable(name) for name, value in sorted(named, key=lambda each: places.get(each[1], -1)))

    return {
        f"The signature {printable(each.key)!r}": f"({side(each.inputs, each.graph.inputs)}) -> "
        f"({side(each.outputs, each.graph.outputs)}) in subgraph {each.graph.id}"
        for each in model.signatures
    }


def _attachments(model: Model) -> dict[str, object]:
    packed = model.extras.packed_files
    files = {f"The packed file {printable(each.filename)!r}": each.CRC for each in (packed.entries if packed else ())}
    return {**files, **{f"The metadata {printable(name)!r}": _digest(buffer) for name, buffer in model.metadata}}


def _pair_up(old: list[Op], new: list[Op]) -> tuple[dict[Op, Op], dict[Op, _Content]]:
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

    changed = {op: pairs[op] for op in old if op in pairs and differs(op, pairs[op])}
    notes = _listed(_differences(_tensors(before), _tensors(after)))
    alike = [(content[a], content[b]) for a, b in changed.items() if content[a].form == content[b].form]
    if count := sum(a.constants != b.constants for a, b in alike):
        notes.append(f"Ops that differ only in their weights or other constants: {count:,}.")
    for op, twin in pairs.items():
        twin.id = twin.id if op in changed else op.id
    return Change(
        rule=None,
        sentence=f"Subgraph {index} differs.",
        subgraph=index,
        removed=[op_info(OpNote.of(op)) for op in old if op not in pairs],
        added=[op_info(OpNote.of(op)) for op in new if op not in kept],
        changed=[ChangedOp(before=op_info(OpNote.of(a)), after=op_info(OpNote.of(b))) for a, b in changed.items()],
        note=" ".join(notes),
    )


def between(before: Model, after: Model) -> list[Change]:
    """The ops of `after` get new ids: an unchanged one its twin's, and any other one that `before` does not use."""
    for op in after.ops():
        op.id += before.next_id
    graphs = zip_longest(before.graphs, after.graphs, fillvalue=Graph())
    found = [_graph_change(index, old, new) for index, (old, new) in enumerate(graphs)]
    note = " ".join(_listed(_differences(_signatures(before), _signatures(after))))
    found.append(
        Change(rule=None, sentence="The signatures differ.", subgraph=0, removed=[], added=[], changed=[], note=note)
    )
    return [change for change in found if change.removed or change.added or change.changed or change.note]


def beside_the_graphs(before: Model, after: Model) -> list[str]:
    return _listed(_differences(_attachments(before), _attachments(after)))
