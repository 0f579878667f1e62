"""The one job interface that the routes use, whoever runs the work."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import BinaryIO, TypeVar

from anyio.to_thread import run_sync

from api_schemas import FileInfo, Job, JobList, JobStatus, Readiness
from service.errors import NotFound, Unavailable, UploadNeeded
from service.jobs import fleet, tasks, work
from service.jobs.pool import Pool
from service.jobs.queue import Queue
from service.jobs.records import ANYONE, HOOKS, Outcome, Run, new_id
from service.jobs.redis_store import RedisStore
from service.jobs.results import Record
from service.jobs.runner import Runner
from service.jobs.storage import Storage
from service.jobs.upkeep import Upkeep
from service.jobs.uploads import Inbox
from service.settings import Settings

_T = TypeVar("_T")
_QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.005, 0.25

Content = bytes | BinaryIO


@dataclass(frozen=True)
class Held:
    """A result, and its model with the hash checked."""

    record: Record
    content: Content

    def close(self) -> None:
        if not isinstance(self.content, bytes):
            self.content.close()


@dataclass(frozen=True)
class Submitted:
    job: Job
    run: Run
    is_new: bool


async def _polling(look: Callable[[], _T]) -> AsyncIterator[_T]:
    """Asking again needs nothing to survive a restart of Redis, and adds a twentieth to the wait at most."""
    began = time.monotonic()
    while True:
        yield await run_sync(look)
        await asyncio.sleep(min(max((time.monotonic() - began) / 20, _QUICKEST_POLL_SECONDS), _SLOWEST_POLL_SECONDS))


def _found(job: Job | None) -> Job:
    if job is None:
        raise NotFound("No job has that id. It may be another API key's, or older than GRAPHOPT_JOB_KEEP_SECONDS.")
    return job


class Jobs:
    def __init__(self, settings: Settings) -> None:
        self.storage = storage = Storage(settings)
        self._cache, self._ledger = storage.cache, storage.ledger
        self._senders = storage.senders
        self.runner: Runner = (
            Queue(storage.store, storage.ledger) if isinstance(storage.store, RedisStore) else Pool(storage)
        )
        self.upkeep = Upkeep(storage, self.runner)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.runner.start()
        upkeep = asyncio.create_task(self.upkeep.forever())
        try:
            yield
        finally:
            upkeep.cancel()
            await self.runner.drain()
            with suppress(Unavailable):
                self._cache.save_uses()
            await self.storage.store.close()

    def inbox(self) -> Inbox:
        return Inbox(self.storage.scratch)

    async def content(self, blob: FileInfo) -> Content | None:
        if self._cache.is_quick_to_read(blob):
            return self._cache.read(blob.sha256)
        return await run_sync(self._cache.open, blob.sha256)

    async def _visible(self, key: str, caller: str) -> Record | None:
        record = await self._cache.record_soon(key)
        if record is None or not self._senders.are_apart:
            return record
        may_read = await run_sync(lambda: self._senders.may_read(caller, record.sent_files().values()))
        return record if may_read else None

    async def record(self, key: str, caller: str) -> Record | None:
        record = await self._visible(key, caller)
        is_there = record and await run_sync(self._cache.blobs.size, record.model.sha256) == record.model.bytes
        return record if is_there else None

    async def result(self, key: str, caller: str) -> Held | None:
        record = await self._visible(key, caller)
        content = await self.content(record.model) if record else None
        return Held(record, content) if record and content is not None else None

    async def cached(self, task: tasks.Optimize, caller: str, inbox: Inbox) -> Held | None:
        """The caller's own result, or a registry's.

        One that a worker made without the adapter or an extra does not answer for a worker that has it.
        """
        if caller != ANYONE:
            with suppress(Unavailable):
                await run_sync(self._senders.note, caller, [upload.sha256 for upload in inbox.uploads.values()])
        alike = [task, task.model_copy(update={"owner": HOOKS})] if task.owner else [task]
        for environment, each in product(fleet.best_for(fleet.needs_of(task.options), self.runner.environments), alike):
            if held := await self.result(environment.result_key(each), caller):
                return held
        return None

    async def job_for_hit(self, task: tasks.Optimize, record: Record, owner: str, inbox: Inbox) -> Job:
        """The uploads are stored if there is room, as measuring the result and trying other options need them."""
        outcome = Outcome(results=[work.result_of(record, "model", task.options.target)], from_cache=True)
        with suppress(Unavailable):
            await run_sync(inbox.store, self._cache)
        return await run_sync(self._ledger.submit_done, task, owner, inbox.model_name, outcome)

    def _store_files(self, task: tasks.Task, inbox: Inbox) -> None:
        self._ledger.require_room(task)
        inbox.store(self._cache)

    def _claim_named_files(self, owner: str, inbox: Inbox) -> None:
        """Another key's file is answered as a missing one, so that the answer does not tell that it is there."""
        self._senders.note(owner, [upload.sha256 for upload in inbox.uploads.values()])
        for name, sha256 in inbox.files.items():
            if name not in inbox.uploads and not (
                self._senders.has_sent(owner, sha256) and self._cache.claim_blob(sha256)
            ):
                raise UploadNeeded(f"The service has no file {name!r} of yours with that hash. Send the file itself.")

    async def submit(self, task: tasks.Task, owner: str, inbox: Inbox, job_id: str | None = None) -> Submitted:
        def submit() -> Submitted:
            self._claim_named_files(owner, inbox)
            self._store_files(task, inbox)
            submitted = Submitted(*self._ledger.submit(task, owner, job_id or new_id(), inbox.model_name))
            # The job is recorded, so if this fails the upkeep of some process does it.
            with suppress(Unavailable):
                if submitted.is_new:
                    self.runner.dispatch(submitted.run)
            return submitted

        return await run_sync(submit)

    async def outcome(self, task: tasks.Inspect | tasks.Compare | tasks.MakeKit, inbox: Inbox) -> Outcome:
        """Run a task that is no job of the caller's, and wait for it."""

        def start() -> Run:
            self._store_files(task, inbox)
            run, _ = self._ledger.start(task)
            self.runner.dispatch(run)
            return run

        return await self.wait(await run_sync(start))

    async def wait(self, run: Run) -> Outcome:
        """A caller on the line is told at once if the run is put off. The run is tried again all the same."""
        looks = _polling(lambda: self._ledger.run(run.id))
        while (seen := await anext(looks)) is not None:
            if seen.done:
                return seen.outcome
            if seen.delays > run.delays and seen.obstacle:
                return Outcome(error=seen.obstacle)
            self.upkeep.require_progress()
        raise Unavailable("The job's record was lost, as when Redis restarts without persistence. Try again.")

    async def job(self, job_id: str, owner: str) -> Job:
        return _found(await run_sync(self._ledger.job, job_id, owner))

    async def changes(self, job_id: str, owner: str) -> AsyncIterator[Job]:
        """The job as it is now and after each change, to its end."""
        last = None
        async for job in _polling(lambda: _found(self._ledger.job(job_id, owner))):
            if job != last:
                yield (last := job)
            if job.done:
                return
            self.upkeep.require_progress()

    async def list(self, owner: str, status: JobStatus | None, before: float | None, limit: int) -> JobList:
        return await run_sync(self._ledger.jobs, owner, status, before, limit)

    async def cancel(self, job_id: str, owner: str, is_operator: bool) -> Job:
        return _found(await run_sync(self._ledger.cancel, job_id, owner, is_operator))

    async def readiness(self) -> Readiness:
        jobs = await run_sync(self.storage.store.count, "active")
        await run_sync(self.storage.probe)
        return Readiness(status="ready", workers=self.runner.workers, jobs=jobs)
