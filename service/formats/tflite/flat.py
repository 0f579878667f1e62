"""Flatbuffer tables, read with bounds checks and written without copying weights.

The schema's generated object API copies every weight, cannot tell that a table has fields newer than itself, and is
several times slower. It still serves the small and rare tables; see `schema.py`.
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

_U32, _I32, _U16 = struct.Struct("<I"), struct.Struct("<i"), struct.Struct("<H")
_READ_FACTOR = 16


class Corrupt(Exception):
    pass


class Source:
    """A file being read."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.newer: set[str] = set()
        """The tables that had fields which the schema does not know."""
        self.vtables: dict[tuple[int, str], tuple[int, ...]] = {}
        self._allowance = _READ_FACTOR * len(data) + (1 << 20)

    def spend(self, count: int) -> None:
        """Offsets may point at one thing many times, so a small file could otherwise take unbounded work."""
        self._allowance -= count
        if self._allowance < 0:
            raise Corrupt("its tables refer to the same data over and over")

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise Corrupt(f"it needs {start + size} bytes and has {len(self.data)}")
        return self.data[start : start + size]

    def follow(self, at: int) -> int:
        return int(at + _U32.unpack_from(self.data, at)[0])

    def text(self, at: int) -> str:
        raw = self.span(at + 4, _U32.unpack_from(self.data, at)[0])
        self.spend(len(raw))
        return str(raw, "utf-8", "surrogateescape")


class Table:
    __slots__ = ("at", "slots", "source")

    def __init__(self, source: Source, at: int, name: str, known_fields: int) -> None:
        vtable = at - _I32.unpack_from(source.data, at)[0]
        slots = source.vtables.get((vtable, name))
        if slots is None:
            if vtable < 0:
                raise Corrupt(f"a {name} table lies outside the file")
            count = max(_U16.unpack_from(source.data, vtable)[0] // 2 - 2, 0)
            source.spend(count)
            slots = struct.unpack_from(f"<{count}H", source.data, vtable + 4)
            if any(slots[known_fields:]):
                source.newer.add(name)
            slots = source.vtables[vtable, name] = (*slots, *[0] * known_fields)[:known_fields]
        self.source, self.at, self.slots = source, at, slots

    def scalar(self, slot: int, code: str, default: int = 0) -> int:
        offset = self.slots[slot]
        return int(struct.unpack_from(code, self.source.data, self.at + offset)[0]) if offset else default

    def target(self, slot: int) -> int:
        """Where a field points, or 0 if it is absent."""
        offset = self.slots[slot]
        return self.source.follow(self.at + offset) if offset else 0

    def _vector(self, slot: int) -> tuple[int, int]:
        offset = self.slots[slot]
        if not offset:
            return 0, 0
        data, at = self.source.data, self.at + offset
        at += _U32.unpack_from(data, at)[0]
        return at + 4, _U32.unpack_from(data, at)[0]

    def raw(self, slot: int) -> memoryview:
        return self.source.span(*self._vector(slot))

    def end_of(self, slot: int) -> int:
        return sum(self._vector(slot))

    def text(self, slot: int) -> str:
        return self.source.text(self.target(slot)) if self.slots[slot] else ""

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(slot)
        if not count:
            return ()
        found = struct.unpack_from(f"<{count}{code}", self.source.data, start)
        self.source.spend(count)
        return found

    def targets(self, slot: int) -> list[int]:
        start, _ = self._vector(slot)
        offsets = self.numbers(slot, "I")
        self.source.spend(8 * len(offsets))
        return [start + 4 * index + offset for index, offset in enumerate(offsets)]


Field = tuple[int, str, int]
"""A slot, a struct code or `OFFSET`, and the value."""
OFFSET = "O"


@cache
def _layout(shape: tuple[tuple[int, str], ...]) -> tuple[struct.Struct, bytes, list[int], list[int], int]:
    """For a table with these fields: its packer, its vtable, the fields' order and places, and its alignment."""
    codes = [code.replace(OFFSET, "I") for _, code in shape]
    order = sorted(range(len(shape)), key=lambda index: -struct.calcsize(codes[index]))
    slots = [0] * (max((slot for slot, _ in shape), default=-1) + 1)
    places, size = [], 4
    for index in order:
        slots[shape[index][0]] = size
        places.append(size)
        size += struct.calcsize(codes[index])
    packer = struct.Struct("<i" + "".join(codes[index] for index in order) + "x" * (-size % 4))
    vtable = struct.pack(f"<{len(slots) + 2}H", 4 + 2 * len(slots), size, *slots)
    return packer, vtable, order, places, 8 if "Q" in codes else 4


class Sink:
    """A flatbuffer being written, back to front. A reference is a distance from the end."""

    def __init__(self) -> None:
        self._chunks: list[bytes | memoryview] = []
        self._shared: dict[bytes, int] = {}
        self._vtables: dict[bytes, int] = {}
        self.size = 0

    def _prepend(self, chunk: bytes | memoryview, align: int) -> int:
        padding = -(self.size + len(chunk)) % align
        if padding:
            self._chunks.append(bytes(padding))
        self._chunks.append(chunk)
        self.size += padding + len(chunk)
        return self.size

    def _once(self, chunk: bytes) -> int:
        return self._shared.get(chunk) or self._shared.setdefault(chunk, self._prepend(chunk, 4))

    def raw(self, content: bytes | memoryview, align: int = 16, count: int | None = None) -> int:
        self._prepend(content, align)
        return self._prepend(_U32.pack(len(content) if count is None else count), 4)

    def text(self, text: str) -> int:
        encoded = text.encode("utf-8", "surrogateescape")
        return self._once(_U32.pack(len(encoded)) + encoded + b"\0")

    def numbers(self, values: Sequence[int | float], code: str) -> int:
        if code == "q":
            return self.raw(struct.pack(f"<{len(values)}q", *values), 8, len(values))
        return self._once(struct.pack(f"<I{len(values)}{code}", len(values), *values))

    def references(self, targets: Sequence[int]) -> int:
        self._prepend(b"", 4)
        first = self.size + 4 * len(targets)
        offsets = (first - 4 * index - target for index, target in enumerate(targets))
        return self._prepend(struct.pack(f"<I{len(targets)}I", len(targets), *offsets), 4)

    def embedded(self, flatbuffer: bytes) -> int:
        """The root table of a whole flatbuffer. Its offsets are relative, so it works anywhere."""
        if flatbuffer not in self._shared:
            self._shared[flatbuffer] = self._prepend(flatbuffer, 8) - _U32.unpack_from(flatbuffer)[0]
        return self._shared[flatbuffer]

    def table(self, *given: Field) -> int:
        """A table without the fields that are zero, which is the default of nearly all."""
        return self.full_table([field for field in given if field[2]])

    def full_table(self, fields: Sequence[Field]) -> int:
        packer, vtable, order, places, align = _layout(tuple([field[:2] for field in fields]))
        vtable_at = self._vtables.get(vtable) or self._vtables.setdefault(vtable, self._prepend(vtable, 4))
        # The fields begin four bytes in, and that is where eight-byte ones must be aligned.
        padding = -(self.size + packer.size - 4) % align
        at = self.size + padding + packer.size
        values = [
            at - place - fields[index][2] if fields[index][1] == OFFSET else fields[index][2]
            for index, place in zip(order, places, strict=True)
        ]
        return self._prepend(packer.pack(vtable_at - at, *values) + bytes(padding), 1)

    def finish(self, root: int, identifier: bytes) -> list[bytes | memoryview]:
        """The file's pieces, in order."""
        self._prepend(bytes(-(self.size + 8) % 16), 1)
        self._prepend(_U32.pack(self.size + 8 - root) + identifier, 1)
        return self._chunks[::-1]
