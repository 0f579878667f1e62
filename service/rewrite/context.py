"""What a target and the caller allow rules to do."""

from dataclasses import dataclass

from service.ir.releases import LATEST, Release

Site = tuple[str, int]
"""A rule's name, and the id of its root op's first output, or -1 for everywhere."""


@dataclass(frozen=True)
class Context:
    runtime: Release = LATEST
    """The oldest LiteRT that new ops must load on."""
    may_grow: bool = True
    """Whether a rewrite may add a few bytes of constants."""
    banned: frozenset[Site] = frozenset()
    limit: int | None = None
    """Stop after this many rewrites. Replaying a prefix is how a wrong one is found."""
