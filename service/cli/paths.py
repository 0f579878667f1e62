"""The files that the command is given, whatever they are: pipes, devices, links, or names that are not UTF-8."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from service.convert.onnx import external


def is_special(path: Path) -> bool:
    """Whether it is a pipe, a device or anything else that is there and is no regular file."""
    with suppress(FileNotFoundError):
        return not stat.S_ISREG(path.stat().st_mode)
    return False


def is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False


def are_one_file(first: Path, second: Path) -> bool:
    """Either may not be there yet."""
    with suppress(OSError):
        return first.samefile(second) and not is_special(first)
    return first.resolve() == second.resolve()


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
