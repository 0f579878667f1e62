"""What can stand on either side of a comparison: anything that answers calls."""

from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.sharedctypes import RawValue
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
_LOADING = -1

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

    def in_other_memory(self) -> "Subject":
        """Forked children have one heap, in which a read of stray memory would give the same numbers each time."""

        def load() -> Function:
            sandbox.scramble_heap()
            return self.load()

        return replace(self, load=load)

    def in_sandbox(self, work: Callable[[], _T], calls: Calls) -> _T | Failed:
        outcome = self.runner.call(self.name, work, time_limit(self.seconds, len(calls)))
        return outcome.value if isinstance(outcome, sandbox.Done) else outcome

    def failure_on(self, calls: Calls) -> Failed | None:
        """It names the call that fails, if that has a label."""
        turn = _shared_count()

        def run() -> None:
            function = self.load()
            for turn.value, call in enumerate(calls):
                function(call)

        failure = self.in_sandbox(run, calls)
        label = calls[turn.value].label if failure and calls and isinstance(calls, Sequence) else ""
        return replace(failure, reason=f"for {label}, {failure.reason}") if failure and label else failure

    def recorded(self, calls: Sequence[Call]) -> "Recording | Failed":
        outputs = self.in_sandbox(lambda: list(map(self.load(), calls)), calls)
        return outputs if isinstance(outputs, Failed) else self._recording(calls, outputs)

    def recorded_where_it_runs(self, calls: Sequence[Call]) -> "Recording | Failed":
        """A recording of those calls that it takes, or why it takes none. One that hits a limit is the last."""
        turn, left = _shared_count(), list(calls)
        failure: Failed | None = None

        def answers() -> Iterator[list[Array] | None]:
            function = self.load()
            for turn.value, call in enumerate(left):
                try:
                    yield function(call)
                except Exception:
                    # A call that fails may leave the model half resized.
                    function = self.load()
                    yield None

        while left:
            turn.value = _LOADING
            found = self.in_sandbox(lambda: list(answers()), left)
            if isinstance(found, Failed):
                failure, is_last = failure or found, found.hit_limit or turn.value == _LOADING
                left = left[: max(turn.value, 0)] + ([] if is_last else left[turn.value + 1 :])
                continue
            outputs = [each for each in found if each is not None]
            if len(outputs) == len(left):
                return self._recording(left, outputs)
            # Those that are left run again, since a model may have state.
            left = [call for call, each in zip(left, found, strict=True) if each is not None]
        return failure or (self.failure_on(calls[:1]) if calls else None) or Failed("it has no input", log="")

    def _recording(self, calls: Sequence[Call], outputs: Outputs) -> "Recording":
        return replace(Recording.of(self.name, self.runner, calls, outputs), twins=self.twins, source=self)


def _shared_count() -> c_int:
    """A number that a child sets, and that outlasts its crash."""
    return RawValue(c_int, 0)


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
