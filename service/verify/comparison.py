"""The record of the comparisons that a check made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from service.verify.compare import Evidence
from service.verify.differences import Difference


@dataclass(frozen=True)
class Comparison:
    """What became of one model, or one region, beside its original."""

    differences: Sequence[Difference] = ()
    failure: str | None = None
    """Why the rewritten model did not run where the original did."""
    hit_limit: bool = False
    """Whether that was for want of time or memory."""
    inputs: str = ""
    """The inputs in words, if the whole model ran."""
    used_samples: bool = False
    subgraph: int | None = None
    """The subgraph whose inner tensors were compared, if those and not the outputs were."""
    custom_op: str = ""
    """The custom op whose definition took the original's place, if one did."""
    left_out: Sequence[int] = ()
    """The inner tensors that the budget did not pay for, by id."""

    def adding(self, evidence: Evidence[Difference], what: str) -> "Comparison":
        """`what` names the subject, for a sentence on its failure."""
        if failure := evidence.failure:
            return replace(self, failure=f"{what}: {failure.reason}", hit_limit=failure.hit_limit)
        return replace(self, differences=[*self.differences, *evidence.measures])

    @property
    def mismatch(self) -> str | None:
        return self.failure or next((str(each) for each in self.differences if each.is_wrong), None)

    @property
    def runtimes(self) -> list[str]:
        return list(dict.fromkeys(each.runtime for each in self.differences))

    @property
    def seen(self) -> set[int]:
        """The tensors in which an error would have shown, by id."""
        return {each.tensor for each in self.differences if each.is_conclusive}


@dataclass(frozen=True)
class Check:
    """All that was observed about one rewritten model. It ends with the first comparison that found a mismatch."""

    tolerance: float
    comparisons: Sequence[Comparison]
    obstacles: Sequence[str] = ()
    """The comparisons that could not be made, each with the reason."""
    rewrites_checked: Sequence[bool] = ()
    lost_batch: str | None = None
    """What goes wrong when the rewritten model is resized to a batch that the original takes."""

    @property
    def mismatch(self) -> str | None:
        return self.comparisons[-1].mismatch if self.comparisons else None

    @property
    def of_outputs(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.subgraph is None]

    @property
    def saw_outputs(self) -> bool:
        """Whether the whole model ran, and an error in it could have shown."""
        return any(each.seen for each in self.of_outputs)
