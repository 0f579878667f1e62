"""Small records by table and name, each with a time. All shared state but the models lives here."""

import fcntl
import math
import os
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from service.jobs.disks import using_disk

Table = Literal["results", "uses", "jobs", "runs", "active", "workers", "totals", "measurements", "kits", "senders"]
Change = Callable[[bytes | None], bytes | None]


class Entry(NamedTuple):
    time: float
    name: str


class Store(Protocol):
    def get(self, table: Table, name: str) -> bytes | None: ...

    async def get_soon(self, table: Table, name: str) -> bytes | None:
        """`get` for the event loop. A cache hit would spend more on a thread than on the rest."""

    def put(self, table: Table, name: str, value: bytes) -> None: ...

    def update(self, table: Table, name: str, change: Change) -> bytes | None:
        """Replace a record by `change` of it, atomically and keeping its time. None stands for no record."""

    def stamp(self, table: Table, names: Iterable[str]) -> None:
        """Set the time of these names, which need no value."""

    def delete(self, table: Table, name: str) -> None: ...

    def entries(self, table: Table, before: float = math.inf, limit: int | None = None) -> list[Entry]:
        """Newest first."""

    def count(self, table: Table) -> int: ...

    async def close(self) -> None: ...


class DiskStore:
    """A folder for each table and a file for each record."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _made(self, table: Table) -> Path:
        (self._folder / table).mkdir(parents=True, exist_ok=True)
        return self._folder / table

    def get(self, table: Table, name: str) -> bytes | None:
        with using_disk(), suppress(FileNotFoundError):
            return Path(self._folder, table, name).read_bytes()
        return None

    async def get_soon(self, table: Table, name: str) -> bytes | None:
        return self.get(table, name)

    def _write(self, table: Table, name: str, value: bytes, nanoseconds: int) -> None:
        unfinished = self._made(table) / f".{secrets.token_hex(8)}"
        try:
            unfinished.write_bytes(value)
            os.utime(unfinished, ns=(nanoseconds, nanoseconds))
            unfinished.replace(self._folder / table / name)
        finally:
            unfinished.unlink(missing_ok=True)

    def put(self, table: Table, name: str, value: bytes) -> None:
        with using_disk():
            self._write(table, name, value, time.time_ns())

    def update(self, table: Table, name: str, change: Change) -> bytes | None:
        with using_disk(), (self._made(table) / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            old = self.get(table, name)
            new = change(old)
            if new is None:
                self.delete(table, name)
            elif new != old:
                made = time.time_ns() if old is None else (self._folder / table / name).stat().st_mtime_ns
                self._write(table, name, new, made)
            return new

    def stamp(self, table: Table, names: Iterable[str]) -> None:
        for name in names:
            self.put(table, name, b"")

    def delete(self, table: Table, name: str) -> None:
        with using_disk():
            (self._folder / table / name).unlink(missing_ok=True)

    def _files(self, table: Table) -> list[os.DirEntry[str]]:
        with using_disk(), suppress(FileNotFoundError):
            return [file for file in os.scandir(self._folder / table) if not file.name.startswith(".")]
        return []

    def entries(self, table: Table, before: float = math.inf, limit: int | None = None) -> list[Entry]:
        found = []
        for file in self._files(table):
            with suppress(FileNotFoundError):
                found.append(Entry(file.stat().st_mtime, file.name))
        return sorted((entry for entry in found if entry.time < before), reverse=True)[:limit]

    def count(self, table: Table) -> int:
        return len(self._files(table))

    async def close(self) -> None:
        """Nothing is held open."""
