"""The files that the command is given, whatever they are: pipes, devices, links, or names that are not UTF-8."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from service.convert.onnx import external
from service.errors import UnsafeGraph
from service.files import is_special


def is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False


def _suits_litert(path: Path) -> bool:
    return str(path).encode(errors="replace") == os.fsencode(path)


@contextmanager
def readable(path: Path) -> Iterator[Path]:
    """A regular file with the same content, which can be read more than once."""
    if not is_special(path) and _suits_litert(path):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="graphopt-") as copy, path.open("rb") as given:
        shutil.copyfileobj(given, copy)
        copy.flush()
        yield Path(copy.name)


@contextmanager
def whole_model(path: Path) -> Iterator[Path]:
    """As `readable`. An ONNX model comes with the weights that lie beside it."""
    with readable(path) as model, tempfile.TemporaryDirectory(prefix="graphopt-") as folder:
        yield external.packed(model, partial(external.beside, path), Path(folder, "model.zip"))


def weights_beside(model: Path) -> list[Path]:
    """The other files that `whole_model` reads. A model that cannot be read has none, and fails in its turn."""
    with suppress(OSError, UnsafeGraph):
        if model.is_file():
            return [model.parent / location for location in external.needed_by(model)]
    return []


@contextmanager
def writing(destination: Path) -> Iterator[Path]:
    """A new file's path, in a folder of its own. If the block ends well, the destination gets that file's content.

    A regular file is replaced at once. A pipe, a device and the standard output are written through.
    """
    is_stream, real = is_special(destination) or is_standard_output(destination), destination.resolve()
    beside = None if is_stream or not _suits_litert(real.parent) else real.parent
    with tempfile.TemporaryDirectory(dir=beside, prefix=".graphopt-") as folder:
        yield (made := Path(folder, "made"))
        if is_stream:
            with made.open("rb") as content, destination.open("ab") as stream:
                shutil.copyfileobj(content, stream)
        elif beside:
            _replace(real, made)
        else:
            with tempfile.TemporaryDirectory(dir=real.parent, prefix=".graphopt-") as near:
                _replace(real, Path(shutil.copy(made, near)))


def _replace(destination: Path, made: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(destination, made)
    made.replace(destination)
