"""A recipe holds every decision that shapes a candidate. Each search is a loop over recipes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from api_schemas import Choice, DeviceProfile, TuningRecipe
from service import targets
from service.analysis.stripes import Stage
from service.engine.request import Request
from service.engine.source import Source
from service.ir.graph import Model
from service.ir.releases import DEFAULT_RUNTIME, LATEST, Release, implied_runtime, oldest_runtime, parse_release
from service.rewrite.context import EVERYWHERE, Site
from service.rewrite.driver import Pipeline

_DEMANDED_BYTES = 64 << 20


class LearntRefusal(NamedTuple):
    """The back end refused or miscomputed an op of this kind and form, so all that are like it count as rejected."""

    kind: str
    form: str
    reason: str


class Recipe(BaseModel, frozen=True, defer_build=True):
    """With the same source, the same recipe gives the same bytes. It names rules and devices, so it has a JSON form."""

    devices: tuple[str, ...]
    """The target or, for placement, all devices with the leading one first."""
    npu: str
    gpu_backend: str
    profile: DeviceProfile | None
    stages: tuple[tuple[str, ...], ...]
    lowering: Literal["all", "gainful", "placed", "none"]
    """Which of the ops that a device rejects get another form: all of them, those that it then takes, those that
    placement puts on it, or none."""
    suits_companion: bool
    """Whether the stages for the leading device's second back end run too."""
    pins: tuple[str, ...]
    runtime: Release
    reround: bool
    unroll: bool
    stays_resizable: bool
    """Whether rewrites must hold at every size that an app can give the inputs, declared or not."""
    runtime_is_named: bool = False
    """Whether the caller asked for `runtime`, which then counts for more than sizes that the file does not declare."""
    lowering_bytes: int
    """The most bytes of constants that one lowering may add."""
    may_grow: bool = True
    """Whether any other rewrite may add a few bytes of constants."""
    banned: tuple[Site, ...] = ()
    learnt: tuple[LearntRefusal, ...] = ()
    fp16_repairs: tuple[str, ...] = ()
    choices: tuple[Choice, ...] = ()
    """The alternatives that tuning chose. They are applied after all other rewrites but the safeguards."""
    stripes: tuple[Stage, ...] = ()
    limit: int | None = None
    """Rewriting stops after this many rewrites."""

    @classmethod
    def first(cls, request: Request, source: Source) -> Self:
        """The recipe that the options ask for, before any search has changed it."""
        options, target, size = request.options, request.target, source.file.size
        is_gainful = target.lowers_only_to_gain and not options.passes
        disabled = [(rule.name, EVERYWHERE) for name in options.disable for rule in targets.rules_named(name)]
        return cls(
            devices=tuple(device.name for device in request.devices),
            npu=options.npu,
            gpu_backend=options.gpu_backend,
            profile=request.profile,
            stages=stage_names(targets.pipeline_for(options, target)),
            lowering="placed" if options.devices else "gainful" if is_gainful else "all",
            suits_companion=not options.passes,
            pins=tuple(options.pin),
            runtime=runtime_for(options.runtime, source.model),
            runtime_is_named=bool(options.runtime) and options.quantize != "auto",
            reround=options.reround,
            unroll=options.unroll,
            stays_resizable=not (request.is_static or source.pinned or options.devices),
            lowering_bytes=demanded_bytes(size) if target.is_accelerator else source.largest_bytes - size,
        ).banning(disabled)

    def tuned(self, tuning: TuningRecipe | None) -> Self:
        """The recipe with the decisions of an earlier tuning."""
        return self.changed(choices=tuple(tuning.choices)).banning(tuning.banned) if tuning else self

    def changed(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def banning(self, sites: Iterable[Site]) -> Self:
        return self.changed(banned=tuple(sorted({*self.banned, *sites})))


def stage_names(pipeline: Pipeline) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(rule.name for rule in stage) for stage in pipeline)


def demanded_bytes(file_bytes: int) -> int:
    """The most bytes that a lowering may add for an accelerator, which would not run the op otherwise."""
    return _DEMANDED_BYTES + 4 * file_bytes


def runtime_for(option: str | None, model: Model) -> Release:
    """The oldest LiteRT that must load the result, by the option `runtime`."""
    default = max(DEFAULT_RUNTIME, implied_runtime(model.ops()))
    named = {None: default, "keep": oldest_runtime(model.ops()), "latest": LATEST}
    return named[option] if option in named else parse_release(str(option))
