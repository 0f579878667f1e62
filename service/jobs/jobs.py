"""The one job interface that the routes use, whoever runs the work."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, TypeVar

from anyio.to_thread import run_sync

from api_schemas import FileInfo, Job, JobList, JobStatus, Readiness
from service.errors import NotFound, Unavailable, UploadNeeded
from service.jobs import tasks, work
from service.jobs.blobs import FolderBlobs
from service.jobs.cache import Record
from service.jobs.pool import Pool
from service.jobs.queue import Queue
from service.jobs.records import Outcome, Run, new_id
from service.jobs.redis_store import RedisStore
from service.jobs.runner import Runner
from service.jobs.storage import Storage
from service.jobs.upkeep import Upkeep
from service.jobs.uploads import Inbox
from service.settings import Settings

_T = TypeVar("_T")
_READ_AT_ONCE_BYTES = 1 << 18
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
        if isinstance(blobs := self._cache.blobs, FolderBlobs) and blob.bytes <= _READ_AT_ONCE_BYTES:
            return self._cache.read_local(blobs, blob.sha256)
        return await run_sync(self._cache.open, blob.sha256)

    async def record(self, key: str) -> Record | None:
        record = await self._cache.record_soon(key)
        is_there = record and await run_sync(self._cache.blobs.size, record.model.sha256) == record.model.bytes
        return record if is_there else None

    async def result(self, key: str) -> Held | None:
        record = await self._cache.record_soon(key)
        content = await self.content(record.model) if record else None
        return Held(record, content) if record and content is not None else None

    async def cached(self, task: tasks.Optimize) -> Held | None:
        for environment in self.runner.environments:
            if held := await self.result(environment.result_key(task)):
                return held
        return None

    async def job_for_hit(self, task: tasks.Optimize, record: Record, owner: str, inbox: Inbox) -> Job:
        """The uploads are stored all the same, as measuring the result and trying other options need them."""
        outcome = Outcome(results=[work.result_of(record, "model", task.options.target)], from_cache=True)
        await run_sync(inbox.store, self._cache)
        return await run_sync(self._ledger.submit_done, task, owner, inbox.model_name, outcome)

    def _store_files(self, task: tasks.Task, inbox: Inbox) -> None:
        self._ledger.require_room(task)
        for name, sha256 in task.files.items():
            if name not in inbox.uploads and not self._cache.claim_blob(sha256):
                raise UploadNeeded(f"The service has no file {name!r} with that hash. Send the request with the file.")
        inbox.store(self._cache)

    async def submit(self, task: tasks.Task, owner: str, inbox: Inbox, job_id: str | None = None) -> Submitted:
        def submit() -> Submitted:
            self._store_files(task, inbox)
            submitted = Submitted(*self._ledger.submit(task, owner, job_id or new_id(), inbox.model_name))
            # The job is recorded, so if this fails the upkeep of some process does it.
            with suppress(Unavailable):
                if submitted.is_new:
                    self.runner.see_to(submitted.run)
            return submitted

        return await run_sync(submit)

    async def outcome(self, task: tasks.Inspect | tasks.Compare | tasks.MakeKit, inbox: Inbox) -> Outcome:
        """Run a task that is no job of the caller's, and wait for it."""

        def start() -> Run:
            self._store_files(task, inbox)
            run, _ = self._ledger.start(task)
            self.runner.see_to(run)
            return run

        return await self.wait((await run_sync(start)).id)

    async def wait(self, run_id: str) -> Outcome:
        looks = _polling(lambda: self._ledger.run(run_id))
        while (run := await anext(looks)) is not None:
            if run.done:
                return run.outcome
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

    async def list(self, owner: str, status: JobStatus | None, before: float | None, limit: int) -> JobList:
        return await run_sync(self._ledger.jobs, owner, status, before, limit)

    async def cancel(self, job_id: str, owner: str) -> Job:
        return _found(await run_sync(self._ledger.cancel, job_id, owner))

    async def readiness(self) -> Readiness:
        jobs = await run_sync(self.storage.store.count, "active")
        await run_sync(self._cache.blobs.probe)
        return Readiness(status="ready", workers=self.runner.workers, jobs=jobs)
