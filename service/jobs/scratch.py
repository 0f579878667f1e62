"""The folder for uploads and jobs in progress."""

import secrets
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from service.jobs.disks import using_disk

_FORGOTTEN_SECONDS = 6 * 3600


class Scratch:
    def __init__(self, folder: Path, job_seconds: float) -> None:
        self._folder, self._job_seconds = folder, job_seconds

    def _made(self) -> Path:
        with using_disk():
            self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def new_name(self) -> Path:
        return self._made() / secrets.token_hex(16)

    def new_folder(self) -> tempfile.TemporaryDirectory[str]:
        with using_disk():
            return tempfile.TemporaryDirectory(dir=self._made(), ignore_cleanup_errors=True)

    def sweep(self) -> None:
        """Remove what killed processes left."""
        for path in self._made().iterdir():
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - self._job_seconds - _FORGOTTEN_SECONDS:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
