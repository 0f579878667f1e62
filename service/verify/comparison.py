"""The record of the comparisons that a check made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from service.verify.compare import Evidence
from service.verify.metrics.differences import Difference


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

    def without_noise(self) -> "Comparison":
        """Without the errors that noise excuses. On odd inputs, they say nothing about the model in use."""
        telling = [each for each in self.differences if each.is_wrong or each.error <= each.tolerance]
        return replace(self, differences=telling)

    @property
    def mismatch(self) -> str | None:
        return self.failure or next((str(each) for each in self.differences if each.is_wrong), None)

    @property
    def runtimes(self) -> list[str]:
        return list(dict.fromkeys(each.runtime for each in self.differences))

    @property
    def seen(self) -> set[int]:
        """The tensors in which an error would have shown, by id. A faint output is still all that the app gets."""
        conclusive = (each for each in self.differences if each.is_conclusive)
        return {each.tensor for each in conclusive if self.subgraph is None or not each.is_faint}


@dataclass(frozen=True)
class Check:
    """All that was observed about one rewritten model. It ends with the first comparison that found a mismatch."""

    tolerance: float
    comparisons: Sequence[Comparison]
    obstacles: Sequence[str] = ()
    """The comparisons that could not be made, each with the reason."""
    rewrites_checked: Sequence[bool] = ()
    lost_sizes: str | None = None
    """What goes wrong when the rewritten model is resized as the original can be."""
    lost_empty_input: str | None = None
    """The same for an input without elements, under XNNPACK."""
    disagreement: str | None = None
    """How two runs of the original differ from each other."""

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
