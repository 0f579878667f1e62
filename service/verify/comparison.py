"""Comparing what two models gave for the same calls, tensor by tensor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from service.ir.graph import Value
from service.ir.text import printable
from service.runtimes.protocol import Outputs, Runtime
from service.verify.measure import Band
from service.verify.tally import Tally

NOISE_FACTOR = 3
# An error beyond this that only noise excuses could as well be a wrong rewrite.
_LARGEST_CONCLUSIVE = 0.01


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from the reference, at worst, on one runtime. `Reading` explains the figures."""

    value: Value
    runtime: Runtime
    tolerance: float
    error: float
    noise: float
    varies: bool
    overflows: bool

    @property
    def allowed(self) -> float:
        return max(self.tolerance, NOISE_FACTOR * self.noise)

    @property
    def is_wrong(self) -> bool:
        return self.error > self.allowed

    @property
    def is_noisy(self) -> bool:
        """Whether it passes only because LiteRT's own kernels differ by so much that little could be seen."""
        return not self.is_wrong and self.error > max(self.tolerance, _LARGEST_CONCLUSIVE)

    @property
    def is_conclusive(self) -> bool:
        """Whether an error in this tensor would have shown."""
        return self.varies and not self.is_noisy

    @property
    def name(self) -> str:
        return printable(self.value.name) or f"%{self.value.id}"

    def __str__(self) -> str:
        if math.isinf(self.error):
            return f"{self.name!r} has another shape, or NaN or infinity in other places, on {self.runtime.name}"
        return f"{self.name!r} is off by {self.error:.3g} on {self.runtime.name}, and {self.allowed:.3g} is allowed"


@dataclass(frozen=True)
class Comparison:
    """The record of running one model, or one region, beside its original."""

    differences: Sequence[Difference] = ()
    failure: str | None = None
    """Why the rewritten model did not run where the original did."""
    inputs: str = ""
    """The inputs in words, if the whole model ran."""
    used_samples: bool = False
    subgraph: int | None = None
    """The subgraph whose inner tensors were compared, if those and not the outputs were."""
    custom_op: str = ""
    """The custom op whose definition took the original's place, if one did."""
    left_out: Sequence[Value] = ()
    """The inner tensors that the budget did not pay for."""

    @property
    def mismatch(self) -> str | None:
        return self.failure or next((str(each) for each in self.differences if each.is_wrong), None)

    @property
    def runtimes(self) -> list[Runtime]:
        return list(dict.fromkeys(each.runtime for each in self.differences))

    @property
    def seen(self) -> set[Value]:
        """The tensors in which an error would have shown."""
        return {each.value for each in self.differences if each.is_conclusive}


@dataclass(frozen=True)
class Reference:
    """The outputs that count as right for some calls, from each runtime that gave any."""

    outputs: Mapping[Runtime, Outputs]

    def differences(
        self, runtime: Runtime, actual: Outputs, values: Sequence[Sequence[Value]], band: Band
    ) -> list[Difference]:
        """Compare with the reference from the same runtime, or else with the first. `values` names the outputs."""
        expected = self.outputs.get(runtime) or next(iter(self.outputs.values()))
        other = next((each for each in self.outputs.values() if each is not expected), expected)
        tallies = {value: Tally(value, band) for outputs in values for value in outputs}
        for call in zip(values, expected, actual, other, strict=True):
            for value, want, got, twin in zip(*call, strict=True):
                tallies[value].add(want, got, twin)
        return [Difference(value, runtime, band.tolerance, *tally.reading()) for value, tally in tallies.items()]
