"""Which of a rewrite's new ops carry on old ones, so that an op keeps its identity and a related name."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from service.ir.graph import Op, Value
from service.ir.table import Trait

_Key = Callable[[Op], Hashable]
_EARLIER_SUFFIX = re.compile(r";\d+$")


def _role(op: Op) -> Hashable:
    """A layer stays that layer if it becomes another kind of layer."""
    return Trait.LINEAR if op.has(Trait.LINEAR) else op.label


def find(removed: Sequence[Op], added: Sequence[Op], replacements: Mapping[Value, Value]) -> dict[Op, Op]:
    """Each removed op that has a successor, with it. Ops pair up only where no other op could be meant.

    Call this before the new ops enter the graph: until then, only a copy of an op has that op's position.
    """
    keys: list[_Key] = [
        lambda op: op.inputs[1].buffer if op.has(Trait.LINEAR) else None,
        lambda op: op.position,
        lambda op: replacements.get(op.output, op.output) if op.outputs else None,
        _role,
    ]
    old, new, pairs = dict.fromkeys(removed), dict.fromkeys(added), {}
    for key in keys:
        if not (old and new):
            break
        twins = _told_apart(new, key)
        for mark, op in _told_apart(old, key).items():
            if mark in twins:
                pairs[op] = twins[mark]
                del old[op], new[twins[mark]]
    return pairs


def _told_apart(ops: Collection[Op], key: _Key) -> dict[Hashable, Op]:
    marks = {op: (_role(op), key(op)) for op in ops}
    counts = Counter(marks.values())
    return {mark: op for op, mark in marks.items() if counts[mark] == 1 and mark[1] is not None}


def pass_on_names(pairs: Mapping[Op, Op], fresh: Collection[Value]) -> None:
    """Users find an op, and pin it, by its result's name. If that name is still in use, an id is added to it."""
    for op, successor in pairs.items():
        for earlier, value in zip(op.outputs, successor.outputs, strict=False):
            if earlier.name and value in fresh:
                is_taken = earlier.producer is not None or earlier.is_output or bool(earlier.users)
                value.name = f"{_EARLIER_SUFFIX.sub('', earlier.name)};{value.id}" if is_taken else earlier.name
