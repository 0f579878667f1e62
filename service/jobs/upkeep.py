"""What every API process does in the background, so that none is special."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from service.errors import Unavailable
from service.jobs.runner import Runner
from service.jobs.storage import Storage
from service.logs import log

_REST_PER_WORK = 30
_PATIENCE_SECONDS = 3


def _work_of(chore: Callable[[], None]) -> float:
    """Do it, and give the thread's own time. By the clock, a busy machine would put every chore off."""
    began = time.thread_time()
    chore()
    return time.thread_time() - began


async def _repeat(chore: Callable[[], None], seconds: float) -> None:
    """A chore that grows with the cache is done less often, so that it takes a small share of the time."""
    while True:
        rest = seconds
        try:
            work = await asyncio.to_thread(_work_of, chore)
            rest = max(seconds, min(_REST_PER_WORK * work, 60 * seconds))
        except Unavailable as error:
            log.debug("upkeep put off", extra={"error": str(error)})
        except Exception:
            log.exception("upkeep failed")
        await asyncio.sleep(rest)


class Upkeep:
    def __init__(self, storage: Storage, runner: Runner) -> None:
        self._storage, self._runner = storage, runner
        self.cache_bytes = 0
        self.runs: Counter[str] = Counter()
        """Queued and running, at the last look."""
        self._stuck: tuple[float, Unavailable] | None = None
        """Since when the store has taken no record, and why."""

    def require_progress(self) -> None:
        """Raise the cause if no job can begin or end, and that has lasted longer than a restart would."""
        if self._stuck and time.monotonic() - self._stuck[0] > _PATIENCE_SECONDS:
            raise Unavailable(f"{self._stuck[1]} The job goes on after that.", self._stuck[1].seconds)

    def _probe(self) -> None:
        try:
            self._storage.probe_store()
            self._stuck = None
        except Unavailable as error:
            self._stuck = self._stuck[0] if self._stuck else time.monotonic(), error

    async def forever(self) -> None:
        await asyncio.gather(
            _repeat(self._runner.refresh, 1),
            _repeat(self._probe, 1),
            _repeat(self._dispatch, 0.5),
            _repeat(self._storage.cache.save_uses, 1),
            _repeat(self._evict, 1),
            _repeat(self._storage.scratch.sweep, 10),
            _repeat(self._forget, min(600, self._storage.settings.job_keep_seconds)),
        )

    def _dispatch(self) -> None:
        seen: Counter[str] = Counter()
        for run in self._storage.ledger.tend():
            seen[run.status] += 1
            if run.not_before <= time.time():
                self._runner.dispatch(run)
        self.runs = seen

    def _evict(self) -> None:
        settings, ledger = self._storage.settings, self._storage.ledger
        self.cache_bytes = self._storage.cache.evict(
            settings.cache_bytes,
            settings.cache_grace_seconds,
            lambda: {sha256 for run in ledger.tend() for sha256 in run.task.files.values()},
        )

    def _forget(self) -> None:
        self._storage.ledger.forget(time.time() - self._storage.settings.job_keep_seconds)
        self._storage.cache.count_strays()
