"""The memory that a graph's computed tensors take, as TFLite Micro lays them out in its arena."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.kinds import Kind

_ALIGNMENT = 16
# Steps of search for a graph, which are spent on as many orders at once as they pay for.
_SEARCH_STEPS = 200_000
_WIDEST_BEAM = 200


def room(value: Value) -> int:
    return (
        0
        if value is ABSENT or value.buffer is not None or value.variable
        else -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT
    )


@dataclass(eq=False)
class Block:
    values: list[Value]
    size: int
    first: int
    last: int


def blocks(graph: Graph, order: list[Op], share_reshapes: bool) -> list[Block]:
    """RESHAPE's kernel copies nothing if its operand and result have one address."""
    found = {value: Block([value], room(value), -1, -1) for value in graph.inputs}
    for turn, op in enumerate(order):
        for value in (value for value in op.inputs if value in found):
            found[value].last = turn
        if share_reshapes and op.kind is Kind.RESHAPE and op.plain and op.input in found:
            found[op.output] = found[op.input]
            found[op.input].values.append(op.output)
        else:
            found |= {value: Block([value], room(value), turn, turn) for value in op.outputs}
    for value in (value for value in graph.outputs if value in found):
        found[value].last = len(order)
    return [block for block in dict.fromkeys(found.values()) if block.size]


def peak(found: Iterable[Block]) -> int:
    """No layout of these blocks can be smaller."""
    changes = sorted(change for b in found for change in ((b.first, b.size), (b.last + 1, -b.size)))
    total = highest = 0
    for _, size in changes:
        total += size
        highest = max(highest, total)
    return highest


def first_fit(found: list[Block], key: Callable[[Block], tuple[int, ...]]) -> dict[Block, int]:
    """Each block in turn gets the lowest offset that is free for all of its life."""
    offsets: dict[Block, int] = {}
    for block in sorted(found, key=key):
        offset = 0
        rivals = ((at, b.size) for b, at in offsets.items() if b.first <= block.last and block.first <= b.last)
        for start, size in sorted(rivals):
            if offset + block.size <= start:
                break
            offset = max(offset, start + size)
        offsets[block] = offset
    return offsets


def extent(offsets: dict[Block, int]) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


class _Prefix(NamedTuple):
    peak: int
    alive: int
    ready: tuple[Op, ...]
    last: Op | None = None
    before: "_Prefix | None" = None


def frugal_order(graph: Graph) -> list[Op]:
    """A beam search over the sets of ops that are done, for the order with the lowest peak."""
    dependencies = graph.dependencies()
    bit = {op: 1 << index for index, op in enumerate(dependencies)}
    needs = {op: sum(bit[other] for other in set(earlier)) for op, earlier in dependencies.items()}
    followers: dict[Op, list[Op]] = {op: [] for op in dependencies}
    for op, earlier in dependencies.items():
        for other in dict.fromkeys(earlier):
            followers[other].append(op)
    readers = {v: sum(map(bit.__getitem__, v.users)) for v in graph.values() if room(v) and not v.is_output}
    given = sum(map(room, graph.inputs))
    beam = {0: _Prefix(given, given, tuple(op for op in dependencies if not needs[op]))}
    for _ in dependencies:
        longer: dict[int, _Prefix] = {}
        for done, prefix in beam.items():
            for op in prefix.ready[:_WIDEST_BEAM]:
                now, during = done | bit[op], prefix.alive + sum(map(room, op.outputs))
                if now not in longer or max(prefix.peak, during) < longer[now].peak:
                    freed = sum(room(v) for v in {*op.inputs, *op.outputs} if v in readers and not readers[v] & ~now)
                    ready = [other for other in followers[op] if not needs[other] & ~now]
                    ready += (other for other in prefix.ready if other is not op)
                    longer[now] = _Prefix(max(prefix.peak, during), during - freed, tuple(ready), op, prefix)
        choices = len(longer) / len(beam)
        width = max(1, min(_WIDEST_BEAM, int(_SEARCH_STEPS / len(dependencies) / max(choices, 1))))
        beam = dict(sorted(longer.items(), key=lambda item: item[1][:2])[:width])
    order, [prefix] = [], beam.values()
    while prefix.last is not None and prefix.before is not None:
        order.append(prefix.last)
        prefix = prefix.before
    return order[::-1]
