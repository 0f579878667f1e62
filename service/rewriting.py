"""Turning a request's options into one repeatable run of a pipeline."""

from dataclasses import replace
from pathlib import Path

from api_schemas import InspectOptions
from service import targets
from service.formats import tflite
from service.ir.graph import Model, Value
from service.ir.pin import pin
from service.ir.releases import oldest_runtime
from service.rewrite import Context, driver
from service.rewrite.context import Site
from service.rewrite.journal import Journal

DEFAULT_RUNTIME = (2, 9, 0)


class Rewriting:
    def __init__(self, source: Path, options: InspectOptions, pipeline: driver.Pipeline | None = None) -> None:
        self.source, self.options = source, options
        self.target = targets.find(options.target)
        self.pipeline = targets.pipeline_for(options) if pipeline is None else pipeline
        self.context = Context()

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
        runtime = max(DEFAULT_RUNTIME, oldest_runtime(model.ops()))
        return driver.run(model, self.pipeline, replace(self.context, runtime=runtime, banned=banned, limit=limit))
