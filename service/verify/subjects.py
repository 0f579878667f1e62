"""What can stand on either side of a comparison: anything that answers calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Protocol, TypeVar

from service import sandbox
from service.ir.types import Array
from service.runtimes import protocol
from service.runtimes.protocol import Call, Outputs, Runtime
from service.runtimes.runner import Runner
from service.sandbox import Failed

_T = TypeVar("_T")
_CALLS_IN_ONE_LIMIT = 8

Function = Callable[[Call], list[Array]]
"""A loaded model. Its calls share its state."""
Adapter = Callable[[Function], Function]
"""It lets a model be called through another interface."""


class Calls(Protocol):
    """They are gone through in the sandbox, so making them may run a model."""

    def __iter__(self) -> Iterator[Call]: ...

    def __len__(self) -> int: ...


def time_limit(seconds: float, calls: int) -> float:
    """From the limit for a few calls."""
    return seconds * max(calls / _CALLS_IN_ONE_LIMIT, 1)


@dataclass(frozen=True)
class Subject:
    """A file on a runtime, another framework, an op's definition, or one of these behind an adapter."""

    name: str
    load: Callable[[], Function]
    """It may crash or hang, so it is called in the sandbox only."""
    runner: Runner
    seconds: float
    """The time limit for loading and a few calls."""
    twins: Sequence["Subject"] = ()
    """Other ways to compute the same, the cheapest first. What they differ by is rounding."""

    @staticmethod
    def of_file(runtime: Runtime, path: Path, runner: Runner, seconds: float) -> "Subject":
        return Subject(runtime.name, lambda: partial(protocol.run, runtime.load(path)), runner, seconds)

    def adapted(self, adapter: Adapter) -> "Subject":
        twins = [twin.adapted(adapter) for twin in self.twins]
        return Subject(self.name, lambda: adapter(self.load()), self.runner, self.seconds, twins)

    def in_sandbox(self, work: Callable[[], _T], calls: Calls) -> _T | Failed:
        outcome = self.runner.call(self.name, work, time_limit(self.seconds, len(calls)))
        return outcome.value if isinstance(outcome, sandbox.Done) else outcome

    def failure_on(self, calls: Calls) -> Failed | None:
        def run() -> None:
            function = self.load()
            for call in calls:
                function(call)

        return self.in_sandbox(run, calls)

    def recorded(self, calls: Sequence[Call]) -> "Recording | Failed":
        outputs = self.in_sandbox(lambda: list(map(self.load(), calls)), calls)
        if isinstance(outputs, Failed):
            return outputs
        return replace(Recording.of(self.name, self.runner, calls, outputs), twins=self.twins, source=self)

    def recorded_where_it_runs(self, calls: Sequence[Call]) -> "Recording | Failed":
        """A recording of those calls that it takes, or why it takes none."""
        whole = self.recorded(calls)
        if isinstance(whole, Recording) or len(calls) == 1:
            return whole
        taken = self.those_it_takes(calls)
        return self.recorded(taken) if taken else whole

    def those_it_takes(self, calls: Sequence[Call]) -> list[Call]:
        def takes_each() -> Iterator[bool]:
            function = self.load()
            for call in calls:
                try:
                    function(call)
                    yield True
                except Exception:
                    # A call that fails may leave the model half resized.
                    function = self.load()
                    yield False

        verdicts = self.in_sandbox(lambda: list(takes_each()), calls)
        if not isinstance(verdicts, Failed):
            return list(compress(calls, verdicts))
        taken = []
        for call in calls:
            failure = self.failure_on([call])
            if failure is None:
                taken.append(call)
            elif failure.hit_limit:
                break
        return taken


@dataclass(frozen=True, kw_only=True)
class Recording(Subject):
    """What a subject gave for some calls. It answers those calls again, in their order, at no cost."""

    calls: Sequence[Call]
    outputs: Outputs
    source: Subject | None = None
    """The subject that was recorded, if it can still be called."""

    @staticmethod
    def of(name: str, runner: Runner, calls: Sequence[Call], outputs: Outputs) -> "Recording":
        def replay() -> Function:
            answers = iter(outputs)
            return lambda call: next(answers)

        return Recording(name, replay, runner, seconds=0, calls=calls, outputs=outputs)

    def failure_on(self, calls: Calls) -> None:
        return None
