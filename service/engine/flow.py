"""The order of the steps."""

from service.convert.job import Original
from service.engine.build import Candidate, build
from service.engine.recipe import Recipe, runtime_for, stage_names
from service.engine.request import Request
from service.engine.source import Source
from service.engine.steps.check import check
from service.engine.steps.cut import cut
from service.engine.steps.fit_arena import fit_arena
from service.engine.steps.fit_fp16 import fit_fp16
from service.engine.steps.fit_size import fit_size
from service.engine.steps.interface import applied, change_interface
from service.engine.steps.measure import measure
from service.engine.steps.quantize import quantize, with_all_answers
from service.engine.steps.repair import confirm, repair
from service.engine.steps.samples import require_samples_run
from service.engine.steps.translate import translate
from service.engine.steps.tune import tune
from service.errors import InvalidOption
from service.interface import steps
from service.ir.releases import release_text
from service.quantization.quantizer import require_quantizable
from service.targets.pipelines import BEFORE_QUANTIZING, FUSED_LSTMS


def optimized(request: Request, given: Source, original: Original | None = None) -> Candidate:
    """The result of the request, with all that was observed about it. `given` may be a conversion of `original`."""
    request, source = cut(request, given)
    for question in request.missing_sizes(source):
        raise InvalidOption(question)
    request.progress("rewriting")
    translated = translate(request, source)
    request, source = change_interface(request, translated, steps.before_rewriting(request.options))
    if mode := request.options.quantize:
        require_quantizable(source.load(), mode, request.samples, translated.model)
        # A model that cannot be streamed is refused before the long work of quantizing it.
        for step in (step for step in request.last_changes if step.option == "stream"):
            applied(step, source.load())
    require_samples_run(request, source)
    if mode:
        candidate = _quantized(request, given if source.is_same_work else source, with_all_answers(source))
    else:
        candidate = _finished(request, source)
    return measure(request, given, confirm(request, candidate), original)


def _finished(request: Request, source: Source) -> Candidate:
    return _for_target(*change_interface(request, source, request.last_changes))


def _for_target(request: Request, source: Source) -> Candidate:
    candidate = build(source, Recipe.first(request, source))
    for step in (fit_size, tune, repair, fit_fp16, check, fit_arena):
        candidate = step(request, candidate)
    return candidate


def _quantized(request: Request, given: Source, source: Source) -> Candidate:
    """The float rewrites, then quantizing, then the target's own steps."""
    if request.options.runtime == "keep":
        request = request.with_options(runtime=release_text(runtime_for("keep", source.model)))
    # What an accelerator has against float ops says nothing about their quantized forms.
    lowering = "none" if request.target.is_accelerator else "all"
    fusions = FUSED_LSTMS if request.target.arena_rules and not request.options.stream else []
    stages = stage_names([BEFORE_QUANTIZING, *([[*fusions, *BEFORE_QUANTIZING]] if fusions else [])])
    recipe = Recipe.first(request, source).changed(stages=stages, lowering=lowering, suits_companion=False)
    rewritten = check(request, fit_size(request, build(source, recipe)))
    return quantize(request, given, rewritten, _finished)
