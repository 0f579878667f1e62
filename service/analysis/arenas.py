"""The memory that a graph's computed tensors take, as TFLite Micro lays them out in its arena."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from service.analysis.windows import window_of
from service.ir import dims
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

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


class Part(NamedTuple):
    """A range of a block's bytes, with the turns of the first and the last op that need it."""

    offset: int
    size: int
    first: int
    last: int


@dataclass(eq=False)
class Block:
    """Tensors that lie within one another, and so are placed together."""

    places: dict[Value, int]
    parts: list[Part]

    @cached_property
    def size(self) -> int:
        return max(part.offset + part.size for part in self.parts)

    @cached_property
    def first(self) -> int:
        return min(part.first for part in self.parts)

    @cached_property
    def last(self) -> int:
        return max(part.last for part in self.parts)


_Homes = dict[Value, tuple[Value, int]]
"""For a tensor that lies within another: that one, and the offset there."""


def _homes(order: list[Op]) -> _Homes:
    """A kernel that copies bytes onto themselves changes nothing, so its operand and its result can share them."""
    homes: _Homes = {}
    copying = [op for op in order if op.plain and op.has(Trait.MOVES) and op.input.same_elements(op.output)]
    for op in (op for op in copying if op.kind is Kind.CONCATENATION and dims.product(op.output.shape[: op.axis]) == 1):
        for value, offset in zip(op.inputs, accumulate((v.nbytes for v in op.inputs), initial=0), strict=False):
            is_aligned = offset % _ALIGNMENT == value.nbytes % _ALIGNMENT == 0
            if room(value) and is_aligned and value.same_elements(op.output) and not op.activation:
                homes.setdefault(value, (op.output, offset))
    for op in (op for op in copying if room(op.input) and op.output not in homes):
        start = 0 if op.kind is Kind.RESHAPE else _start_of_slice(op) if op.kind is Kind.SLICE else None
        if start is not None and start % _ALIGNMENT == 0:
            homes[op.output] = op.input, start
    return homes


def _start_of_slice(op: Op) -> int | None:
    """The offset of the bytes that it takes, if they lie in one piece."""
    window = window_of(op.output)
    if window is None or len(window.ranges) != 1 or not op.input.is_static:
        return None
    [(axis, rows)] = window.ranges.items()
    return rows.start * op.output.nbytes // len(rows) if dims.product(op.input.shape[:axis]) == 1 else None


def blocks(graph: Graph, order: list[Op], shares: bool) -> list[Block]:
    """With `shares`, a tensor that only copies a piece of another lies in its place."""
    homes = _homes(order) if shares else {}
    lives = {value: [-1, -1] for value in graph.inputs}
    for turn, op in enumerate(order):
        for value in (value for value in op.inputs if value in lives):
            is_only_viewed = all(homes.get(result, (None,))[0] is value for result in op.outputs)
            lives[value][1] = lives[value][1] if is_only_viewed and op.outputs else turn
        lives |= {value: [turn, turn] for value in op.outputs}
    for value in (value for value in graph.outputs if value in lives):
        lives[value][1] = len(order)
    groups: dict[Value, dict[Value, int]] = {}
    for value in filter(room, lives):
        root, offset = value, 0
        while root in homes:
            root, offset = homes[root][0], offset + homes[root][1]
        groups.setdefault(root, {})[value] = offset
    return [Block(places, list(_parts(places, lives))) for places in groups.values()]


def _parts(places: dict[Value, int], lives: dict[Value, list[int]]) -> Iterator[Part]:
    edges = sorted({edge for value, offset in places.items() for edge in (offset, offset + room(value))})
    for start, end in pairwise(edges):
        turns = [turn for value, at in places.items() if at <= start < at + room(value) for turn in lives[value]]
        yield Part(start, end - start, min(turns), max(turns))


def in_use(found: Iterable[Block], turns: int) -> list[int]:
    """The bytes that are alive while each op runs."""
    changes = [0] * (turns + 2)
    for part in (part for block in found for part in block.parts):
        changes[max(part.first, 0)] += part.size
        changes[part.last + 1] -= part.size
    return list(accumulate(changes[:turns]))


def peak(graph: Graph, order: list[Op], shares: bool) -> int:
    """No layout of the tensors can be smaller."""
    return max(in_use(blocks(graph, order, shares), len(order)), default=0)


def first_fit(found: list[Block], key: Callable[[Block], tuple[int, ...]]) -> dict[Block, int]:
    """Each block in turn gets the lowest offset at which each of its parts is free for all of its life."""
    offsets: dict[Block, int] = {}
    placed: list[Part] = []
    for block in sorted(found, key=key):
        offset = 0
        taken = (
            (other.offset - own.offset - own.size, other.offset + other.size - own.offset)
            for own in block.parts
            for other in placed
            if other.first <= own.last and own.first <= other.last
        )
        for low, high in sorted(taken):
            if offset <= low:
                break
            offset = max(offset, high)
        offsets[block] = offset
        placed += (part._replace(offset=offset + part.offset) for part in block.parts)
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
