"""Files named by their SHA-256."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from service.jobs.disks import using_disk

SHA256 = re.compile("[0-9a-f]{64}")


class Blobs(Protocol):
    def size(self, sha256: str) -> int | None: ...

    def adopt(self, finished: Path, sha256: str) -> None:
        """Take a file from the scratch folder, so that no reader sees half of it."""

    def fetch(self, sha256: str, spare: Path) -> Path:
        """A local file with the blob's bytes, at `spare` if one has to be made. Else FileNotFoundError."""

    def read(self, sha256: str) -> bytes:
        """The blob's bytes. Else FileNotFoundError."""

    def delete(self, sha256: str) -> None: ...

    def sizes(self) -> Iterator[tuple[str, int]]: ...

    def probe(self) -> None:
        """Raise Unavailable unless the store answers."""


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, sha256: str) -> Path:
        return Path(self._folder, sha256[:2], sha256)

    def size(self, sha256: str) -> int | None:
        with using_disk(), suppress(FileNotFoundError):
            return self.path(sha256).stat().st_size
        return None

    def adopt(self, finished: Path, sha256: str) -> None:
        with using_disk():
            self.path(sha256).parent.mkdir(parents=True, exist_ok=True)
            finished.replace(self.path(sha256))

    def fetch(self, sha256: str, spare: Path) -> Path:
        return self.path(sha256)

    def read(self, sha256: str) -> bytes:
        # Building a Path takes longer than reading a small file.
        with open(f"{self._folder}/{sha256[:2]}/{sha256}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()

    def delete(self, sha256: str) -> None:
        with using_disk():
            self.path(sha256).unlink(missing_ok=True)

    def sizes(self) -> Iterator[tuple[str, int]]:
        for path in self._folder.glob("*/*"):
            if SHA256.fullmatch(path.name) and (size := self.size(path.name)) is not None:
                yield path.name, size

    def probe(self) -> None:
        with using_disk():
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".probe").touch()
