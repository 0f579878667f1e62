"""Turning a request's options into one repeatable run of a pipeline."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

from api_schemas import DeviceProfile, InspectOptions
from service import targets
from service.errors import InvalidOption
from service.formats import tflite
from service.ir import interface
from service.ir.graph import Model, Value
from service.ir.pin import parse_shapes, pin
from service.ir.releases import LATEST, Release, oldest_runtime, parse_release
from service.placement.placer import Placer
from service.rewrite import Context, driver
from service.rewrite.context import Site
from service.rewrite.journal import Journal
from service.targets.target import Target
from service.verify.culprit import Candidate

DEFAULT_RUNTIME = (2, 9, 0)
_DEMANDED_BYTES = 64 << 20


class Rewriting:
    def __init__(
        self,
        source: Path,
        options: InspectOptions,
        pipeline: driver.Pipeline | None = None,
        profile: DeviceProfile | None = None,
        first_id: int = 0,
    ) -> None:
        self.source, self.options, self.profile, self.first_id = source, options, profile, first_id
        self.devices = targets.devices_for(options, profile)
        self.target = self.devices[0]
        if any(device.name == "profile" for device in self.devices) != (profile is not None):
            raise InvalidOption(
                "The file `profile` describes the device of that name. Send it, and add target=profile or "
                "devices=profile,cpu; or do neither."
            )
        self.pipeline = targets.pipeline_for(options) if pipeline is None else pipeline
        self._has_own_pipeline = pipeline is None and not options.passes
        self._size = source.stat().st_size
        self.largest_bytes = self._size + self._size // 10 + 4096
        """What the result may grow to, unless the target demands more."""
        self.context = self._context_for(self.target)

    def of(self, source: Path, pipeline: driver.Pipeline | None, first_id: int = 0, **changes: object) -> "Rewriting":
        """The same request, for a later or an earlier form of the model."""
        return Rewriting(source, self.options.model_copy(update=changes), pipeline, self.profile, first_id)

    def _context_for(self, target: Target) -> Context:
        demanded = _DEMANDED_BYTES + 4 * self._size
        return Context(
            rejects=target.rejects,
            dislikes=target.dislikes,
            rejects_pairs=target.is_accelerator,
            max_rank=target.max_rank,
            lowering_bytes=demanded if target.is_accelerator else self.largest_bytes - self._size,
            reround=self.options.reround,
            unroll=self.options.unroll or target.unrolls,
        )

    @property
    def may_grow(self) -> bool:
        return self.context.unroll or self.target.is_accelerator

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
        shapes = parse_shapes(self.options.shape)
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
        model = tflite.read(self.source, self.first_id)
        self.pin(model)
        return model

    def as_given(self, scratch: Path) -> tuple[Model, Path]:
        """With the sizes that the caller chose, and not those that the target would pin by itself."""
        model = self.load() if self.options.shape or self.options.static else tflite.read(self.source, self.first_id)
        if model.edited:
            tflite.write(model, scratch)
        return model, scratch if model.edited else self.source

    def apply(self, model: Model, banned: frozenset[Site] = frozenset(), limit: int | None = None) -> Journal:
        if model.untouchable:
            return Journal(warnings=[f"{reason}, so the model is left as it is." for reason in model.untouchable])
        runtime = self.runtime_for(model)
        context = replace(self.context, runtime=runtime, banned=self.context.banned | banned)
        context = context if limit is None else replace(context, limit=limit)
        if not (self._has_own_pipeline and (self.options.devices or self.target.lowers_only_to_gain)):
            return driver.run(model, self.pipeline, context)
        contexts = {
            device.name: replace(self._context_for(device), runtime=runtime, banned=context.banned, limit=context.limit)
            for device in self.devices
        }
        placer = Placer(self.load, self.options, self.devices, contexts | {self.target.name: context}, self.pipeline)
        return driver.run_stages(model, placer.stages(model) if self.options.devices else placer.gainful_stages(model))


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
        while self.path.stat().st_size > self.rewriting.largest_bytes and not self.rewriting.may_grow:
            if not self.rewriting.be_more_frugal():
                return self.replay(limit=0)
            candidate = self.replay()
        return candidate
