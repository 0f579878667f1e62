"""Timing models against each other. This runs them, so it belongs in the sandbox."""

import platform
import re
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from service.runtimes.protocol import Call, Runtime, Session

_ROUNDS = 4
_LEAST_DIFFERENCE = 0.03
# While the noise is above this, timing goes on, for up to so many times the duration more.
_QUIET, _PATIENCE = 0.02, 3
# Where a quick model's memory lands moves its time by several percent, so it is loaded once for each of the rounds.
_QUICK_SECONDS, _FEW_BYTES = 0.01, 64 << 20


class Timing(NamedTuple):
    seconds: float
    """The shortest run."""
    noise: float
    """The runs fall into four groups. This is the share by which their median best time exceeds the shortest."""


class Speed(NamedTuple):
    """How the times of two forms of a model compare."""

    before: Timing
    after: Timing

    @property
    def ratio(self) -> float:
        return self.before.seconds / self.after.seconds

    @property
    def noise(self) -> float:
        return max(self.before.noise, self.after.noise)

    @property
    def is_faster(self) -> bool:
        return self.ratio > self._margin

    @property
    def is_slower(self) -> bool:
        return self.ratio < 1 / self._margin

    @property
    def is_unclear(self) -> bool:
        """Whether the noise could hide a difference that matters."""
        return self.noise > _QUIET and not (self.is_faster or self.is_slower)

    @property
    def added_seconds(self) -> float:
        """Zero for a difference within the noise."""
        return self.after.seconds - self.before.seconds if self.is_faster or self.is_slower else 0

    @property
    def _margin(self) -> float:
        return 1 + max(_LEAST_DIFFERENCE, 2 * self.noise) if self.noise < 1 else float("inf")


class Entrant(NamedTuple):
    runtime: Runtime
    path: Path
    call: Call


@cache
def processor() -> str:
    """The processor's name, with the widest vector instructions that it has, which decide XNNPACK's kernels."""
    text = ""
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.+)", text, re.MULTILINE)
    vectors = next((flag for flag in ("avx512f", "avx2", "sve", "asimd") if re.search(rf"\b{flag}\b", text)), None)
    return (name[1] if name else platform.processor() or platform.machine()) + (f" ({vectors})" if vectors else "")


def in_turns(entrants: Sequence[Entrant], duration: float, warm: bool) -> list[Timing]:
    """Run each file on its call, in turns: for about `duration` seconds, or longer on a busy machine.

    With `warm`, a quick model runs twice in a row, so that it is timed with the processor's caches to itself.
    """

    def loaded() -> list[Session]:
        return [each.runtime.load(each.path) for each in entrants]

    calls, first = [each.call for each in entrants], loaded()
    is_quick = max(map(seconds_of, first, calls)) < _QUICK_SECONDS
    reloads = is_quick and sum(each.path.stat().st_size for each in entrants) <= _FEW_BYTES
    groups = [first, *(loaded() if reloads else first for _ in range(_ROUNDS - 1))]
    best = [[float("inf")] * _ROUNDS for _ in entrants]
    deadline = time.perf_counter() + duration
    while True:
        for turn, sessions in enumerate(groups):
            for own, session, call in zip(best, sessions, calls, strict=True):
                own[turn] = min(own[turn], *(seconds_of(session, call) for _ in range(1 + (is_quick and warm))))
        timings = [Timing(min(own), statistics.median(own) / min(own) - 1) for own in best]
        overtime = _PATIENCE * duration if max(timing.noise for timing in timings) > _QUIET else 0
        if time.perf_counter() >= deadline + overtime:
            return timings


def seconds_of(session: Session, call: Call) -> float:
    """The thread's own time leaves out whatever else the machine does meanwhile."""
    session.feed(call)
    started = time.thread_time()
    session.invoke()
    return max(time.thread_time() - started, 1e-9)
