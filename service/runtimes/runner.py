"""The one way into native code for a request, and the record of what ran there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from service import sandbox
from service.runtimes import litert, protocol, timing
from service.runtimes.protocol import Call, Outputs, Runtime
from service.runtimes.timing import Entrant, Timing

_T = TypeVar("_T")


@dataclass(frozen=True)
class NativeRun:
    tool: str
    failure: sandbox.Failed | None


@dataclass(frozen=True)
class Execution:
    """What a runtime gave for a sequence of calls."""

    outputs: Outputs
    is_whole: bool
    log: str


@dataclass(frozen=True)
class Runner:
    """It runs each piece of native work in a sandbox, and records how that ended."""

    memory_bytes: int = sandbox.DEFAULT_MEMORY_BYTES
    record: list[NativeRun] = field(default_factory=list)

    @property
    def limits_hit(self) -> list[NativeRun]:
        """The runs that were cut short by time or memory, and so might end otherwise on another try."""
        return [run for run in self.record if run.failure and run.failure.hit_limit]

    def call(
        self, tool: str, function: Callable[[], _T], seconds: float, fresh: bool = False
    ) -> sandbox.Done[_T] | sandbox.Failed:
        """With `fresh` the child starts a new interpreter, for a tool that cannot share a process with LiteRT."""
        if not fresh:
            litert.warm_up()
        outcome = sandbox.run(function, sandbox.Limits(seconds, self.memory_bytes), fresh)
        self.record.append(NativeRun(tool, outcome if isinstance(outcome, sandbox.Failed) else None))
        return outcome

    def run(self, runtime: Runtime, path: Path, calls: Sequence[Call], seconds: float) -> Execution | sandbox.Failed:
        """Load the file once, and make the calls in order."""

        def execute() -> tuple[Outputs, bool]:
            session = runtime.load(path)
            return [protocol.run(session, call) for call in calls], session.is_whole

        outcome = self.call(runtime.name, execute, seconds)
        return outcome if isinstance(outcome, sandbox.Failed) else Execution(*outcome.value, outcome.log)

    def time(
        self, entrants: Sequence[Entrant], seconds: float, duration: float, warm: bool
    ) -> list[Timing] | sandbox.Failed:
        """Time the files in turns, for about `duration`. `seconds` is the limit for a few runs of one file."""
        work = partial(timing.in_turns, entrants, duration, warm)
        outcome = self.call(entrants[-1].runtime.name, work, seconds * len(entrants) + duration)
        return outcome if isinstance(outcome, sandbox.Failed) else outcome.value
