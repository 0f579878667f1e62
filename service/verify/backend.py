"""Asking a target's real back end whether it takes a model, and whether it gives the CPU's numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import ClassVar, NamedTuple

from api_schemas import Split
from service.formats.tflite import ModelFile
from service.ir.graph import Op
from service.runtimes.protocol import Outputs
from service.sandbox import Failed
from service.verify.baseline import recorded_once
from service.verify.compare import compare
from service.verify.harness import Harness
from service.verify.inputs import choice
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style
from service.verify.metrics import measure
from service.verify.metrics.differences import Difference, Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Recording

# The tolerance is wider than on the CPU, so a small channel can be measured more closely before rounding shows.
_CHANNEL_FLOOR = 0.001
# Compilers take long, and software drivers and reference kernels are slow.
_START_SECONDS = 60
_TIME_FACTOR = 10
_SHARE_OF_BUDGET = 1 / 20


class State(IntEnum):
    """What became of a model on a back end, the worst first.

    Silently wrong numbers are worse than a model that does not load, and any answer is worth more than none.
    """

    UNASKED = 0
    WRONG = 1
    FAILS = 2
    PARTIAL = 3
    RIGHT = 4


class RefusedKind(NamedTuple):
    kind: str
    reason: str


@dataclass(frozen=True)
class Answer:
    state: State
    failure: str = ""
    """Why the model does not run, or why the back end could not be asked."""
    refusals: Sequence[RefusedKind] = ()
    faults: Mapping[Op, str] = field(default_factory=dict)
    """The ops that the back end pointed at itself, each with its reason."""
    differences: Sequence[Difference] = ()
    doubt: str = ""
    """Why the numbers were not judged, although the back end took the model."""
    outputs: Outputs = field(default_factory=list)
    figures: Mapping[str, int] = field(default_factory=dict)
    cost: tuple[int, ...] = ()
    """The figures that no result may make worse, the most important first."""
    op_resolver: Sequence[str] = ()
    split: Split | None = None

    @property
    def is_broken(self) -> bool:
        return self.state in (State.WRONG, State.FAILS)

    @property
    def wrong_outputs(self) -> list[int]:
        """By id."""
        return [each.tensor for each in self.differences if each.is_wrong]

    @property
    def has_right_numbers(self) -> bool:
        return bool(self.differences) and not self.is_broken and not self.doubt

    @staticmethod
    def cut_short(failure: Failed) -> "Answer":
        """A run that hit a limit on time or memory says nothing about the model."""
        return Answer(State.UNASKED, f"it ran past a limit on this machine ({failure.reason})")

    def judged(self, expected: Recording, runtime: str, outputs: Outputs, metric: Differences) -> "Answer":
        """Hold what the back end's runtime gave for the same calls against the expected outputs."""
        actual = Recording.of(runtime, expected.runner, expected.calls, outputs)
        evidence = compare(expected, actual, expected.calls, metric)
        if evidence.failure:
            return replace(self, doubt=f"they could not be measured: {evidence.failure.reason}")
        differences = evidence.measures
        if any(each.is_wrong for each in differences):
            return replace(self, state=State.WRONG, differences=differences)
        blind = next((each.name for each in differences if not each.varies), None)
        doubt = f"the output {blind!r}, or a part of it, was saturated on every input. Send samples of real inputs"
        return replace(self, differences=differences, doubt="" if blind is None else doubt)


@dataclass(frozen=True)
class Fp16Answer:
    """What became of a model at fp16, on a back end that computes at that precision by default."""

    answer: Answer
    overflows: Mapping[Op, str]
    """The ops where numbers first leave the range of fp16, each with what was seen there."""

    @property
    def error(self) -> float:
        """That of the worst output. It is infinite if one is not finite, or if there are no numbers."""
        return max((each.error for each in self.answer.differences), default=math.inf)

    @property
    def holds(self) -> bool:
        return math.isfinite(self.error) and not self.answer.wrong_outputs and not self.overflows


class Backend(ABC):
    title: ClassVar[str]
    """Its name, as the subject of a sentence."""
    success: ClassVar[str]
    missing: ClassVar[str]
    """Why it cannot be asked on a machine where it has no fingerprint, and the cure."""
    figure_labels: ClassVar[dict[str, str]] = {}
    """The figures that it counts itself. A back end that has any is also asked about the model as it came."""
    arena_figure: ClassVar[str] = ""
    """The figure that the option `arena` is about."""
    float_tolerance: ClassVar[float] = 2e-3
    quantized_tolerance: ClassVar[float] = measure.QUANTIZED_TOLERANCE

    @abstractmethod
    def fingerprint(self) -> str | None:
        """The release or the device that answers on this machine, or None if nothing does."""

    @abstractmethod
    def ask(self, harness: Harness, file: ModelFile, as_given: Answer | None = None) -> Answer:
        """Compile or run the file. `as_given` is the answer for the model as it came."""

    def measure(self, harness: Harness, file: ModelFile) -> Answer:
        """An answer with the figures. Its numbers need not be judged."""
        return self.ask(harness, file)

    def ask_in_fp16(self, harness: Harness, file: ModelFile) -> Fp16Answer | None:
        """There is no answer from a back end that does not compute in fp16."""
        return None

    def _band(self, file: ModelFile) -> Band:
        quantized = measure.computes_quantized(file.model)
        return Band(self.quantized_tolerance if quantized else self.float_tolerance, quantized, _CHANNEL_FLOOR)


def time_limit(harness: Harness) -> float:
    return _START_SECONDS + _TIME_FACTOR * harness.seconds


def realistic_feeds(harness: Harness) -> list[Feed]:
    return harness.affordable(choice.realistic(harness.inputs), _SHARE_OF_BUDGET, least=1)


def varied_feeds(harness: Harness) -> list[Feed]:
    return harness.affordable(choice.varied(harness.inputs), _SHARE_OF_BUDGET, least=1)


def on_the_cpu(harness: Harness, file: ModelFile, chosen: list[Feed], by_signature: bool) -> Recording | Failed:
    """Run the file on the CPU: on the chosen feeds or, failing that, on the plainest of them, or on inputs of ones."""

    def on(feeds: list[Feed]) -> Recording | Failed:
        return recorded_once(harness, file, harness.inputs.calls(file.model, feeds, by_signature), harness.budget / 2)

    plainest = [feed for feed in chosen if feed.style in (Style.NORMAL, Style.POSITIVE)]
    found = on(chosen)
    for fewer in (plainest, [Feed(Style.ONES)]):
        found = on(fewer) if isinstance(found, Failed) and fewer != chosen else found
    return found
