"""The folder for uploads and jobs in progress.

Each has a folder of its own, and holds a lock in it. The lock dies with its process, so any other process can tell what
a killed one has left.
"""

import fcntl
import secrets
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from service.jobs.disks import using_disk

_FORGOTTEN_SECONDS = 6 * 3600
_LOCK = ".lock"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        with using_disk(), ExitStack() as undo:
            path.mkdir()
            undo.callback(shutil.rmtree, path, ignore_errors=True)
            lock = undo.enter_context((unlocked := path / "unlocked").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            unlocked.rename(path / _LOCK)
            self._undo = undo.pop_all()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        self._undo.close()


class Scratch:
    def __init__(self, folder: Path, job_seconds: float) -> None:
        self._folder, self._job_seconds = folder, job_seconds

    def _made(self) -> Path:
        with using_disk():
            self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def new_name(self) -> Path:
        return self._made() / secrets.token_hex(16)

    def new_folder(self) -> Folder:
        return Folder(self.new_name())

    def sweep(self) -> None:
        """Remove what killed processes left."""
        for path in self._made().iterdir():
            with suppress(OSError):
                if self._is_left(path):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _is_left(self, path: Path) -> bool:
        if not (path / _LOCK).exists():
            return path.stat().st_mtime < time.time() - self._job_seconds - _FORGOTTEN_SECONDS
        with (path / _LOCK).open("r+") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False
