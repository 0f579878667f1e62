"""The life of jobs and runs, as steps that any process may take and that are safe to take twice.

The table `active` names the run that is under way for each task. `tend` finishes whatever a killed process left half
done, so no step needs to change two records at once.
"""

import math
import time
from collections.abc import Callable, Iterator

from api_schemas import Job, JobList, JobStatus
from service.errors import Forbidden, JobDied, QueueFull, Unavailable
from service.jobs.records import HOOKS, Outcome, Run, Ticket, Totals, new_id, now
from service.jobs.store import Store, Table
from service.jobs.tasks import Announce, GenericEvent, MlflowVersion, Task
from service.logs import log

TRIES = 3
# After a registry or the storage failed, the seconds before each next try. A caller's own job gets ten minutes.
_DELAYS_OF_HOOKS = (1, 5, 30, 120, 600, 3600, 4 * 3600, 12 * 3600)
_DELAYS = (1, 2, 5, 10, *[15] * 39)
_MOST_SCANNED = 2000
_FULL_QUEUE_SECONDS = 5
_MORE_IF_QUICK = 100


class Ledger:
    def __init__(self, store: Store, max_jobs: int) -> None:
        self._store, self._max_jobs = store, max_jobs
        self._places: dict[str, int] = {}
        """The place of each queued run, when `tend` last looked."""

    def run(self, run_id: str) -> Run | None:
        return Run.decode(self._store.get("runs", run_id))

    def _change(self, run_id: str, edit: Callable[[Run], object]) -> Run | None:
        """Edit a run, unless it is done."""

        def change(stored: bytes | None) -> bytes | None:
            run = Run.decode(stored)
            if run is None or run.done:
                return stored
            edit(run)
            return run.encode()

        return Run.decode(self._store.update("runs", run_id, change))

    def require_room(self, task: Task) -> None:
        most = self._max_jobs + _MORE_IF_QUICK * task.is_quick
        if self._store.count("active") >= most and not self._store.get("active", task.identity()):
            raise QueueFull(
                f"{self._max_jobs:,} jobs are waiting or running. Try again shortly. "
                "The operator can add workers or raise GRAPHOPT_MAX_JOBS.",
                _FULL_QUEUE_SECONDS,
            )

    def start(self, task: Task, job_id: str | None = None) -> tuple[Run, bool]:
        """The run of this task, and whether it is new."""
        identity, jobs = task.identity(), [job_id] if job_id else []

        def join(run: Run) -> None:
            # Whatever put it off may have been mended, and the new caller should not wait to find out.
            run.jobs, run.not_before = run.jobs + jobs, 0

        while True:
            named = self._store.get("active", identity)
            run = self._change(named.decode(), join) if named else None
            if run and not run.done:
                return run, False
            run = Run(task=task, identity=identity, jobs=jobs)
            self._store.put("runs", run.id, run.encode())
            if self._swap_active(identity, named, run.id.encode()):
                return run, True
            self._store.delete("runs", run.id)

    def _swap_active(self, identity: str, old: bytes | None, new: bytes | None) -> bool:
        return self._store.update("active", identity, lambda found: new if found in (old, None) else found) == new

    def submit(self, task: Task, owner: str, job_id: str, name: str | None) -> tuple[Job, Run, bool]:
        run, is_new = self.start(task, job_id)
        return self._issue(job_id, run, owner, name), run, is_new

    def submit_done(self, task: Task, owner: str, name: str | None, outcome: Outcome) -> Job:
        run = Run(task=task, identity=task.identity(), status="succeeded", finished_at=now(), outcome=outcome)
        try:
            self._store.put("runs", run.id, run.encode())
            return self._issue(new_id(), run, owner, name)
        except Unavailable:
            # The answer holds all that the caller needs, so a full store does not cost them a cached result.
            return Ticket(id=new_id(), run=run.id, owner=owner, name=name).job(run)

    def _issue(self, job_id: str, run: Run, owner: str, name: str | None) -> Job:
        ticket = Ticket(id=job_id, run=run.id, owner=owner, name=name, created_at=run.finished_at or now())
        self._store.put("jobs", job_id, ticket.encode())
        return ticket.job(run)

    def _ticket(self, job_id: str, owner: str) -> Ticket | None:
        ticket = Ticket.decode(self._store.get("jobs", job_id))
        return ticket if ticket and ticket.owner in (owner, HOOKS) else None

    def job(self, job_id: str, owner: str) -> Job | None:
        ticket = self._ticket(job_id, owner)
        return ticket.job(run, self._places.get(run.id)) if ticket and (run := self.run(ticket.run)) else None

    def jobs(self, owner: str, status: JobStatus | None, before: float | None, limit: int) -> JobList:
        entries = self._store.entries("jobs", before or math.inf, _MOST_SCANNED + 1)
        found: list[Job] = []
        for at, entry in enumerate(entries):
            if len(found) == limit or at == _MOST_SCANNED:
                return JobList(jobs=found, next=repr(entries[at - 1].time))
            if (job := self.job(entry.name, owner)) and status in (None, job.status):
                found.append(job)
        return JobList(jobs=found, next=None)

    def cancel(self, job_id: str, owner: str, is_operator: bool) -> Job | None:
        """The run goes on while another job waits for it. One that ends first keeps its outcome."""
        ticket = self._ticket(job_id, owner)
        job = self.job(job_id, owner)
        if ticket is None or job is None or job.done:
            return job
        if ticket.owner == HOOKS and not is_operator:
            raise Forbidden("Only a key in GRAPHOPT_OPERATOR_KEYS may cancel a registry's job.")

        def leave(run: Run) -> None:
            run.jobs = [other for other in run.jobs if other != job_id]
            run.cancelled.setdefault(job_id, now())
            if not run.jobs:
                run.status, run.stage, run.finished_at = "cancelled", None, now()

        self._retire(self._change(ticket.run, leave))
        return self.job(job_id, owner)

    def begin(self, run_id: str) -> Run | None:
        """The run, unless there is nothing left to do for it."""

        def edit(run: Run) -> None:
            if not _give_up_if_spent(run):
                run.status, run.stage, run.started_at = "running", "starting", run.started_at or now()
                run.attempts += 1

        run = self._retire(self._change(run_id, edit))
        return run if run and not run.done else None

    def report(self, run_id: str, stage: str) -> None:
        self._change(run_id, lambda run: setattr(run, "stage", stage))

    def excuse(self, run_id: str) -> None:
        """Its worker is stopping, and may be ended before the present attempt is."""
        self._change(run_id, lambda run: run.excused.add(run.attempts) if run.status == "running" else None)

    def finish(self, run_id: str, outcome: Outcome) -> None:
        self._retire(self._change(run_id, lambda run: _end(run, outcome)))

    def put_off(self, run_id: str, error: Unavailable) -> None:
        def edit(run: Run) -> None:
            delays = _DELAYS_OF_HOOKS if isinstance(run.task, MlflowVersion | GenericEvent | Announce) else _DELAYS
            if run.delays >= len(delays):
                _end(run, Outcome(error=error.problem()))
                return
            _requeue(run, f"waiting to try again: {error}")
            run.not_before, run.delays, run.obstacle = time.time() + delays[run.delays], run.delays + 1, error.problem()

        self._retire(self._change(run_id, edit))

    def hand_on(self, run_id: str, needs: list[str]) -> None:
        def edit(run: Run) -> None:
            _requeue(run, f"waiting for a worker with {', '.join(needs)}")
            run.needs = needs

        self._change(run_id, edit)

    def died(self, run_id: str, how: str) -> None:
        """The process that ran it is gone, and whoever noticed will try again."""

        def edit(run: Run) -> None:
            run.status, run.stage, run.last_death = "queued", None, how
            _give_up_if_spent(run)

        self._retire(self._change(run_id, edit))

    def dropped(self, seen: Run) -> None:
        """The queue is through with the run, which is not done."""

        def edit(run: Run) -> None:
            if run.turn == seen.turn and not _give_up_if_spent(run):
                run.status, run.stage, run.turn = "queued", None, run.turn + 1

        self._retire(self._change(seen.id, edit))

    def _retire(self, run: Run | None) -> Run | None:
        if run is None or not run.done or self._store.get("active", run.identity) != run.id.encode():
            return run
        if isinstance(run.task, MlflowVersion | GenericEvent):
            self.start(Announce(subject=run.task))
        retired = False

        def remove(found: bytes | None) -> bytes | None:
            nonlocal retired
            retired = found == run.id.encode()
            return None if retired else found

        self._store.update("active", run.identity, remove)
        if retired:
            self._count(run)
        return run

    def _count(self, run: Run) -> None:
        seconds = (run.finished_at - run.started_at).total_seconds() if run.finished_at and run.started_at else 0
        error = run.outcome.error
        facts = {"run": run.id, "kind": run.task.kind, "status": run.status, "seconds": round(seconds, 3)}
        log.info("run ended", extra=facts | ({"error": error.detail} if error else {}))

        def add(stored: bytes | None) -> bytes:
            totals = Totals.decode(stored) or Totals()
            totals.runs[run.status] = totals.runs.get(run.status, 0) + 1
            totals.seconds += seconds
            return totals.encode()

        self._store.update("totals", "runs", add)

    def totals(self) -> Totals:
        return Totals.decode(self._store.get("totals", "runs")) or Totals()

    def tend(self) -> Iterator[Run]:
        """The runs that are not done, oldest first. Those that are done get retired."""
        places: dict[str, int] = {}
        for entry in reversed(self._store.entries("active")):
            named = self._store.get("active", entry.name)
            stored = self._store.get("runs", named.decode(errors="replace")) if named else None
            if stored is None:
                self._swap_active(entry.name, named, None)
            elif (run := self._retire(Run.decode(stored))) and not run.done:
                if run.status == "queued" and run.not_before <= time.time() and not run.task.is_quick:
                    places[run.id] = len(places) + 1
                yield run
        self._places = places

    def forget(self, before: float) -> None:
        tables: tuple[Table, ...] = ("jobs", "runs", "kits")
        for table in tables:
            for entry in self._store.entries(table, before):
                self._store.delete(table, entry.name)


def _end(run: Run, outcome: Outcome) -> None:
    run.status = "failed" if outcome.error else "succeeded"
    run.stage, run.finished_at, run.outcome = None, now(), outcome


def _requeue(run: Run, stage: str) -> None:
    """A try that ends this way was no fault of the model's, and does not count."""
    if run.status == "running":
        run.excused.discard(run.attempts)
        run.attempts -= 1
    run.status, run.stage, run.turn = "queued", stage, run.turn + 1


def _give_up_if_spent(run: Run) -> bool:
    if run.attempts - len(run.excused) >= TRIES:
        how = run.last_death or "it was killed or lost"
        error = JobDied(f"The worker died on this job in each of {TRIES} tries ({how}). Other jobs go on.")
        _end(run, Outcome(error=error.problem()))
    return run.done
