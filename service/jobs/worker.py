"""`graphopt worker`: RQ's worker, with a short lease and limits that hold against native code.

The overridden methods are half internal to RQ, so its minor version is pinned and each has a test.
"""

import json
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import redis
import rq
from rq.exceptions import StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer

from service import sandbox
from service.errors import Unavailable
from service.jobs import keys, redis_store, work
from service.jobs.queue import LEASE_SECONDS, queue_on
from service.jobs.records import new_id
from service.jobs.storage import Storage
from service.logs import log
from service.runtimes import litert
from service.settings import Settings

_REDIS_TROUBLE = (redis.RedisError, Unavailable)
# What the forked child inherits from the worker that took its job.
_current: tuple[Storage, Path]


def perform(run_id: str) -> None:
    """Queued jobs name this function, so it keeps its place and arguments."""
    storage, folder = _current
    work.attempt(storage, run_id, folder)


class _Worker(rq.Worker):
    max_connection_wait_time = 1.0

    def __init__(self, storage: Storage, identity: str) -> None:
        connection = redis_store.connect(str(storage.settings.redis_url))
        super().__init__(
            [queue_on(connection)],
            connection=connection,
            serializer=JSONSerializer,
            job_monitoring_interval=1,
            maintenance_interval=2,
            worker_ttl=LEASE_SECONDS + 2,
            prepare_for_work=False,
        )
        # RQ would ask Redis for this process's address here, and Redis may be down.
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self._storage, self._identity = storage, identity
        self._deadline = 0.0
        self.was_told_to_stop = False

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        self.was_told_to_stop = True
        log.info("draining")
        # RQ's own handler writes to Redis, which may be down.
        with suppress(*_REDIS_TROUBLE):
            super().request_stop(signum, frame)  # type: ignore[no-untyped-call]

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return LEASE_SECONDS

    def _publish(self) -> None:
        self._storage.store.put("workers", self._identity, json.dumps(keys.environment()).encode())

    def clean_registries(self) -> None:
        if self.was_told_to_stop:
            # An idle RQ worker stops by an exception from the signal's handler, which the code it lands in may swallow.
            raise StopRequested
        # A worker that is killed while it holds one of these would stop all redelivery for minutes.
        [queue] = self.queues
        for lock in (queue.registry_cleaning_key, queue.started_job_registry.cleanup_lock_key):
            if self.connection.ttl(lock) > LEASE_SECONDS:
                self.connection.expire(lock, LEASE_SECONDS)
        super().clean_registries()  # type: ignore[no-untyped-call]
        with suppress(Unavailable):
            self._publish()
            self._storage.scratch.sweep()

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        global _current
        self._deadline = time.monotonic() + self._storage.settings.job_seconds
        with self._storage.scratch.new_folder() as folder:
            _current = self._storage, Path(folder)
            try:
                super().execute_job(job, queue)
            finally:
                if self.horse_pid:
                    self.kill_horse()

    def main_work_horse(self, job: Job, queue: rq.Queue) -> None:
        sandbox.confine(self._storage.settings.job_memory_bytes)
        super().main_work_horse(job, queue)

    def maintain_heartbeats(self, job: Job, execution: Execution) -> None:
        """Runs every second of a job. While Redis is down the job goes on."""
        ledger, [run_id] = self._storage.ledger, job.args
        is_late = time.monotonic() > self._deadline
        is_over = False
        with suppress(*_REDIS_TROUBLE):
            if is_late:
                ledger.finish(run_id, work.ran_too_long(self._storage.settings))
            is_over = (run := ledger.run(run_id)) is not None and run.done
            self._publish()
            super().maintain_heartbeats(job, execution)
        if is_late or is_over:
            self._stopped_job_id = job.id
            self.kill_horse()

    def handle_work_horse_killed(self, job: Job, retpid: Any, ret_val: Any, rusage: Any) -> None:
        self._storage.ledger.died(job.args[0], work.cause_of_death(os.waitstatus_to_exitcode(ret_val)))


def serve(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, then finish the job in hand."""
    storage, identity = Storage(settings), new_id()
    litert.warm_up()
    log.info("worker started", extra={"adapter": keys.environment().adapter})
    while True:
        # Between two of RQ's workers nothing is in hand, so either signal may end the process at once.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))
        worker = _Worker(storage, identity)
        try:
            worker.work(logging_level="WARNING")
        except _REDIS_TROUBLE as error:
            log.warning("Redis did not answer", extra={"error": str(error)})
        if worker.was_told_to_stop:
            return
        time.sleep(1)
