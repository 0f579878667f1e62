"""Results and the blobs that they name: checked when read, and evicted by last use."""

import hashlib
import json
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from api_schemas import FileInfo, Result
from service.jobs.blobs import Blobs, FolderBlobs
from service.jobs.scratch import Scratch
from service.jobs.store import Store, using_disk
from service.logs import log

FORMAT = 1


@dataclass(frozen=True)
class Record:
    """A line that names the model's blob, so that a hit need not parse the report; then the report."""

    key: str
    model: FileInfo
    result_json: bytes

    def result(self) -> Result:
        return Result.model_validate_json(self.result_json)

    def encode(self) -> bytes:
        head = {
            "format": FORMAT,
            "model": self.model.sha256,
            "bytes": self.model.bytes,
            "report_bytes": len(self.result_json),
        }
        return json.dumps(head).encode() + b"\n" + self.result_json

    @staticmethod
    def decode(key: str, stored: bytes | None) -> "Record | None":
        """None for a damaged record, or one from a later release: either is computed again."""
        line, _, result_json = (stored or b"").partition(b"\n")
        try:
            head = json.loads(line)
            whole = head["format"] == FORMAT and head["report_bytes"] == len(result_json)
            return Record(key, FileInfo(sha256=head["model"], bytes=head["bytes"]), result_json) if whole else None
        except (ValueError, KeyError, TypeError):
            return None


def _blob_use(sha256: str, size: int) -> str:
    return f"blob-{sha256}-{size}"


def _result_use(record: Record) -> str:
    return f"result-{record.key}-{len(record.result_json)}"


class Cache:
    def __init__(self, store: Store, blobs: Blobs, scratch: Scratch) -> None:
        self._store, self.blobs, self._scratch = store, blobs, scratch
        self._unsaved_uses: deque[str] = deque(maxlen=100_000)

    def add_blob(self, finished: Path, blob: FileInfo) -> None:
        # Counted first, so that a crash leaves no blob that eviction does not know of.
        self._store.stamp("uses", [_blob_use(blob.sha256, blob.bytes)])
        self.blobs.adopt(finished, blob.sha256)

    def add_result(self, record: Record) -> None:
        self._store.stamp("uses", [_result_use(record)])
        self._store.put("results", record.key, record.encode())

    def claim_blob(self, sha256: str) -> bool:
        """Whether the blob is there; if so, it counts as used now."""
        size = self.blobs.size(sha256)
        if size is not None:
            self._store.stamp("uses", [_blob_use(sha256, size)])
        return size is not None

    def _used(self, record: Record | None) -> Record | None:
        if record:
            self._unsaved_uses.extend((_result_use(record), _blob_use(record.model.sha256, record.model.bytes)))
        return record

    def record(self, key: str) -> Record | None:
        return self._used(Record.decode(key, self._store.get("results", key)))

    async def record_soon(self, key: str) -> Record | None:
        return self._used(Record.decode(key, await self._store.get_soon("results", key)))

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

    def read_local(self, folder: FolderBlobs, sha256: str) -> bytes | None:
        """As `fetch`, for a small blob in a folder."""
        with using_disk(), suppress(FileNotFoundError):
            content = folder.read(sha256)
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
                    self._store.delete("results", name)
                self._store.delete("uses", entry.name)
                total -= int(size)
        return total
