"""The order of the steps."""

from functools import partial

from service.engine.build import Candidate, build
from service.engine.recipe import Recipe, runtime_for, stage_names
from service.engine.request import Request
from service.engine.source import Source
from service.engine.steps.check import check
from service.engine.steps.fit_size import fit_size
from service.engine.steps.interface import change_interface
from service.engine.steps.quantize import quantize
from service.engine.steps.repair import confirm, repair
from service.ir.releases import release_text
from service.quantization import fit
from service.targets.pipelines import BEFORE_QUANTIZING


def optimized(request: Request, source: Source) -> Candidate:
    """The result of the request, with all that was observed about it."""
    request.progress("rewriting")
    if not request.options.quantize:
        return confirm(request, _for_target(request, source))
    fit.require(source.load(), request.options.quantize, request.samples)
    if request.options.runtime == "keep":
        request = request.with_options(runtime=release_text(runtime_for("keep", source.model)))
    return confirm(request, quantize(request, _in_float(request, source), partial(_for_target, request)))


def _for_target(request: Request, source: Source) -> Candidate:
    source = change_interface(request, source)
    candidate = build(source, Recipe.first(request, source))
    for step in (fit_size, repair, check):
        candidate = step(request, candidate)
    return candidate


def _in_float(request: Request, source: Source) -> Candidate:
    """The rewrites that come before quantizing. What an accelerator has against float ops does not count yet."""
    source = change_interface(
        request.with_options(io=[name for name in request.options.io if name != "quantize"]), source
    )
    lowering = "none" if request.target.is_accelerator else "all"
    recipe = Recipe.first(request, source).changed(stages=stage_names([BEFORE_QUANTIZING]), lowering=lowering)
    return check(request, fit_size(request, build(source, recipe)))
