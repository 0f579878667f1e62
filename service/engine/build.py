"""Building a candidate from a source and a recipe."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from api_schemas import Choice, Quantization
from service import targets
from service.engine.diagnosis import Diagnosis
from service.engine.recipe import Recipe, demanded_bytes
from service.engine.source import Dropped, Revision, Source
from service.formats.tflite import ModelFile
from service.ir import resizing
from service.ir.form import form
from service.ir.graph import Model, Op
from service.ir.releases import oldest_runtime
from service.placement.placer import Placer
from service.rewrite import Context, driver
from service.rewrite.context import EVERYWHERE, Opinion, no_objection
from service.rewrite.journal import Journal, NearMiss
from service.rules.schedule.stripes import compute_in_stripes, setting_for
from service.runtimes.timing import Speed
from service.sandbox import Failed
from service.targets.pipelines import FOR_OLD_RUNTIMES
from service.targets.target import Target
from service.verify.comparison import Check


class Unstriped(NamedTuple):
    """What a candidate with stripes would need without them."""

    bytes: int
    multiply_adds: int


@dataclass(frozen=True)
class Candidate:
    """A possible result, in a file of its own. What was observed about it never passes to another candidate."""

    source: Source
    recipe: Recipe
    file: ModelFile
    journal: Journal
    stays_resizable: bool = False
    """As the recipe asks, unless a tuned form or one for an old runtime had to rely on the declared sizes."""
    check: Check | None = None
    diagnosis: Diagnosis | None = None
    quantization: Quantization | None = None
    precisions: Mapping[str, str] = field(default_factory=dict)
    """The precision that quantizing gave each layer, by name."""
    speed: Speed | Failed | None = None
    """How its time compares with that of the caller's model."""
    tuning_speed: Speed | None = None
    """How its time compares with that of the same request without tuning."""
    layer_times: Mapping[Op, float] = field(default_factory=dict)
    """In seconds."""
    step_times: Mapping[int, float] = field(default_factory=dict)
    """For a streamed model, the seconds of one step, by its number of positions."""
    without_stripes: Unstriped | None = None
    dropped: tuple[Dropped, ...] = ()
    """The rewrites that the check has had banned so far."""
    attempts: int = 0
    """How many versions of the model the back end has been asked about so far."""

    @property
    def model(self) -> Model:
        return self.file.model

    @property
    def revisions(self) -> tuple[Revision, ...]:
        """Every change from the caller's model to this one, the earliest first."""
        own = Revision(self.journal, self.check, self.dropped, self.source.pinned, is_change=self.model.edited)
        return *self.source.history, own

    @property
    def near_misses(self) -> list[NearMiss]:
        """Why the ops that are left were not rewritten, the custom ops first."""
        earlier = (miss for revision in self.source.history for miss in revision.journal.near_misses.values())
        return [*(miss for miss in earlier if miss.rule.custom_names), *self.journal.near_misses.values()]

    def rebuilt(self, recipe: Recipe) -> "Candidate":
        """The candidate that another recipe gives, in the same search."""
        return replace(build(self.source, recipe), dropped=self.dropped, attempts=self.attempts)


def build(source: Source, recipe: Recipe) -> Candidate:
    """Rewrite a fresh copy of the source as the recipe says, and write it to a new file."""
    model, stays_resizable = source.load(), recipe.stays_resizable
    if model.untouchable:
        journal = Journal(warnings=[f"{reason}, so the model is left as it is." for reason in model.untouchable])
    else:
        try:
            journal, stays_resizable = _rewrite(source, recipe, model)
        except driver.RuleCrashed as crash:
            without = build(source, recipe.banning([(crash.rule.name, EVERYWHERE)]))
            without.journal.warn(str(crash))
            return replace(without, recipe=recipe)
    file = ModelFile.temporary(model, source.folder, read_from=source.path)
    return Candidate(source, recipe, file, journal, stays_resizable)


def rejections(recipe: Recipe) -> Opinion:
    """What the leading device has against an op, by its static rules and by what the recipe has learnt."""
    by_rule = no_objection if recipe.lowering == "none" else _devices(recipe)[0].rejects
    kinds, reasons = {each.kind for each in recipe.learnt}, {each.form: each.reason for each in recipe.learnt}

    def rejects(op: Op) -> str | None:
        return by_rule(op) or (reasons.get(form(op)) if op.kind.name in kinds else None)

    return rejects if recipe.learnt else by_rule


def _devices(recipe: Recipe) -> list[Target]:
    return [targets.device(name, recipe.npu, recipe.gpu_backend, recipe.profile) for name in recipe.devices]


def _rewrite(source: Source, recipe: Recipe, model: Model) -> tuple[Journal, bool]:
    """The flag says whether every rewrite holds at any size."""

    def chosen_stages() -> Iterator[driver.Stage]:
        for more in (partial(_old_runtime_stages, model), _fp16_stages, _companion_stages, _chosen_stages, _stripes):
            for stage in more(source, recipe):
                # These are about the sizes that the file declares.
                resizing.assume_declared_sizes(model)
                yield stage

    def stages() -> Iterator[driver.Stage]:
        chosen = chosen_stages()
        for rules, context in _stages(source, recipe, model):
            if any(rule.guards_results for rule in rules):
                yield from chosen
            yield rules, context
        yield from chosen

    if recipe.stays_resizable:
        resizing.assume_any_sizes(model)
    journal = driver.run_stages(model, stages())
    stays_resizable = recipe.stays_resizable and bool(model.assumed)
    resizing.assume_declared_sizes(model)
    return journal, stays_resizable


def _stages(source: Source, recipe: Recipe, model: Model) -> Iterable[driver.Stage]:
    devices = _devices(recipe)
    pipeline = [[targets.RULES[name] for name in stage] for stage in recipe.stages]
    contexts = {device.name: _context(source, recipe, device) for device in devices}
    contexts[devices[0].name] = leading = _leading_context(source, recipe)
    if recipe.lowering == "placed":
        return Placer(source.load, devices, contexts, pipeline, recipe.pins, recipe.unroll).stages(model)
    if recipe.lowering == "gainful":
        return Placer(source.load, devices, contexts, pipeline, recipe.pins, leading.unroll).gainful_stages(model)
    return [(stage, leading) for stage in pipeline]


def _old_runtime_stages(model: Model, source: Source, recipe: Recipe) -> Iterator[driver.Stage]:
    """A stage for the ops that are too new, and whose older form does not hold at every size."""
    if recipe.stays_resizable and recipe.runtime_is_named and oldest_runtime(model.ops()) > recipe.runtime:
        rules = [rule for rule in FOR_OLD_RUNTIMES if any(rule.name in stage for stage in recipe.stages)]
        yield rules, replace(_leading_context(source, recipe), rejects=no_objection)


def _fp16_stages(source: Source, recipe: Recipe) -> Iterator[driver.Stage]:
    context = _leading_context(source, recipe)
    yield from (([targets.RULES[name]], context) for name in recipe.fp16_repairs)
    if recipe.fp16_repairs:
        yield _devices(recipe)[0].lowering_stage, context


def _companion_stages(source: Source, recipe: Recipe) -> Iterator[driver.Stage]:
    """The stages that suit the model to the leading device's second back end."""
    device, context = _devices(recipe)[0], _leading_context(source, recipe)
    companion, first = device.companion, context.rejects
    if companion is None or not recipe.suits_companion or recipe.lowering == "placed":
        return
    for rules, second in companion.stages:
        both = replace(context, rejects=_either(first, second), vetoes=first)
        yield rules, replace(context, rejects=second) if companion.leads else both


def _either(first: Opinion, second: Opinion) -> Opinion:
    return lambda op: first(op) or second(op)


def _chosen_stages(source: Source, recipe: Recipe) -> Iterator[driver.Stage]:
    """A stage for each choice, in which the ops of its form count as rejected. Tuning has seen to the file's size."""
    for choice in recipe.choices:

        def is_chosen(op: Op, choice: Choice = choice) -> str | None:
            return "tuning chose another form" if form(op) == choice.form else None

        context = _context(source, recipe, _devices(recipe)[0])
        yield (
            [targets.RULES[choice.rule]],
            replace(context, rejects=is_chosen, setting=choice.setting, lowering_bytes=math.inf),
        )


def _stripes(source: Source, recipe: Recipe) -> Iterator[driver.Stage]:
    for stage in recipe.stripes:

        def ends_it(op: Op, last: int = stage.last) -> str | None:
            return "it ends a stage" if op.id >= 0 and op.output.id == last else None

        context = _context(source, recipe, _devices(recipe)[0])
        yield [compute_in_stripes], replace(context, rejects=ends_it, setting=setting_for(stage))


def _leading_context(source: Source, recipe: Recipe) -> Context:
    context = _context(source, recipe, _devices(recipe)[0])
    return replace(context, rejects=rejections(recipe), lowering_bytes=recipe.lowering_bytes, may_grow=recipe.may_grow)


def _context(source: Source, recipe: Recipe, device: Target) -> Context:
    size = source.file.size
    return Context(
        runtime=recipe.runtime,
        rejects=device.rejects,
        dislikes=device.dislikes,
        rejects_pairs=device.is_accelerator,
        max_rank=device.max_rank,
        lowering_bytes=demanded_bytes(size) if device.is_accelerator else source.largest_bytes - size,
        reround=recipe.reround,
        unroll=recipe.unroll or device.unrolls,
        unrolls_all_or_none=not recipe.unroll,
        banned=frozenset(recipe.banned),
        limit=recipe.limit,
    )
