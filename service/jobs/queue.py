"""The shared runner: runs go through RQ to `graphopt worker` processes.

Every worker serves the common queue, and one that it shares with the workers that have the same abilities. Each of
these has a twin for quick tasks, which a second process of every worker serves alone.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import rq
from redis import Redis
from rq.exceptions import DuplicateJobError
from rq.serializers import JSONSerializer

from service.errors import Unavailable
from service.jobs import fleet
from service.jobs.keys import Environment
from service.jobs.ledger import TRIES, Ledger
from service.jobs.records import Run
from service.jobs.redis_store import RedisStore

_KEPT_SECONDS = 600
_OVER = (b"finished", b"failed", b"stopped", b"canceled")


def queue_on(connection: Redis, abilities: Collection[str] = (), is_quick: bool = False) -> rq.Queue:
    name = "+".join(["graphopt-quick" if is_quick else "graphopt", *sorted(abilities)])
    return rq.Queue(name, connection=connection, serializer=JSONSerializer)


class Queue:
    def __init__(self, store: RedisStore, ledger: Ledger) -> None:
        self._store, self._ledger, self._fleet = store, ledger, fleet.Fleet(store)
        self.environments: Sequence[Environment] = ()
        self._alive: Sequence[Environment] = ()
        self._waiting: set[str] = set()
        """The RQ jobs that were in a queue with a worker to serve it, at the last look."""
        self._missed_since: dict[str, float] = {}

    @property
    def workers(self) -> int:
        return len(self._alive)

    async def start(self) -> None:
        with suppress(Unavailable):
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """The last workers' environments stay, so that the cache answers while none runs."""
        self.environments, self._alive = list(dict.fromkeys(self._fleet.last_seen())), self._fleet.alive()
        served = {frozenset(), *(each.abilities for each in self._alive)}
        with self._store.reaching():
            queues = [queue_on(self._store.redis, each, is_quick) for each in served for is_quick in (False, True)]
            self._waiting = {job for queue in queues for job in queue.job_ids}
        forgotten = time.monotonic() - 4 * fleet.LEASE_SECONDS
        missed = list(self._missed_since.items())
        self._missed_since = {job: since for job, since in missed if since > forgotten and job not in self._waiting}

    def dispatch(self, run: Run) -> None:
        job_id = f"{run.id}-{run.turn}"
        if job_id in self._waiting:
            return
        with self._store.reaching(), suppress(DuplicateJobError):
            status = self._store.redis.hget(rq.job.Job.key_for(job_id), "status")
            if status in _OVER:
                self._ledger.dropped(run)
            elif status == b"queued" and self._has_been_missed(job_id):
                self._ledger.dropped(run)
                self._store.redis.delete(rq.job.Job.key_for(job_id))
            elif status is None:
                self._queue_for(run).enqueue_call(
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

    def _has_been_missed(self, job_id: str) -> bool:
        """A worker may die between taking a job and starting it, or be the last that served its queue."""
        return time.monotonic() - self._missed_since.setdefault(job_id, time.monotonic()) > fleet.LEASE_SECONDS

    def _queue_for(self, run: Run) -> rq.Queue:
        able = fleet.best_for(set(run.needs), self._alive) if run.needs else []
        abilities = able[int(run.id, 16) % len(able)].abilities if able else ()
        return queue_on(self._store.redis, abilities, run.task.is_quick)

    def prepare_to_stop(self) -> None:
        """The workers go on without this process."""

    async def drain(self) -> None:
        """There is nothing to wait for."""
