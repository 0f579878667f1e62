"""Choosing which items to move, at the least total charge, as a minimum cut.

The networks are small and sparse, and importing a graph library would take longer than most runs.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

_SOURCE, _SINK = object(), object()
_UNCUTTABLE = 1 << 100


class Choice:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, int]] = defaultdict(lambda: defaultdict(int))

    def charge_if_any_moves(self, items: Iterable[Hashable], cost: int) -> None:
        hub = object()
        self._room[hub][_SINK] = cost
        for item in items:
            self._room[item][hub] = _UNCUTTABLE

    def charge_if_any_stays(self, items: Iterable[Hashable], cost: int) -> None:
        hub = object()
        self._room[_SOURCE][hub] = cost
        for item in items:
            self._room[hub][item] = _UNCUTTABLE

    def moves_only_with(self, item: Hashable, others: Iterable[Hashable]) -> None:
        for other in others:
            self._room[item][other] = _UNCUTTABLE

    def best(self) -> set[Hashable]:
        """The fewest items whose moving costs least: none unless that beats staying."""
        moved: set[Hashable] = {_SOURCE}
        for hub in list(self._room[_SOURCE]):
            while self._room[_SOURCE][hub] and hub not in moved:
                # What cannot reach the sink now never will, so each search skips what earlier ones gave up on.
                came_from = self._search(hub, moved)
                if _SINK in came_from:
                    self._push(came_from)
                else:
                    moved.update(came_from)
        return moved

    def _search(self, start: Hashable, hopeless: set[Hashable]) -> dict[Hashable, Hashable]:
        came_from = {start: _SOURCE}
        pending = deque([start])
        while pending and _SINK not in came_from:
            node = pending.popleft()
            for other, room in self._room[node].items():
                if room and other not in came_from and other not in hopeless:
                    came_from[other] = node
                    pending.append(other)
        return dict(came_from)

    def _push(self, came_from: dict[Hashable, Hashable]) -> None:
        path = []
        node: Hashable = _SINK
        while node is not _SOURCE:
            path.append((came_from[node], node))
            node = came_from[node]
        flow = min(self._room[a][b] for a, b in path)
        for a, b in path:
            self._room[a][b] -= flow
            self._room[b][a] += flow
