"""What a target is."""

from collections.abc import Callable
from dataclasses import dataclass

from service.ir.graph import Op
from service.ir.table import MANY
from service.rewrite.context import Opinion, no_objection
from service.rewrite.driver import Pipeline
from service.rewrite.rule import Rule


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    pipeline: Pipeline
    refuses: Callable[[Op], str | None]
    """Why the target cannot run an op, if it cannot."""
    rejects: Opinion = no_objection
    dislikes: Opinion = no_objection
    is_accelerator: bool = False
    """It runs whole graphs of static shapes, so dimensions are pinned, loops unrolled, and the file may grow."""
    max_rank: int = MANY

    @property
    def rules(self) -> list[Rule]:
        return list(dict.fromkeys(rule for stage in self.pipeline for rule in stage))
