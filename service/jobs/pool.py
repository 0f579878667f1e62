"""The embedded runner: a warm pool of worker processes. A job that kills or hangs its worker fails alone."""

import asyncio
import fcntl
import time
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

from service import logs
from service.errors import Unavailable
from service.jobs import keys, work
from service.jobs.disks import using_disk
from service.jobs.records import Run
from service.jobs.slot import Slot
from service.jobs.storage import Storage

_LOOK_SECONDS = 0.25


class Pool:
    def __init__(self, storage: Storage) -> None:
        self._storage, self._ledger, self._settings = storage, storage.ledger, storage.settings
        self.workers = self._settings.workers
        self.environments: Sequence[keys.Environment] = ()
        self._loop = asyncio.get_running_loop()
        self._slots: dict[int, Slot] = {}
        self._free: asyncio.Queue[int] = asyncio.Queue()
        self._spare: asyncio.Queue[int] = asyncio.Queue()
        """One more slot, for quick tasks while all others are busy. Its process starts when it is first needed."""
        self._taken: dict[str, asyncio.Task[None]] = {}
        self._is_stopping = self._is_draining = False

    async def start(self) -> None:
        """Start the workers now, so that the first request does not wait for their imports."""
        self.environments = list(set(await asyncio.gather(*(self._slot(each).ready for each in range(self.workers)))))
        for number in range(self.workers):
            self._free.put_nowait(number)
        self._spare.put_nowait(self.workers)

    def _slot(self, number: int) -> Slot:
        if number not in self._slots or not self._slots[number].is_alive:
            self._slots[number] = Slot(self._settings)
        return self._slots[number]

    def refresh(self) -> None:
        """The pool does not change."""

    def dispatch(self, run: Run) -> None:
        self._loop.call_soon_threadsafe(self._take, run)

    def _take(self, run: Run) -> None:
        if run.id not in self._taken and not self._is_draining:
            self._taken[run.id] = asyncio.create_task(self._supervise(run))

    async def _supervise(self, run: Run) -> None:
        lane = self._spare if run.task.is_quick and self._free.empty() else self._free
        number = await lane.get()
        # Two servers may share a data folder. The lock gives the run to one, and dies with it.
        claim = self._storage.folder / "runs" / f".{run.id}"
        try:
            with using_disk(), claim.open("w") as lock, suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                while not (self._is_draining or self._is_over(run.id)) and await self._dies_on(number, run.id):
                    pass
                claim.unlink(missing_ok=True)
        except Unavailable as error:
            logs.log.warning("run put off", extra={"run": run.id, "error": str(error)})
            with suppress(Unavailable):
                await asyncio.to_thread(self._ledger.put_off, run.id, error)
        finally:
            lane.put_nowait(number)
            del self._taken[run.id]

    def _is_over(self, run_id: str) -> bool:
        return (run := self._ledger.run(run_id)) is None or run.done

    async def _dies_on(self, number: int, run_id: str) -> bool:
        """Make one attempt. Before its folder goes and its slot is free, the worker has either returned or ended."""
        slot = self._slot(number)
        with self._storage.scratch.new_folder() as folder:
            try:
                await slot.ready
                await self._watch(slot, slot.attempt(run_id, folder), run_id)
            except BrokenProcessPool:
                await asyncio.to_thread(self._ledger.died, run_id, work.cause_of_death(await slot.end()))
                return True
        if not self._is_draining:
            self._slot(number)
        return False

    async def _watch(self, slot: Slot, attempt: asyncio.Future[None], run_id: str) -> None:
        deadline, was_over = time.monotonic() + self._settings.job_seconds, False
        try:
            while not (await asyncio.wait([attempt], timeout=_LOOK_SECONDS))[0]:
                if time.monotonic() > deadline:
                    await asyncio.to_thread(self._ledger.finish, run_id, work.ran_too_long(self._settings))
                # Not at first sight: the worker that has just ended a run needs a moment to return.
                if was_over:
                    return
                was_over = self._is_over(run_id)
                if self._is_stopping:
                    await asyncio.to_thread(self._ledger.excuse, run_id)
            attempt.result()
        finally:
            if attempt.cancel():
                await slot.end()

    def prepare_to_stop(self) -> None:
        self._is_stopping = True

    async def drain(self) -> None:
        """What does not end in time stays in the data folder, and goes on at the next start."""
        self._is_stopping = self._is_draining = True
        if supervisors := list(self._taken.values()):
            await asyncio.wait(supervisors, timeout=self._settings.drain_seconds)
        for supervisor in supervisors:
            supervisor.cancel()
        await asyncio.gather(*supervisors, return_exceptions=True)
        await asyncio.gather(*(slot.end() for slot in self._slots.values()))
