"""Replacing custom ops and mending defects. It comes first, so that all later steps have a model that LiteRT runs."""

from collections.abc import Sequence
from dataclasses import replace

from service import targets
from service.engine.recipe import Recipe
from service.engine.request import Request
from service.engine.source import Dropped, Revision, Source
from service.formats.tflite import ModelFile
from service.rewrite import Context, Rule, driver
from service.rewrite.journal import Rewrite
from service.targets.pipelines import REPAIRS, TRANSLATIONS
from service.verify.checks import translations
from service.verify.metrics.measure import Band, computes_quantized


def translate(request: Request, source: Source) -> Source:
    """Sizes stay open if they can, so that the check sees their pins. What needs them fixed gets a second try."""
    if source.model.untouchable:
        return source
    if computes_quantized(source.model):
        source = _unpinned(request, source, REPAIRS, Band.usual(quantized=True))
    if not source.model.custom_ops():
        return source
    band = Band.usual(False, request.options.tolerance)
    if source.pinned:
        source = _unpinned(request, source, TRANSLATIONS, band)
        # The second try meets the same ops again.
        source.history[-1].journal.near_misses.clear()
    return _translated(request, source, TRANSLATIONS, band)


def _unpinned(request: Request, source: Source, offered: Sequence[Rule], band: Band) -> Source:
    found = _translated(request, replace(source, shapes={}, is_static=False), offered, band)
    return replace(found, shapes=source.shapes, is_static=source.is_static)


def _translated(request: Request, source: Source, offered: Sequence[Rule], band: Band) -> Source:
    options, recipe = request.options, Recipe.first(request, source)
    named = {rule for name in options.passes for rule in targets.rules_named(name)}
    rules = [rule for rule in offered if rule in named or not options.passes]
    context = Context(
        recipe.runtime, lowering_bytes=recipe.lowering_bytes, replaces_registered_ops=options.custom_ops == "builtin"
    )
    dropped: list[Dropped] = []
    while True:
        model, banned = source.load(), frozenset({*recipe.banned, *(each.rewrite.site for each in dropped)})
        try:
            journal = driver.run(model, [rules], replace(context, banned=banned))
        except driver.RuleCrashed as crash:
            dropped.append(Dropped(Rewrite(crash.rule), str(crash)))
            continue
        if not journal.rewrites:
            return source.recording(Revision(journal, dropped=dropped, is_change=False))
        revised, check = source.revised(model), None
        if options.verify:
            request.progress("checking new forms of ops against their definitions")
            harness = request.harness_of(ModelFile(model, revised.path), most_samples=0)
            check = translations.check(harness, source.model, journal.rewrites, band)
        if check is None or check.mismatch is None:
            return revised.recording(Revision(journal, check, dropped, source.pinned))
        dropped.append(Dropped(journal.rewrites[len(check.rewrites_checked)], check.mismatch))
