"""Identifying a file by its content, and keeping an output off the files that are read."""

import hashlib
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from api_schemas import FileInfo
from service.errors import InvalidOption


def file_info(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(sha256=hashlib.file_digest(file, "sha256").hexdigest(), bytes=file.tell())


def is_special(path: Path) -> bool:
    """Whether it is a pipe, a device or anything else that is there and is no regular file."""
    with suppress(FileNotFoundError):
        return not stat.S_ISREG(path.stat().st_mode)
    return False


def is_tflite(path: Path) -> bool:
    """A pipe is not looked into, as that would use up its content."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8)[4:] == b"TFL3"
    return False


def _are_one_file(first: Path, second: Path) -> bool:
    """Either may not be there yet."""
    with suppress(OSError):
        return first.samefile(second) and not is_special(first)
    return first.resolve() == second.resolve()


def require_spared(output: str, written: Path, others: Iterable[tuple[str, Path]]) -> None:
    """Refuse to write over any of the others, each of which comes with what it is."""
    for role, path in others:
        if _are_one_file(written, path):
            raise InvalidOption(f"{output} would replace {role}, {path}. Give it a path of its own.")
