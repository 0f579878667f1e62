"""What a target is."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from api_schemas import DeviceCosts
from service.ir.table import MANY
from service.rewrite.context import Opinion, no_objection
from service.rewrite.driver import Pipeline
from service.rewrite.rule import Rule
from service.verify.backend import Backend


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    pipeline: Pipeline
    """The shared rewrites, then those again with the target's lowerings, then what comes last."""
    refuses: Opinion
    """Why the target cannot run an op, if it cannot."""
    rejects: Opinion = no_objection
    dislikes: Opinion = no_objection
    advice: Opinion = no_objection
    """What the user could do about an op at fault, where that is particular to the target."""
    is_accelerator: bool = False
    """It runs graphs of static shapes, so dimensions are pinned, and the file may grow."""
    unrolls: bool = False
    is_host: bool = False
    """It is the processor that runs whatever no other device takes."""
    lowers_only_to_gain: bool = False
    """An op stays as it is unless the target takes all that it would become."""
    max_rank: int = MANY
    max_partitions: int | None = None
    costs: DeviceCosts = field(default_factory=DeviceCosts)
    alternatives: Sequence[Rule] = ()
    """The rules that tuning may choose for an op, whatever `rejects` says of it."""
    backend: Backend | None = None

    @property
    def lowering_stage(self) -> Sequence[Rule]:
        return self.pipeline[1]

    @property
    def rules(self) -> list[Rule]:
        return list(dict.fromkeys(rule for stage in (*self.pipeline, self.alternatives) for rule in stage))
