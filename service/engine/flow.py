"""The order of the steps."""

from service.engine.build import Candidate, build
from service.engine.recipe import Recipe, runtime_for, stage_names
from service.engine.request import Request
from service.engine.source import Source
from service.engine.steps.check import check
from service.engine.steps.fit_size import fit_size
from service.engine.steps.interface import change_interface
from service.engine.steps.quantize import quantize
from service.engine.steps.repair import confirm, repair
from service.engine.steps.samples import require_samples_run
from service.ir.releases import release_text
from service.quantization import fit
from service.targets.pipelines import BEFORE_QUANTIZING


def optimized(request: Request, source: Source) -> Candidate:
    """The result of the request, with all that was observed about it."""
    options = request.options
    request.progress("rewriting")
    if options.quantize:
        fit.require(source.load(), options.quantize, request.samples)
        return confirm(request, _quantized(request, source))
    source = change_interface(request, source)
    require_samples_run(request, source)
    return confirm(request, _for_target(request, source))


def _for_target(request: Request, source: Source) -> Candidate:
    candidate = build(source, Recipe.first(request, source))
    for step in (fit_size, repair, check):
        candidate = step(request, candidate)
    return candidate


def _quantized(request: Request, source: Source) -> Candidate:
    """The float rewrites, then quantizing, then the target's own steps."""
    if request.options.runtime == "keep":
        request = request.with_options(runtime=release_text(runtime_for("keep", source.model)))
    in_float = request.with_options(io=[name for name in request.options.io if name != "quantize"])
    source = change_interface(in_float, source)
    require_samples_run(request, source)
    # What an accelerator has against float ops says nothing about their quantized forms.
    lowering = "none" if request.target.is_accelerator else "all"
    recipe = Recipe.first(request, source).changed(stages=stage_names([BEFORE_QUANTIZING]), lowering=lowering)
    rewritten = check(request, fit_size(request, build(source, recipe)))
    return quantize(request, rewritten, lambda quantized: _for_target(request, change_interface(request, quantized)))
