"""Telling a disk that is full or read-only, which is the machine's fault and may pass, from every other error."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from service.errors import NO_ROOM, Unavailable

_LEAST_FREE_BYTES = 16 << 20
_DATA, _TEMPORARY = "The data folder (GRAPHOPT_DATA_DIR)", "The temporary folder (TMPDIR)"


def _failure(folder: str, error: OSError) -> Unavailable:
    return Unavailable(f"{folder} failed: {error.strerror}. The operator can free or repair it.", seconds=5)


@contextmanager
def using_disk() -> Iterator[None]:
    """For work on the data folder alone, where any error is the folder's."""
    try:
        yield
    except OSError as error:
        raise _failure(_DATA, error) from error


@contextmanager
def needing_space() -> Iterator[None]:
    """For any work, which may write to the data folder or the temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise _failure("The data folder or the temporary folder", error) from error


def probe(data_folder: Path) -> None:
    """Raise `Unavailable` unless both folders take a new file, and have room for a small job."""
    for name, folder in ((_DATA, data_folder), (_TEMPORARY, Path(tempfile.gettempdir()))):
        try:
            with tempfile.TemporaryFile(dir=folder):
                free = shutil.disk_usage(folder).free
        except OSError as error:
            raise _failure(name, error) from error
        if free < _LEAST_FREE_BYTES:
            raise Unavailable(f"{name} is nearly full, with {free:,} bytes free. The operator can free it.", seconds=5)
