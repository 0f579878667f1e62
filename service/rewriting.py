"""Turning a request's options into one repeatable run of a pipeline."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

from api_schemas import InspectOptions
from service import targets
from service.formats import tflite
from service.ir import interface
from service.ir.graph import Model, Value
from service.ir.pin import pin
from service.ir.releases import LATEST, Release, oldest_runtime, parse_release
from service.rewrite import Context, driver
from service.rewrite.context import Site
from service.rewrite.journal import Journal
from service.verify.culprit import Candidate

DEFAULT_RUNTIME = (2, 9, 0)
_DEMANDED_BYTES = 64 << 20


class Rewriting:
    def __init__(self, source: Path, options: InspectOptions, pipeline: driver.Pipeline | None = None) -> None:
        self.source, self.options = source, options
        self.target = targets.find(options.target)
        self.pipeline = targets.pipeline_for(options) if pipeline is None else pipeline
        target, size = self.target, source.stat().st_size
        spare_bytes = size // 10 + 4096
        self.largest_bytes = size + spare_bytes
        """What the result may grow to, unless the target demands more."""
        self.context = Context(
            rejects=target.rejects,
            dislikes=target.dislikes,
            rejects_pairs=target.is_accelerator,
            max_rank=target.max_rank,
            lowering_bytes=_DEMANDED_BYTES + 4 * size if target.is_accelerator else spare_bytes,
            reround=options.reround,
            unroll=options.unroll or target.is_accelerator,
        )

    def be_more_frugal(self) -> bool:
        """Let rewrites add fewer bytes from now on. False if they already add none."""
        context = self.context
        allowed = context.lowering_bytes // 8 if context.lowering_bytes > 1024 else 0
        self.context = replace(context, lowering_bytes=allowed, may_grow=bool(context.lowering_bytes))
        return context.may_grow

    def runtime_for(self, model: Model) -> Release:
        wanted, needed = self.options.runtime, oldest_runtime(model.ops())
        named = {None: max(DEFAULT_RUNTIME, needed), "keep": needed, "latest": LATEST}
        return named[wanted] if wanted in named else parse_release(str(wanted))

    def pin(self, model: Model) -> list[Value]:
        parts = (entry.rpartition(":") for entry in self.options.shape)
        shapes = {name: tuple(map(int, sizes.split("x"))) for name, _, sizes in parts}
        return [] if model.untouchable else pin(model, shapes, self.options.static or self.target.is_accelerator)

    def change_interface(self, model: Model, folder: Path) -> list[str]:
        """Make the changes that `io` asks for. If there are any, the changed model is the source from now on."""
        asked = [] if model.untouchable else [name for name in interface.CHANGES if name in self.options.io]
        notes = [note for name in asked for note in interface.CHANGES[name](model)]
        if notes:
            self.source, self.options = folder / "source.tflite", self.options.model_copy(update={"shape": []})
            tflite.write(model, self.source)
        return notes

    def load(self) -> Model:
        model = tflite.read(self.source)
        self.pin(model)
        return model

    def apply(self, model: Model, banned: frozenset[Site] = frozenset(), limit: int | None = None) -> Journal:
        if model.untouchable:
            return Journal(warnings=[f"{reason}, so the model is left as it is." for reason in model.untouchable])
        runtime = self.runtime_for(model)
        context = replace(self.context, runtime=runtime, banned=self.context.banned | banned)
        context = context if limit is None else replace(context, limit=limit)
        return driver.run(model, self.pipeline, context)


class Attempts:
    """Runs of one rewriting, each written to the same file."""

    def __init__(self, rewriting: Rewriting, folder: Path) -> None:
        self.rewriting = rewriting
        self.path = folder / "result.tflite"

    def _made(self, model: Model, banned: frozenset[Site], limit: int | None) -> Candidate:
        journal = self.rewriting.apply(model, banned, limit)
        if model.edited:
            tflite.write(model, self.path)
        else:
            shutil.copyfile(self.rewriting.source, self.path)
        return Candidate(model, journal, self.path)

    def replay(self, banned: frozenset[Site] = frozenset(), limit: int | None = None) -> Candidate:
        return self._made(self.rewriting.load(), banned, limit)

    def digest(self) -> bytes:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def first(self, model: Model) -> Candidate:
        """Each rewrite may add a few bytes. If together they break the promise on size, each may add fewer."""
        candidate = self._made(model, frozenset(), None)
        while self.path.stat().st_size > self.rewriting.largest_bytes and not self.rewriting.context.unroll:
            if not self.rewriting.be_more_frugal():
                return self.replay(limit=0)
            candidate = self.replay()
        return candidate
