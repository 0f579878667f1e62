"""Weights that lie in files beside an ONNX model. They travel with it as one zip."""

import mmap
import re
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from service.convert.recognize import is_onnx
from service.errors import UnsafeGraph

# An entry of a tensor's `external_data`: the key, and then the length of the value. A client has no parser for more.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def _varint(encoded: bytes) -> int:
    return sum((byte & 127) << 7 * place for place, byte in enumerate(encoded))


def locations(model: Path) -> list[PurePosixPath]:
    """The files that the model names, which must lie in its folder or below."""
    if not model.stat().st_size:
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        spans = [slice(found.end(), found.end() + _varint(found[1])) for found in _LOCATION.finditer(content)]
        names = {content[span].decode(errors="replace") for span in spans}
    paths = sorted(set(map(PurePosixPath, names)))
    for path in (path for path in paths if path.is_absolute() or ".." in path.parts or "\0" in str(path)):
        raise UnsafeGraph(f"The model's weights lie outside its folder, at {str(path)!r}. Nothing was read.")
    return paths


def needed_by(model: Path) -> list[PurePosixPath]:
    """As `locations`, for a model of any format."""
    with model.open("rb") as file:
        return locations(model) if is_onnx(file.read(8)) else []


def beside(model: Path, location: PurePosixPath) -> Path:
    """The file on this machine. A link may lead to where the model's own link does, as in a model hub's cache."""
    path = (model.parent / location).resolve()
    if not any(path.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise UnsafeGraph(f"The model's weights {str(location)!r} are a link that leaves its folder. Nothing was read.")
    return path


def packed(model: Path, fetch: Callable[[PurePosixPath], Path], archive: Path) -> Path:
    """The model itself if it needs no other file, and else `archive`. The same files give the same bytes."""
    if not (needed := needed_by(model)):
        return model
    with zipfile.ZipFile(archive, "w") as zipped:
        for name in (None, *needed):
            entry = zipfile.ZipInfo(str(name or "graph of the model.onnx"))
            with (fetch(name) if name else model).open("rb") as file, zipped.open(entry, "w", force_zip64=True) as copy:
                shutil.copyfileobj(file, copy)
    return archive
