"""Keeping the promise on file size."""

from service.engine.build import Candidate
from service.engine.request import Request

_SHRINK_FACTOR = 8
_LEAST_ALLOWANCE = 1024


def fit_size(request: Request, candidate: Candidate) -> Candidate:
    """Each rewrite may add a few bytes. While together they add too many, each is allowed fewer, and at last none."""
    if request.target.is_accelerator or request.options.unroll:
        return candidate
    while candidate.file.size > candidate.source.largest_bytes:
        recipe, allowance = candidate.recipe, candidate.recipe.lowering_bytes
        if not recipe.may_grow:
            return candidate.rebuilt(recipe.changed(limit=0))
        smaller = allowance // _SHRINK_FACTOR if allowance > _LEAST_ALLOWANCE else 0
        candidate = candidate.rebuilt(recipe.changed(lowering_bytes=smaller, may_grow=allowance > 0))
    return candidate
