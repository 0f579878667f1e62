"""`graphopt worker`: RQ's worker, with a short lease and limits that hold against native code.

The overridden methods are half internal to RQ, so its minor version is pinned and each has a test.
"""

import multiprocessing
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
from rq.exceptions import DequeueTimeout
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.worker import WorkerStatus

from service import sandbox
from service.errors import Unavailable
from service.jobs import keys, redis_store, work
from service.jobs.fleet import LEASE_SECONDS, Fleet
from service.jobs.queue import queue_on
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
    def __init__(self, storage: Storage, identity: str | None, stop: "_Stop") -> None:
        """Without an identity it is a worker's second process, which takes only quick tasks."""
        connection = redis_store.connect(str(storage.settings.redis_url))
        kinds = dict.fromkeys([keys.environment().abilities, frozenset()])
        lanes = (True, False) if identity else (True,)
        super().__init__(
            [queue_on(connection, abilities, is_quick) for is_quick in lanes for abilities in kinds],
            connection=connection,
            serializer=JSONSerializer,
            job_monitoring_interval=1,
            maintenance_interval=2,
            worker_ttl=LEASE_SECONDS + 2,
            prepare_for_work=False,
        )
        # RQ would ask Redis for this process's address here, and Redis may be down.
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self._storage, self._identity, self._stop = storage, identity, stop
        self._deadline = 0.0

    def _install_signal_handlers(self) -> None:
        """RQ's own handler stops an idle worker by raising, which the code that it interrupts may swallow."""

    def subscribe(self) -> None:
        """RQ's commands are not used. Their thread may miss the word to stop, and then holds the exit for a minute."""

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, rq.Queue] | None:
        """RQ's own waits out an outage of Redis in a loop that never looks whether it should stop."""
        self.set_state(WorkerStatus.IDLE)
        while not self._stop.is_asked:
            self.heartbeat()
            if self.should_run_maintenance_tasks:
                self.run_maintenance_tasks()  # type: ignore[no-untyped-call]
            with suppress(DequeueTimeout):
                return rq.Queue.dequeue_any(self.queues, 1, connection=self.connection, serializer=JSONSerializer)
        return None

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return LEASE_SECONDS

    def _publish(self) -> None:
        if self._identity:
            Fleet(self._storage.store).announce(self._identity, keys.environment())

    def clean_registries(self) -> None:
        # A worker that is killed while it holds one of these would stop all redelivery for minutes.
        for queue in self.queues:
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
        try:
            scratch = self._storage.scratch.new_folder()
        except Unavailable as error:
            self._storage.ledger.put_off(job.args[0], error)
            job.delete()
            return
        with scratch as folder:
            _current = self._storage, folder
            try:
                super().execute_job(job, queue)
            finally:
                if self.horse_pid:
                    self.kill_horse()

    def main_work_horse(self, job: Job, queue: rq.Queue) -> None:
        sandbox.confine(self._storage.settings.job_memory_bytes)
        super().main_work_horse(job, queue)

    def setup_work_horse_signals(self) -> None:
        """systemd signals every process of a service, and the job in hand is to be finished."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)

    def maintain_heartbeats(self, job: Job, execution: Execution) -> None:
        """Runs every second of a job. While Redis is down the job goes on."""
        ledger, [run_id] = self._storage.ledger, job.args
        is_late = time.monotonic() > self._deadline
        is_over = False
        with suppress(*_REDIS_TROUBLE):
            if is_late:
                ledger.finish(run_id, work.ran_too_long(self._storage.settings))
            if self._stop.is_asked:
                ledger.excuse(run_id)
            is_over = (run := ledger.run(run_id)) is not None and run.done
            self._publish()
            super().maintain_heartbeats(job, execution)
        if is_late or is_over:
            self._stopped_job_id = job.id
            self.kill_horse()

    def handle_work_horse_killed(self, job: Job, retpid: Any, ret_val: Any, rusage: Any) -> None:
        self._storage.ledger.died(job.args[0], work.cause_of_death(os.waitstatus_to_exitcode(ret_val)))


class _Stop:
    """The first SIGTERM or SIGINT only sets a flag, so that no job is dropped on its way. A later one ends all."""

    def __init__(self) -> None:
        self._asked_at: float | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    @property
    def is_asked(self) -> bool:
        return self._asked_at is not None

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # An init process passes on the signal that the whole group has just had.
        if self._asked_at is not None and time.monotonic() - self._asked_at > 1:
            os._exit(128 + number)
        self._asked_at = self._asked_at or time.monotonic()


def _work(settings: Settings, identity: str | None, stop: _Stop) -> None:
    storage = Storage(settings)
    while not stop.is_asked:
        try:
            _Worker(storage, identity, stop).work(logging_level="WARNING")
        except _REDIS_TROUBLE as error:
            log.warning("Redis did not answer", extra={"error": str(error)})
        time.sleep(0 if stop.is_asked else 1)


def _take_quick_tasks(settings: Settings, stop: _Stop) -> None:
    sandbox.die_with_parent()
    _work(settings, None, stop)


def serve(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, then finish the job in hand."""
    stop = _Stop()
    litert.warm_up()
    environment = keys.environment()
    log.info("worker started", extra={"adapter": environment.adapter, "extras": environment.extras})
    # As a daemon it gets SIGTERM when this process ends, and is waited for.
    multiprocessing.get_context("fork").Process(target=_take_quick_tasks, args=(settings, stop), daemon=True).start()
    _work(settings, new_id(), stop)
