"""The model that candidates are built from, and the record of how it came to be."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from service.formats import tflite
from service.formats.tflite import ModelFile
from service.formats.tflite.app_metadata import AppMetadata
from service.interface.pin import Shapes, pin
from service.ir.graph import Model, Value
from service.ir.origin import Origin
from service.rewrite.journal import Journal, Rewrite
from service.verify.comparison import Check


def largest_bytes(size: int) -> int:
    """The size that a file may grow to, unless the target or an option demands more."""
    return size + size // 10 + 4096


class Dropped(NamedTuple):
    rewrite: Rewrite
    reason: str


@dataclass(frozen=True)
class Revision:
    """One change on the way from the caller's model to the result, with what was observed about it."""

    journal: Journal = field(default_factory=Journal)
    check: Check | None = None
    dropped: Sequence[Dropped] = ()
    pinned: Sequence[Value] = ()
    """The inputs whose dynamic dimensions it fixed."""
    interface_changes: Sequence[str] = ()
    cut_outputs: Sequence[tuple[Value, Origin]] = ()
    """The outputs whose axes it cut or rearranged, as they were."""
    is_same_work: bool = True
    longest_sequence: int | None = None
    is_change: bool = True
    """False for a try that left the model as it was, and is recorded for its reasons."""


class _Loaded(NamedTuple):
    model: Model
    pinned: list[Value]


@dataclass(frozen=True)
class Source:
    path: Path
    folder: Path
    """The files of its candidates go here."""
    shapes: Shapes = field(default_factory=dict)
    is_static: bool = False
    """Whether the dynamic dimensions that `shapes` leaves open are fixed at their stored sizes."""
    first_id: int = 0
    op_ids: Sequence[int] = ()
    """The ids that the file's ops had before it was written, so that a diff can follow them."""
    history: tuple[Revision, ...] = ()
    """The revisions that made it from the caller's model, the earliest first."""

    def load(self) -> Model:
        """A fresh copy of the model, to be edited. Every copy gives the same ids to its ops and tensors."""
        return self._load().model

    @property
    def model(self) -> Model:
        """A copy that is shared, and so must not be edited."""
        return self._shared.model

    @property
    def pinned(self) -> list[Value]:
        return self._shared.pinned

    @cached_property
    def unpinned(self) -> Model:
        """A shared copy with the dynamic dimensions that the file has."""
        return self._read() if self.shapes or self.is_static else self.model

    @cached_property
    def file(self) -> ModelFile:
        """The model with its own file. Pins are not in that file, so a run resizes its inputs as an app would."""
        return ModelFile(self.model, self.path)

    def written(self) -> ModelFile:
        """The model with a file that has its pins too."""
        return ModelFile.temporary(self.model, self.folder) if self.model.edited else self.file

    def revised(self, model: Model) -> "Source":
        """The source that holds `model`, which is an edited copy of this one's."""
        tflite.write(model, path := self.folder / f"revised-{secrets.token_hex(4)}.tflite")
        op_ids = [op.id for graph in model.graphs for op in graph.schedule()]
        return replace(self, path=path, shapes={}, first_id=model.next_id, op_ids=op_ids)

    def recording(self, revision: Revision) -> "Source":
        return replace(self, history=(*self.history, revision))

    @property
    def is_same_work(self) -> bool:
        """Whether its time can be held against that of the caller's model."""
        return all(revision.is_same_work for revision in self.history)

    @property
    def largest_bytes(self) -> int:
        return largest_bytes(self.file.size)

    @cached_property
    def _shared(self) -> _Loaded:
        return self._load()

    def _read(self) -> Model:
        model = tflite.read(self.path, self.first_id)
        for op, earlier_id in zip(model.ops(), self.op_ids, strict=False):
            op.id = earlier_id
        return model

    def _load(self) -> _Loaded:
        model = self._read()
        if model.untouchable:
            return _Loaded(model, [])
        metadata = AppMetadata(model)
        if pinned := pin(model, self.shapes, self.is_static):
            metadata.follow({})
        return _Loaded(model, pinned)
