"""One comparison: the same calls on two files, without delegates and under XNNPACK."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from service import sandbox
from service.ir.graph import Value
from service.ir.text import printable
from service.ir.types import Array
from service.verify import compare, litert
from service.verify.litert import Call

SPREAD_FACTOR = 3
Outputs = list[list[Array]]


@dataclass(frozen=True)
class Band:
    tolerance: float
    quantized: bool


@dataclass
class Finding:
    mismatch: str | None = None
    largest_error: float = 0.0
    informative: set[Value] = field(default_factory=set)


class Runner:
    def __init__(self, limits: sandbox.Limits) -> None:
        litert.warm_up()
        self.limits = limits
        self.hit_limit = False

    def outputs(self, path: Path, calls: Sequence[Call], xnnpack: bool) -> Outputs | str:
        """The outputs, or why there are none."""
        outcome = sandbox.run(partial(litert.outputs, path, calls, xnnpack), self.limits)
        if isinstance(outcome, sandbox.Failed):
            self.hit_limit |= outcome.hit_limit
            return outcome.reason
        return outcome.value


class Trial:
    def __init__(self, runner: Runner, original: Path, calls: Sequence[Call]) -> None:
        self._runner = runner
        plain = runner.outputs(original, calls, xnnpack=False)
        self.failure = plain if isinstance(plain, str) else None
        """Why the original does not run."""
        self._expected: dict[bool, Outputs] = {}
        if not isinstance(plain, str):
            delegated = runner.outputs(original, calls, xnnpack=True)
            self._expected = {False: plain} if isinstance(delegated, str) else {False: plain, True: delegated}

    @property
    def kernels(self) -> str:
        return "without delegates and under XNNPACK" if len(self._expected) > 1 else "without delegates"

    def judge(self, result: Path, calls: Sequence[Call], values: Sequence[Sequence[Value]], band: Band) -> Finding:
        """`values` names each call's outputs."""
        finding = Finding()
        places: dict[Value, list[tuple[int, int]]] = {}
        for step, outputs in enumerate(values):
            for index, value in enumerate(outputs):
                places.setdefault(value, []).append((step, index))
        for xnnpack, expected in self._expected.items():
            where = " under XNNPACK" if xnnpack else ""
            actual = self._runner.outputs(result, calls, xnnpack)
            if isinstance(actual, str):
                return Finding(f"the result does not run{where}: {actual}")
            other = self._expected.get(not xnnpack, expected)
            for value, found in places.items():
                arrays = [(expected[step][at], actual[step][at], other[step][at]) for step, at in found]
                error = max(compare.error(want, got, value, band.quantized, twin) for want, got, twin in arrays)
                if error > band.tolerance:
                    spread = max(compare.spread(want, twin, value, band.quantized) for want, _, twin in arrays)
                    if error > (allowed := max(band.tolerance, SPREAD_FACTOR * spread)):
                        name = printable(value.name) or f"%{value.id}"
                        return Finding(f"{name!r} is off by {error:.3g}{where}, and {allowed:.3g} is allowed")
                finding.largest_error = max(finding.largest_error, error)
                if not xnnpack and compare.is_informative([want for want, _, _ in arrays], value):
                    finding.informative.add(value)
        return finding
