"""A request's files, hashed as they arrive."""

import asyncio
import hashlib
import shutil
import tempfile
from collections.abc import AsyncIterable
from dataclasses import dataclass
from pathlib import Path

# Below this an upload waits in memory, so that a cache hit writes nothing.
_SPOOL_BYTES = 8 << 20


@dataclass
class Upload:
    name: str
    sha256: str = ""
    unwritten: bytes = b""


class Inbox:
    """A folder for one request, made on first use."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._folder: Path | None = None
        self.uploads: dict[str, Upload] = {}
        self.handed_over = False
        """A job has taken the files, and removes them when it ends."""

    async def receive(self, name: str, chunks: AsyncIterable[bytes]) -> None:
        digest = hashlib.sha256()
        held: list[bytes] = []
        size = 0
        async for chunk in chunks:
            digest.update(chunk)
            held.append(chunk)
            size += len(chunk)
            if size >= _SPOOL_BYTES:
                await asyncio.to_thread(self._append, name, b"".join(held))
                held, size = [], 0
        self.uploads[name] = Upload(name, digest.hexdigest(), b"".join(held))

    def _append(self, name: str, content: bytes) -> Path:
        if self._folder is None:
            self._parent.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(dir=self._parent))
        with (self._folder / name).open("ab") as file:
            file.write(content)
        return self._folder / name

    async def path(self, name: str) -> Path:
        upload = self.uploads[name]
        content, upload.unwritten = upload.unwritten, b""
        return await asyncio.to_thread(self._append, name, content)

    async def discard(self) -> None:
        if self._folder is not None:
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
