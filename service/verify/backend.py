"""Asking a real back end whether it takes a model, and comparing its numbers with those of LiteRT on the CPU."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import ClassVar

from api_schemas import Split
from service import sandbox
from service.ir.graph import Model, Op, Value
from service.ir.types import Array
from service.verify import compare, inputs
from service.verify.inputs import Style
from service.verify.litert import Call
from service.verify.samples import Samples
from service.verify.trial import SPREAD_FACTOR, Outputs, Runner

_STYLES = (Style.NORMAL, Style.POSITIVE)
_MOST_SAMPLES = 4
# Compilers take long, and software drivers and reference kernels are slow.
START_SECONDS = 60
_TIME_FACTOR = 10


class State(IntEnum):
    """Worst first: silently wrong numbers are worse than a model that does not load."""

    WRONG = 0
    FAILS = 1
    PARTIAL = 2
    RIGHT = 3


@dataclass
class Answer:
    state: State
    refusals: list[tuple[str, str]] = field(default_factory=list)
    """A kind of op, and the accelerator's own words."""
    failure: str = ""
    largest_error: float | None = None
    wrong: list[Value] = field(default_factory=list)
    overflowing: list[Value] = field(default_factory=list)
    faults: dict[Op, str] = field(default_factory=dict)
    """The ops that the back end pointed at itself."""
    figures: dict[str, int] = field(default_factory=dict)
    cost: tuple[int, ...] = ()
    """The figures that no result may make worse, the most important first."""
    op_resolver: list[str] = field(default_factory=list)
    split: Split | None = None


class CannotAsk(Exception):
    """The back end is not there, or there are no results to compare with."""


class Backend(ABC):
    title: ClassVar[str]
    """As the subject of a sentence."""
    success: ClassVar[str]
    missing: ClassVar[str]
    """Why it cannot be asked without an adapter, and the cure."""
    figure_labels: ClassVar[dict[str, str]] = {}
    float_tolerance: ClassVar[float] = 2e-3
    quantized_tolerance: ClassVar[float] = compare.QUANTIZED_TOLERANCE
    calls_signatures: ClassVar[bool] = True

    def __init__(self, limits: sandbox.Limits, samples: Samples, quantized: bool) -> None:
        self.cpu = Runner(limits)
        self.limits = sandbox.Limits(START_SECONDS + _TIME_FACTOR * limits.seconds, limits.memory_bytes)
        self.samples, self.quantized = samples, quantized
        sampled = range(min(max(map(len, samples.values()), default=0), _MOST_SAMPLES))
        self.turns: list[int | Style] = [*sampled, *_STYLES]
        self.tolerance = self.quantized_tolerance if quantized else self.float_tolerance

    @property
    def hit_limit(self) -> bool:
        return self.cpu.hit_limit

    @abstractmethod
    def adapter(self) -> str | None:
        """What answers on this machine, if anything does."""

    @abstractmethod
    def ask(self, model: Model, path: Path) -> Answer:
        """`path` holds `model`."""

    def _compare(self, answer: Answer, values: list[list[Value]], expected: Sequence[Outputs], actual: Outputs) -> None:
        runs: dict[Value, list[tuple[Array, Array, Array]]] = {}
        for call in zip(values, *expected, actual, strict=True):
            for value, plain, delegated, got in zip(*call, strict=True):
                runs.setdefault(value, []).append((plain, delegated, got))
        for value, arrays in runs.items():
            error = max(compare.error(plain, got, value, self.quantized, twin) for plain, twin, got in arrays)
            spread = max(compare.spread(plain, twin, value, self.quantized) for plain, twin, _ in arrays)
            answer.largest_error = max(answer.largest_error or 0, error)
            if error > max(self.tolerance, SPREAD_FACTOR * spread):
                answer.state = State.WRONG
                answer.wrong.append(value)
            if any(compare.overflows(plain, got) for plain, _, got in arrays):
                answer.overflowing.append(value)

    def array(self, value: Value, turn: int | Style) -> Array:
        """One of the caller's samples, or a seeded input."""
        given = self.samples.get(value.id)
        if isinstance(turn, Style) or not given:
            return inputs.generated(value, turn if isinstance(turn, Style) else Style.NORMAL, grown=False)
        return given[turn % len(given)]

    def _calls(self, model: Model, turns: Sequence[int | Style]) -> tuple[list[Call], list[list[Value]]]:
        """Runs of every signature, and the outputs of each."""
        calls, values = [], []
        signatures = model.signatures if self.calls_signatures else []
        for turn in turns:
            for signature in signatures:
                calls.append(Call.of(signature, [self.array(value, turn) for _, value in signature.inputs]))
                values.append([value for _, value in signature.outputs])
            if not signatures:
                calls.append(Call([self.array(value, turn) for value in model.graphs[0].inputs]))
                values.append(model.graphs[0].outputs)
        return calls, values

    def _on_cpu(self, model: Model, path: Path) -> tuple[list[Call], list[list[Value]], list[Outputs]]:
        if not inputs.can_feed_all([value for graph in model.entries() for value in graph.inputs]):
            raise CannotAsk("its inputs are too large, or of a type that cannot be made up")
        for turns in (self.turns, [Style.ONES]):
            calls, values = self._calls(model, turns)
            plain = self.cpu.outputs(path, calls, xnnpack=False)
            if not isinstance(plain, str):
                delegated = self.cpu.outputs(path, calls, xnnpack=True)
                return calls, values, [plain, plain if isinstance(delegated, str) else delegated]
        raise CannotAsk(f"it does not run on the CPU: {plain}")
