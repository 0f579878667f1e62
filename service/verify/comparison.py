"""Comparing what two models gave for the same calls, tensor by tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from service.ir.graph import Value
from service.ir.text import printable
from service.runtimes.protocol import Outputs, Runtime
from service.verify import measure

NOISE_FACTOR = 3


@dataclass(frozen=True)
class Band:
    """How errors are measured, and how large they may be."""

    tolerance: float
    quantized: bool


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from the reference, at worst, on one runtime."""

    value: Value
    runtime: Runtime
    error: float
    tolerance: float
    noise: float
    """What LiteRT's own two sets of kernels differ by here. It is measured only for an error over the tolerance."""
    varies: bool
    """False for a tensor that is saturated, or not finite, on every input: it would hide an error."""
    overflows: bool

    @property
    def allowed(self) -> float:
        return max(self.tolerance, NOISE_FACTOR * self.noise)

    @property
    def is_wrong(self) -> bool:
        return self.error > self.allowed

    @property
    def name(self) -> str:
        return printable(self.value.name) or f"%{self.value.id}"

    def __str__(self) -> str:
        return f"{self.name!r} is off by {self.error:.3g} on {self.runtime.name}, and {self.allowed:.3g} is allowed"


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
        places: dict[Value, list[tuple[int, int]]] = {}
        for call, outputs in enumerate(values):
            for index, value in enumerate(outputs):
                places.setdefault(value, []).append((call, index))
        found = []
        for value, where in places.items():
            runs = [(expected[call][at], actual[call][at], other[call][at]) for call, at in where]
            error = max(measure.error(want, got, value, band.quantized, twin) for want, got, twin in runs)
            suspect = runs if error > band.tolerance else []
            noise = max((measure.noise(want, twin, value, band.quantized) for want, _, twin in suspect), default=0)
            varies = measure.varies([want for want, _, _ in runs], value)
            overflows = any(measure.overflows(want, got) for want, got, _ in suspect)
            found.append(Difference(value, runtime, error, band.tolerance, noise, varies, overflows))
        return found
