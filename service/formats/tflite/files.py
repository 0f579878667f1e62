"""A model together with a file that holds it."""

import hashlib
import secrets
import shutil
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from service.formats.tflite.writer import write
from service.ir.graph import Model


@dataclass(frozen=True, eq=False)
class ModelFile:
    model: Model
    path: Path

    @staticmethod
    def temporary(model: Model, folder: Path, read_from: Path | None = None) -> "ModelFile":
        """Write the model to a new file, which is removed once nothing refers to the returned object.

        A model that has not been edited since it was read is copied, so that it stays the same byte for byte.
        """
        made = ModelFile(model, folder / f"{secrets.token_hex(8)}.tflite")
        weakref.finalize(made, made.path.unlink, missing_ok=True)
        if read_from is None or model.edited:
            write(model, made.path)
        else:
            shutil.copyfile(read_from, made.path)
        return made

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def digest(self) -> bytes:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
