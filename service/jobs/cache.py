"""Results and the blobs that they name: checked when read, and evicted by last use."""

import gzip
import hashlib
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from anyio.to_thread import run_sync

from api_schemas import FileInfo, Result
from service.files import file_info
from service.jobs.blobs import Blobs, FolderBlobs
from service.jobs.disks import using_disk
from service.jobs.results import Index, Record
from service.jobs.scratch import Scratch
from service.jobs.store import Store, Table
from service.logs import log

_COMPRESSION = 5
_READ_AT_ONCE_BYTES = 1 << 18
_TABLE_OF: dict[str, Table] = {"result": "results", "sender": "senders"}
_KIND_OF = {table: kind for kind, table in _TABLE_OF.items()}


def _blob_use(sha256: str, size: int) -> str:
    return f"blob-{sha256}-{size}"


def _entry_use(table: Table, name: str, stored: bytes) -> str:
    """Format 1 counted the report behind a result's line."""
    line, _, behind = stored.partition(b"\n")
    return f"{_KIND_OF[table]}-{name}-{len(behind or line)}"


class Cache:
    def __init__(self, store: Store, blobs: Blobs, scratch: Scratch) -> None:
        self._store, self.blobs, self._scratch = store, blobs, scratch
        self._unsaved_uses: deque[str] = deque(maxlen=100_000)

    def add_blob(self, finished: Path, blob: FileInfo) -> None:
        # Counted first, so that a crash leaves no blob that eviction does not know of.
        self._store.stamp("uses", [_blob_use(blob.sha256, blob.bytes)])
        self.blobs.adopt(finished, blob.sha256)

    def add_entry(self, table: Table, name: str, value: bytes) -> None:
        """A record that is evicted by last use, as blobs are."""
        self._store.stamp("uses", [_entry_use(table, name, value)])
        self._store.put(table, name, value)

    def entry(self, table: Table, name: str) -> bytes | None:
        return self._used(table, name, self._store.get(table, name))

    def _used(self, table: Table, name: str, stored: bytes | None) -> bytes | None:
        if stored is not None:
            self._unsaved_uses.append(_entry_use(table, name, stored))
        return stored

    def add_result(self, result: Result, spare: Path) -> Record:
        """Its model must be stored already. The report passes through the file `spare`."""
        report = gzip.compress(result.model_dump_json().encode(), _COMPRESSION)
        with using_disk():
            spare.write_bytes(report)
        self.add_blob(spare, blob := file_info(spare))
        index = Index(result.model, blob)
        self.add_entry("results", result.key, index.encode())
        return Record(result.key, index, report)

    def claim_blob(self, sha256: str) -> bool:
        """Whether the blob is there; if so, it counts as used now."""
        size = self.blobs.size(sha256)
        if size is not None:
            self._store.stamp("uses", [_blob_use(sha256, size)])
        return size is not None

    def record(self, key: str) -> Record | None:
        return self._record(key, Index.decode(self.entry("results", key)))

    async def record_soon(self, key: str) -> Record | None:
        index = Index.decode(self._used("results", key, await self._store.get_soon("results", key)))
        is_quick = index is None or isinstance(index.report, bytes) or self.is_quick_to_read(index.report)
        return self._record(key, index) if is_quick else await run_sync(self._record, key, index)

    def _record(self, key: str, index: Index | None) -> Record | None:
        if index is None:
            return None
        self._unsaved_uses.extend(_blob_use(blob.sha256, blob.bytes) for blob in index if isinstance(blob, FileInfo))
        if isinstance(index.report, bytes):
            return Record(key, index, index.report)
        report = self.read(index.report.sha256)
        return None if report is None else Record(key, index, report)

    def save_uses(self) -> None:
        """Uses are noted in memory and saved together, so that a hit writes nothing."""
        self._store.stamp("uses", {self._unsaved_uses.popleft() for _ in range(len(self._unsaved_uses))})

    def _intact(self, sha256: str, found: str) -> bool:
        if found != sha256:
            log.warning("a blob was corrupt, and is removed", extra={"sha256": sha256})
            self.blobs.delete(sha256)
        return found == sha256

    def fetch(self, sha256: str, spare: Path) -> Path | None:
        """A local file with the blob's bytes, unless it is gone or corrupt."""
        with using_disk(), suppress(FileNotFoundError):
            path = self.blobs.fetch(sha256, spare)
            with path.open("rb") as file:
                return path if self._intact(sha256, hashlib.file_digest(file, "sha256").hexdigest()) else None
        return None

    def open(self, sha256: str) -> BinaryIO | None:
        """As `fetch`. An open file stays whole, whatever is evicted meanwhile."""
        spare = self._scratch.new_name()
        try:
            path = self.fetch(sha256, spare)
            return path.open("rb") if path else None
        except FileNotFoundError:
            return None
        finally:
            spare.unlink(missing_ok=True)

    def is_quick_to_read(self, blob: FileInfo) -> bool:
        """Whether a thread would take longer than `read` does."""
        return isinstance(self.blobs, FolderBlobs) and blob.bytes <= _READ_AT_ONCE_BYTES

    def read(self, sha256: str) -> bytes | None:
        """As `fetch`, in memory."""
        with using_disk(), suppress(FileNotFoundError):
            content = self.blobs.read(sha256)
            return content if self._intact(sha256, hashlib.sha256(content).hexdigest()) else None
        return None

    def count_strays(self) -> None:
        """Let eviction know of blobs that outlived the store, as after Redis was emptied."""
        known = {entry.name for entry in self._store.entries("uses")}
        self._store.stamp("uses", {_blob_use(sha256, size) for sha256, size in self.blobs.sizes()} - known)

    def evict(self, cap_bytes: int, grace_seconds: float, in_use: Callable[[], Collection[str]]) -> int:
        """Remove the least recently used until the rest fits, and return the bytes that are left."""
        uses = [(entry, entry.name.split("-")) for entry in reversed(self._store.entries("uses"))]
        total = sum(int(size) for _, (_, _, size) in uses)
        spared = in_use() if total > cap_bytes else ()
        for entry, (kind, name, size) in uses:
            if total <= cap_bytes or entry.time > time.time() - grace_seconds:
                break
            if name not in spared:
                if kind == "blob":
                    self.blobs.delete(name)
                else:
                    self._store.delete("measurements", name)
                    self._store.delete(_TABLE_OF[kind], name)
                self._store.delete("uses", entry.name)
                total -= int(size)
        return total
