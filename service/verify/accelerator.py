"""Asking LiteRT's GPU accelerator whether it takes a model, and comparing its numbers with the CPU's."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, partial
from pathlib import Path

from service import sandbox
from service.formats import tflite
from service.ir.builder import Builder
from service.ir.graph import Graph, Model, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType
from service.verify import compare, inputs, litert
from service.verify.inputs import Style
from service.verify.litert import Call
from service.verify.samples import Samples
from service.verify.trial import SPREAD_FACTOR, Outputs, Runner

FLOAT_TOLERANCE = 2e-3
QUANTIZED_TOLERANCE = 0.15

_STYLES = (Style.NORMAL, Style.POSITIVE)
_MOST_SAMPLES = 4
_BUFFER_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")
# Compiling shaders takes long, and a software driver is slow.
_TIME_FACTOR, _START_SECONDS = 10, 60
_ADAPTER = re.compile(r"Selected adapter: (.*)")
_REFUSALS = re.compile(r"not supported by GPU delegate:\n(.*?)\n[^\n]*will run on the CPU", re.DOTALL)
_SOURCE_PLACE = re.compile(r"ERROR: \[[^]]*]? ?|└ ?")
_COMPLAINT = re.compile(r"^ERROR: (?!\[|Following)(.{1,300})", re.MULTILINE)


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


class CannotAsk(Exception):
    """There are no CPU results to compare with."""


@cache
def adapter() -> str | None:
    """The adapter that the accelerator picks on this machine, in its own words."""
    source = Value(DType.FLOAT32, (1,), id=0)
    result = Builder().op(Kind.ABS, source)
    graph = Graph(inputs=[source])
    assert result.producer is not None
    graph.add(result.producer)
    graph.set_outputs([result])
    with tempfile.TemporaryDirectory() as folder:
        tflite.write(Model([graph]), path := Path(folder, "probe.tflite"))
        outcome = sandbox.run(
            partial(litert.gpu_outputs, path, [], False), sandbox.Limits(_START_SECONDS, sandbox.DEFAULT_MEMORY_BYTES)
        )
    if isinstance(outcome, sandbox.Failed) or not outcome.value[0]:
        return None
    named = _ADAPTER.search(outcome.log)
    return named[1].strip() if named else "an adapter that gives no name"


class Accelerator:
    def __init__(self, limits: sandbox.Limits, samples: Samples, quantized: bool) -> None:
        self.cpu = Runner(limits)
        self.limits = sandbox.Limits(_START_SECONDS + _TIME_FACTOR * limits.seconds, limits.memory_bytes)
        self.samples, self.quantized = samples, quantized
        sampled = range(min(max(map(len, samples.values()), default=0), _MOST_SAMPLES))
        self.turns: list[int | Style] = [*sampled, *_STYLES]
        self.tolerance = QUANTIZED_TOLERANCE if quantized else FLOAT_TOLERANCE

    @property
    def hit_limit(self) -> bool:
        return self.cpu.hit_limit

    def ask(self, model: Model, path: Path, half: bool = False) -> Answer:
        """`path` holds `model`. With `half` it runs at the accelerator's default precision, and else in float32."""
        calls, values, expected = self._on_cpu(model, path)
        runs = list(zip(calls, expected[0], strict=True))
        # CompiledModel has no buffers for other types, and the accelerator no kernels, so those are only compiled.
        can_run = all(
            array.dtype.name in _BUFFER_TYPES for array in (a for c, like in runs for a in (*c.inputs, *like))
        )
        outcome = sandbox.run(partial(litert.gpu_outputs, path, runs if can_run else [], half), self.limits)
        lines = [line for block in _REFUSALS.findall(outcome.log) for line in block.splitlines()]
        parts = (line.partition(": ") for line in dict.fromkeys(lines))
        refusals = [(kind, reason.strip()) for kind, colon, reason in parts if colon]
        if isinstance(outcome, sandbox.Failed):
            self.cpu.hit_limit |= outcome.hit_limit
            complaint = _COMPLAINT.search(outcome.log)
            return Answer(
                State.FAILS, refusals, _SOURCE_PLACE.sub("", complaint[1] if complaint else outcome.reason).strip()
            )
        whole, actual = outcome.value
        answer = Answer(State.RIGHT if whole and not refusals else State.PARTIAL, refusals)
        if can_run:
            self._compare(answer, values, expected, actual)
        elif answer.state is State.RIGHT:
            raise CannotAsk("it compiles whole, but LiteRT's Python API cannot pass tensors of its types")
        return answer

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
        for turn in turns:
            for signature in model.signatures:
                names = ([name for name, _ in side] for side in (signature.inputs, signature.outputs))
                calls.append(Call([self.array(value, turn) for _, value in signature.inputs], signature.key, *names))
                values.append([value for _, value in signature.outputs])
            if not model.signatures:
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
