"""Results by key, on disk or in Redis. docs/architecture.md describes the stored format."""

import asyncio
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import redis.asyncio

from service.errors import Unavailable

FORMAT = 1
_REDIS_SECONDS = 2


@dataclass(frozen=True)
class Record:
    """A line that names the model's blob, so that a hit need not parse the report; then the report."""

    key: str
    model_sha256: str
    model_bytes: int
    result_json: bytes

    def encode(self) -> bytes:
        head = {
            "format": FORMAT,
            "model": self.model_sha256,
            "bytes": self.model_bytes,
            "report_bytes": len(self.result_json),
        }
        return json.dumps(head).encode() + b"\n" + self.result_json

    @staticmethod
    def decode(key: str, stored: bytes) -> "Record | None":
        """None for a damaged record, or one from a later release: either is computed again."""
        line, _, result_json = stored.partition(b"\n")
        try:
            head = json.loads(line)
            whole = head["format"] == FORMAT and head["report_bytes"] == len(result_json)
            return Record(key, head["model"], head["bytes"], result_json) if whole else None
        except (ValueError, KeyError, TypeError):
            return None


class Index(Protocol):
    async def get(self, key: str) -> Record | None: ...

    async def put(self, record: Record) -> None: ...

    async def close(self) -> None: ...


class DiskIndex:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / key

    async def get(self, key: str) -> Record | None:
        try:
            return Record.decode(key, await asyncio.to_thread(self._path(key).read_bytes))
        except FileNotFoundError:
            return None

    async def put(self, record: Record) -> None:
        await asyncio.to_thread(self._write, self._path(record.key), record.encode())

    @staticmethod
    def _write(path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
            file.write(content)
        Path(file.name).replace(path)

    async def close(self) -> None:
        """Nothing is held open."""


class RedisIndex:
    def __init__(self, url: str) -> None:
        self._redis = redis.asyncio.Redis.from_url(
            url, socket_timeout=_REDIS_SECONDS, socket_connect_timeout=_REDIS_SECONDS
        )

    @staticmethod
    @contextmanager
    def _reaching() -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise Unavailable(f"Redis did not answer ({error}). Check GRAPHOPT_REDIS_URL, and try again.") from error

    async def get(self, key: str) -> Record | None:
        with self._reaching():
            stored = await self._redis.get(f"graphopt:result:{key}")
        return Record.decode(key, stored) if isinstance(stored, bytes) else None

    async def put(self, record: Record) -> None:
        with self._reaching():
            await self._redis.set(f"graphopt:result:{record.key}", record.encode())

    async def close(self) -> None:
        await self._redis.aclose()
