"""Unpacking a zip that holds one model and the files that go with it."""

import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from service.convert.recognize import entry_path
from service.errors import NO_ROOM, InvalidModel, UnsafeGraph

MOST_UNPACKED_BYTES = 4 << 30
MOST_ENTRIES = 10_000


def unpack(source: Path, folder: Path, is_model: Callable[[Path], bool], what: str) -> Path:
    """The model's path below `folder`. Every entry becomes a plain file, so none can be a link."""
    try:
        with zipfile.ZipFile(source) as archive:
            entries = {entry_path(each): each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))}
            model = _model(entries, is_model, what)
            for path, entry in entries.items():
                if path.is_relative_to(model.parent):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(entry) as packed, (folder / path).open("wb") as file:
                        shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidModel(f"The file is not a readable zip with {what}: {cause}.") from error
    return model


def _model(entries: dict[Path, zipfile.ZipInfo], is_model: Callable[[Path], bool], what: str) -> Path:
    for path in (path for path in entries if path.is_absolute() or ".." in path.parts):
        raise UnsafeGraph(f"The zip's entry {str(path)!r} lies outside its folder. Nothing was unpacked.")
    if len(entries) > MOST_ENTRIES or sum(entry.file_size for entry in entries.values()) > MOST_UNPACKED_BYTES:
        raise InvalidModel(f"The zip is over the limit of {MOST_ENTRIES:,} files and {MOST_UNPACKED_BYTES:,} bytes.")
    # A SavedModel may have its graph both as text and in binary.
    models = {path.with_suffix(""): path for path in entries if is_model(path)}
    if len(models) != 1:
        raise InvalidModel(f"The zip holds {len(models)} models, each {what}. Zip exactly one.")
    return next(iter(models.values()))
