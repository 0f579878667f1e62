"""Unpacking a zipped SavedModel."""

import shutil
import zipfile
import zlib
from pathlib import Path

from service.convert.recognize import SAVED_MODEL_FILES, entry_path
from service.errors import InvalidModel, UnsafeGraph

MOST_UNPACKED_BYTES = 4 << 30
MOST_ENTRIES = 10_000


def unpack(source: Path, folder: Path) -> Path:
    """The SavedModel's folder. Every entry becomes a plain file, so none can be a link."""
    try:
        with zipfile.ZipFile(source) as archive:
            entries = {entry_path(each): each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))}
            root = _root(entries)
            for path, entry in entries.items():
                if path.is_relative_to(root):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(entry) as packed, (folder / path).open("wb") as file:
                        shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidModel(f"The file is not a readable zip of a SavedModel: {cause}.") from error
    return folder / root


def _root(entries: dict[Path, zipfile.ZipInfo]) -> Path:
    for path in (path for path in entries if path.is_absolute() or ".." in path.parts):
        raise UnsafeGraph(f"The zip's entry {str(path)!r} lies outside its folder. Nothing was unpacked.")
    if len(entries) > MOST_ENTRIES or sum(entry.file_size for entry in entries.values()) > MOST_UNPACKED_BYTES:
        raise InvalidModel(f"The zip is over the limit of {MOST_ENTRIES:,} files and {MOST_UNPACKED_BYTES:,} bytes.")
    roots = {path.parent for path in entries if path.name in SAVED_MODEL_FILES}
    if len(roots) != 1:
        raise InvalidModel(f"The zip holds {len(roots)} folders with a saved_model.pb. Zip exactly one.")
    return roots.pop()
