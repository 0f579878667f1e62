"""The shared runner: runs go through RQ to `graphopt worker` processes."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress

import rq
from redis import Redis
from rq.exceptions import DuplicateJobError
from rq.serializers import JSONSerializer

from service.errors import Unavailable
from service.jobs.keys import Environment
from service.jobs.ledger import TRIES, Ledger
from service.jobs.records import Run
from service.jobs.redis_store import RedisStore

LEASE_SECONDS = 15
_KEPT_SECONDS = 600
_OVER = (b"finished", b"failed", b"stopped", b"canceled")


def queue_on(connection: Redis) -> rq.Queue:
    return rq.Queue("graphopt", connection=connection, serializer=JSONSerializer)


class Queue:
    def __init__(self, store: RedisStore, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._queue = queue_on(store.redis)
        self.environments: Sequence[Environment] = ()
        self.workers = 0

    async def start(self) -> None:
        with suppress(Unavailable):
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """The last workers' environments stay, so that the cache answers while none runs."""
        entries = self._store.entries("workers")
        environments = []
        for entry in entries:
            if entry.time < entries[0].time - LEASE_SECONDS:
                self._store.delete("workers", entry.name)
            elif stored := self._store.get("workers", entry.name):
                environments.append(Environment(*json.loads(stored)[:2]))
        self.environments = list(dict.fromkeys(environments))
        self.workers = sum(entry.time > time.time() - LEASE_SECONDS for entry in entries)

    def see_to(self, run: Run) -> None:
        job_id = f"{run.id}-{run.turn}"
        with self._store.reaching(), suppress(DuplicateJobError):
            status = self._store.redis.hget(rq.job.Job.key_for(job_id), "status")
            if status in _OVER:
                self._ledger.dropped(run)
            elif status is None:
                self._queue.enqueue_call(
                    "service.jobs.worker.perform",
                    args=[run.id],
                    job_id=job_id,
                    unique=True,
                    # The worker keeps the time. RQ's own limit is an exception in the job, which native code outlasts.
                    timeout=-1,
                    retry=rq.Retry(max=TRIES - 1, enqueue_at_front=True),
                    result_ttl=_KEPT_SECONDS,
                    failure_ttl=_KEPT_SECONDS,
                )

    async def drain(self) -> None:
        """The workers go on without this process."""
