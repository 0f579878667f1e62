"""The embedded runner: a warm pool of worker processes. A job that kills or hangs its worker fails alone."""

import asyncio
import fcntl
import gc
import multiprocessing
import signal
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import pebble

from service import logs, sandbox
from service.errors import Unavailable
from service.jobs import keys, work
from service.jobs.disks import using_disk
from service.jobs.records import Run
from service.jobs.storage import Storage
from service.runtimes import litert
from service.settings import Settings

_LOOK_SECONDS = 0.25
_storage: Storage


def _start_worker(settings: Settings) -> None:
    global _storage
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logs.configure(settings.log_level)
    litert.warm_up()
    keys.environment()
    _storage = Storage(settings)
    sandbox.confine(settings.job_memory_bytes)
    gc.freeze()


def _attempt(run_id: str, folder: Path) -> None:
    work.attempt(_storage, run_id, folder)
    # A graph is full of cycles and maps its file, whose disk space stays taken until they are collected.
    gc.collect()


class Pool:
    def __init__(self, storage: Storage) -> None:
        # By default pebble polls ten times a second, and waits three for a worker that will never end by itself.
        pebble.CONSTS.sleep_unit = 0.01
        pebble.CONSTS.term_timeout = 0.2
        self._storage, self._ledger, self._settings = storage, storage.ledger, storage.settings
        self.workers = self._settings.workers
        self.environments: Sequence[keys.Environment] = ()
        context: Any = multiprocessing.get_context("spawn")
        self._pool: Any = pebble.ProcessPool(
            self.workers, initializer=_start_worker, initargs=[self._settings], context=context
        )
        self._loop = asyncio.get_running_loop()
        self._free = asyncio.Semaphore(self.workers)
        self._taken: dict[str, asyncio.Task[None]] = {}

    async def start(self) -> None:
        """Start the workers now, so that the first request does not wait for their imports."""
        asked = [asyncio.wrap_future(self._pool.schedule(keys.environment)) for _ in range(self.workers)]
        self.environments = list(set(await asyncio.gather(*asked)))

    def refresh(self) -> None:
        """The pool does not change."""

    def see_to(self, run: Run) -> None:
        self._loop.call_soon_threadsafe(self._take, run.id)

    def _take(self, run_id: str) -> None:
        if run_id not in self._taken and self._pool.active:
            self._taken[run_id] = asyncio.create_task(self._supervise(run_id))

    async def _supervise(self, run_id: str) -> None:
        # Two servers may share a data folder. The lock gives the run to one, and dies with it.
        claim = self._storage.folder / "runs" / f".{run_id}"
        try:
            async with self._free:
                with using_disk(), claim.open("w") as lock, suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    while not self._is_over(run_id) and await self._worker_dies_on(run_id):
                        pass
                    claim.unlink(missing_ok=True)
        except Unavailable as error:
            logs.log.warning("run put off", extra={"run": run_id, "error": str(error)})
            with suppress(Unavailable):
                await asyncio.to_thread(self._ledger.put_off, run_id, error)
        finally:
            del self._taken[run_id]

    def _is_over(self, run_id: str) -> bool:
        return (run := self._ledger.run(run_id)) is None or run.done

    async def _worker_dies_on(self, run_id: str) -> bool:
        with self._storage.scratch.new_folder() as folder:
            job: Future[None] = self._pool.schedule(
                _attempt, [run_id, Path(folder)], timeout=self._settings.job_seconds
            )
            ended = asyncio.wrap_future(job)
            was_done = False
            while not (await asyncio.wait([ended], timeout=_LOOK_SECONDS))[0]:
                # Not at first sight: the worker that has just ended a run needs a moment to return.
                if was_done:
                    job.cancel()
                    return False
                # Nor before it starts: pebble would kill the worker that takes it, which by then may hold another job.
                was_done = job.running() and self._is_over(run_id)
            try:
                ended.result()
            except TimeoutError:
                await asyncio.to_thread(self._ledger.finish, run_id, work.ran_too_long(self._settings))
            except pebble.ProcessExpired as error:
                await asyncio.to_thread(self._ledger.died, run_id, work.cause_of_death(error.exitcode))
                return True
        return False

    async def drain(self) -> None:
        """What does not end in time stays in the data folder, and goes on at the next start."""
        if self._taken:
            await asyncio.wait(self._taken.values(), timeout=self._settings.drain_seconds)
        self._pool.stop()
        for supervisor in self._taken.values():
            supervisor.cancel()
        await asyncio.to_thread(self._pool.join)
