"""What a target is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from api_schemas import DeviceCosts
from service.ir.graph import Op
from service.ir.table import MANY
from service.rewrite.context import Opinion, no_objection
from service.rewrite.driver import Pipeline
from service.rewrite.rule import Rule
from service.verify.backend import Backend


class Advice(NamedTuple):
    sentence: str
    option: str | None = None
    """The one that follows the advice, if there is one."""


@dataclass(frozen=True)
class Companion:
    """A second back end on the target's devices, which is known by static rules and is never run."""

    title: str
    refuses: Opinion
    stops: Opinion
    """Why it does not start with an op that it takes."""
    miscomputes: Opinion
    stages: Sequence[tuple[Sequence[Rule], Opinion]]
    """The rules that suit a model to it after the target's own lowerings, each list with the ops that it is for."""
    leads: bool = False
    """Where the two back ends conflict, this one wins."""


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
    advice: Callable[[Op], Advice | None] = lambda op: None
    """What the user could do about an op at fault, where that is particular to the target."""
    is_accelerator: bool = False
    """It runs graphs of static shapes, so dimensions are pinned, and the file may grow."""
    unrolls: bool = False
    has_signatures: bool = True
    """False if its runtime calls only the main graph."""
    is_host: bool = False
    """It is the processor that runs whatever no other device takes."""
    lowers_only_to_gain: bool = False
    """An op stays as it is unless the target takes all that it would become."""
    max_rank: int = MANY
    max_partitions: int | None = None
    costs: DeviceCosts = field(default_factory=DeviceCosts)
    alternatives: Sequence[Rule] = ()
    """The rules that tuning may choose for an op, whatever `rejects` says of it."""
    fp16_repairs: Sequence[Rule] = ()
    """The rules that cost time, and so are applied only if the back end's numbers in fp16 need them."""
    arena_rules: Sequence[Rule] = ()
    """The rules that only the option `arena` applies."""
    precisions: Sequence[str] = ("int8", "dynamic", "weights", "fp16")
    """Those that quantizing may choose by itself beside float, for the ops that the target then takes."""
    backend: Backend | None = None
    companion: Companion | None = None

    @property
    def lowering_stage(self) -> Sequence[Rule]:
        return self.pipeline[1]

    @property
    def rules(self) -> list[Rule]:
        later = [rules for rules, _ in self.companion.stages] if self.companion else []
        stages = (*self.pipeline, self.fp16_repairs, *later, self.alternatives, self.arena_rules)
        return list(dict.fromkeys(rule for stage in stages for rule in stage))
