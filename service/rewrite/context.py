"""What a target and the caller allow rules to do."""

from collections.abc import Callable
from dataclasses import dataclass

from service.ir.graph import Op
from service.ir.releases import LATEST, Release
from service.ir.table import MANY

Site = tuple[str, int]
"""A rule's name, and the id of its root op's first output or `EVERYWHERE`."""
EVERYWHERE = -1

Opinion = Callable[[Op], str | None]
"""What a back end has against an op, if anything."""


def no_objection(op: Op) -> None:
    return None


@dataclass(frozen=True)
class Context:
    runtime: Release = LATEST
    """The oldest LiteRT that the result must load on. Ops that need a newer one count as rejected."""
    rejects: Opinion = no_objection
    """Lowerings replace these ops, and other rules add none."""
    dislikes: Opinion = no_objection
    """These may stay, but a rule adds one only in place of another."""
    vetoes: Opinion = no_objection
    """Not even a lowering adds these."""
    rejects_pairs: bool = False
    """Whether `rejects` also depends on what makes an op's operands, so that a rewrite can spoil the op after it."""
    trades_rejected: bool = False
    """Whether a rule may add rejected ops of any kind, if it removes more."""
    max_rank: int = MANY
    may_grow: bool = True
    """Whether a rewrite may add a few bytes of constants."""
    lowering_bytes: float = float("inf")
    """How many a lowering may add."""
    reround: bool = False
    unroll: bool = False
    unrolls_all_or_none: bool = False
    """Whether short loops stay where a long one has to."""
    replaces_registered_ops: bool = False
    """Whether the custom ops that an app registers itself may be replaced, as Flex ops are."""
    setting: str = ""
    """The variant that a rule with several is to make."""
    device: str | None = None
    """Rewrite only the ops that are placed there."""
    banned: frozenset[Site] = frozenset()
    limit: int | None = None
    """Stop after this many rewrites. Replaying a prefix is how a wrong one is found."""
