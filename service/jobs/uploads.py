"""A request's files, hashed as they arrive."""

import asyncio
import hashlib
from collections.abc import AsyncIterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from api_schemas import FileInfo
from service.errors import InvalidOption
from service.jobs.cache import Cache
from service.jobs.disks import using_disk
from service.jobs.scratch import Folder, Scratch

# Below this an upload waits in memory, so that a cache hit writes nothing.
_SPOOL_BYTES = 8 << 20


@dataclass
class Upload:
    sha256: str = ""
    size: int = 0
    unwritten: bytes = b""


class Inbox:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._folder: Folder | None = None
        self.uploads: dict[str, Upload] = {}
        self.files: dict[str, str] = {}
        """The SHA-256 of each file, whether it was sent or only named."""
        self.model_name: str | None = None

    async def receive(self, name: str, chunks: AsyncIterable[bytes]) -> None:
        self.uploads[name] = upload = Upload()
        digest = hashlib.sha256()
        held: list[bytes] = []
        written = 0
        async for chunk in chunks:
            digest.update(chunk)
            held.append(chunk)
            upload.size += len(chunk)
            if upload.size - written >= _SPOOL_BYTES:
                # Made here, so that it is known even if the request is cancelled while the thread runs.
                self._made()
                await asyncio.to_thread(self._append, name, held)
                held, written = [], upload.size
        upload.sha256, upload.unwritten = digest.hexdigest(), b"".join(held)
        self.files[name] = upload.sha256

    def expect(self, name: str, sha256: str) -> None:
        sent = self.uploads.get(name)
        if sent is None or not sent.size:
            self.uploads.pop(name, None)
        elif sent.sha256 != sha256:
            raise InvalidOption(f"The file {name!r} has the SHA-256 {sent.sha256}, not the one in the query.")
        self.files[name] = sha256

    def _append(self, name: str, chunks: list[bytes]) -> Path:
        path = self._made() / name
        with using_disk(), path.open("ab") as file:
            file.writelines(chunks)
        return path

    def _made(self) -> Path:
        self._folder = self._folder or self._scratch.new_folder()
        return self._folder.path

    def store(self, cache: Cache) -> None:
        """Over any blob of the same name, which may be corrupt."""
        for name, upload in self.uploads.items():
            path = self._append(name, [upload.unwritten])
            upload.unwritten = b""
            cache.add_blob(path, FileInfo(sha256=upload.sha256, bytes=upload.size))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """It does not await, because a request that is cancelled may never run again."""
        if self._folder:
            self._folder.remove()
