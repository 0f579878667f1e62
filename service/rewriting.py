"""Turning a request's options into one repeatable run of a pipeline."""

from dataclasses import replace
from pathlib import Path

from api_schemas import InspectOptions
from service import targets
from service.formats import tflite
from service.ir.graph import Model, Value
from service.ir.pin import pin
from service.ir.releases import LATEST, Release, oldest_runtime, parse_release
from service.rewrite import Context, driver
from service.rewrite.context import Site
from service.rewrite.journal import Journal

DEFAULT_RUNTIME = (2, 9, 0)


class Rewriting:
    def __init__(self, source: Path, options: InspectOptions, pipeline: driver.Pipeline | None = None) -> None:
        self.source, self.options = source, options
        self.target = targets.find(options.target)
        self.pipeline = targets.pipeline_for(options) if pipeline is None else pipeline
        self.context = Context(
            rejects=self.target.rejects, dislikes=self.target.dislikes, reround=options.reround, unroll=options.unroll
        )
        self.spare_bytes = source.stat().st_size // 10 + 4096
        """How much larger than the input the result may be."""
        self.context = replace(self.context, lowering_bytes=self.spare_bytes)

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
        return [] if model.untouchable else pin(model, shapes, self.options.static)

    def load(self) -> Model:
        model = tflite.read(self.source)
        self.pin(model)
        return model

    def apply(self, model: Model, banned: frozenset[Site] = frozenset(), limit: int | None = None) -> Journal:
        if model.untouchable:
            return Journal(warnings=[f"{reason}, so the model is left as it is." for reason in model.untouchable])
        runtime = self.runtime_for(model)
        return driver.run(model, self.pipeline, replace(self.context, runtime=runtime, banned=banned, limit=limit))
