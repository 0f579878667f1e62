"""Running native code in a forked child, under limits. A crash or a hang there is an answer, not the end."""

import ctypes
import errno
import os
import pickle
import platform
import resource
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Generic, NoReturn, TypeVar

from service.errors import JobDied

DEFAULT_MEMORY_BYTES = 8 << 30
_T = TypeVar("_T")
_PR_SET_PDEATHSIG = 1
_M_PERTURB, _PATTERN = -6, 0xBE
_SMALL_BLOCKS = [*range(16, 128, 16)] * 128
_LOG_BYTES = 1 << 20
_ANSWER_NOT_WRITTEN = 74
_OUT_OF_MEMORY = ("MemoryError", "bad_alloc", "Failed to allocate", "Cannot allocate memory")


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int


@dataclass(frozen=True)
class Done(Generic[_T]):
    value: _T
    log: str


@dataclass(frozen=True)
class Failed:
    reason: str
    log: str
    hit_limit: bool = False
    """Time or memory ran out, so another try might end otherwise."""

    def raise_for_limit(self, work: str) -> None:
        """Raise `JobDied` if a limit was the cause, so that the caller does not go on to blame the model."""
        if self.hit_limit:
            raise JobDied(f"{work} ran past a limit: {self.reason}.")


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def confine(memory_bytes: int) -> None:
    """Cap this process's memory, and have it die with its parent. Only Linux enforces either."""
    die_with_parent()
    if sys.platform == "linux":
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = memory_bytes if ceiling == resource.RLIM_INFINITY else min(memory_bytes, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def scramble_heap() -> None:
    """Have glibc fill memory with a pattern, and hand out other places than it would have. Only a child should ask."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_PERTURB, _PATTERN)
        for size in _SMALL_BLOCKS:
            libc.malloc(size)


def run(function: Callable[[], _T], limits: Limits, fresh: bool = False) -> Done[_T] | Failed:
    """With `fresh` the child starts a new interpreter, for libraries that cannot share a process with LiteRT.

    A full disk says nothing about the function, so it raises `OSError` and is no answer.
    """
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log_file:
        child = os.fork()
        if child == 0:
            _be_the_child(function, limits, fresh, answer, log_file)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        log_file.seek(0)
        log = log_file.read(_LOG_BYTES).decode(errors="replace")
        if status == _ANSWER_NOT_WRITTEN:
            raise _no_space()
        if status == -signal.SIGALRM:
            return Failed(f"it did not finish in {limits.seconds:.0f} s", log, hit_limit=True)
        if status != 0:
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            return Failed(f"it crashed ({cause})", log, status == -signal.SIGKILL or "bad_alloc" in log)
        succeeded, value = pickle.load(answer)
    if not succeeded and os.strerror(errno.ENOSPC) in value:
        raise _no_space()
    return Done(value, log) if succeeded else Failed(value, log, any(sign in value for sign in _OUT_OF_MEMORY))


def _no_space() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())


def _be_the_child(
    function: Callable[[], object], limits: Limits, fresh: bool, answer: IO[bytes], log: IO[bytes]
) -> NoReturn:
    status = 1
    try:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        confine(limits.memory_bytes)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # The default action ends the process even while native code holds it.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, limits.seconds)
        if fresh:
            _start_afresh(function, answer)
        _answer(function, answer)
        status = 0
    except OSError:
        status = _ANSWER_NOT_WRITTEN
    finally:
        os._exit(status)


def _start_afresh(function: Callable[[], object], answer: IO[bytes]) -> NoReturn:
    """The limits and the timer outlast it. The function waits in the answer's file."""
    pickle.dump(function, answer)
    answer.seek(0)
    os.set_inheritable(answer.fileno(), True)
    command = [sys.executable, "-P", "-m", __name__, str(answer.fileno())]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))})


def _answer(function: Callable[[], object], answer: IO[bytes]) -> None:
    try:
        outcome = True, function()
    except Exception as error:
        outcome = False, " ".join(str(error).split())[:300] if not isinstance(error, MemoryError) else "MemoryError"
    ctypes.CDLL(None).fflush(None)
    pickle.dump(outcome, answer, pickle.HIGHEST_PROTOCOL)
    answer.flush()
