"""Identifying a file by its content."""

import hashlib
from pathlib import Path

from api_schemas import FileInfo


def file_info(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(sha256=hashlib.file_digest(file, "sha256").hexdigest(), bytes=file.tell())
