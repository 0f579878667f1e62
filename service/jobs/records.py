"""The stored form of jobs. A job is one caller's request; identical jobs share one run."""

import secrets
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from api_schemas import FileInfo, Job, JobResult, JobStatus, Problem
from service import logs
from service.jobs.tasks import Task

ANYONE = "anyone"
"""The one caller of a server without keys."""
HOOKS = "hooks"
"""The owner of the jobs that registries start, which every API key may see."""


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return secrets.token_hex(16)


class Stored(BaseModel):
    format: Literal[1] = 1

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, stored: bytes | None) -> Self | None:
        """None for a damaged record, or one from a later release."""
        try:
            return cls.model_validate_json(stored) if stored else None
        except ValidationError:
            return None


class Outcome(BaseModel):
    results: list[JobResult] = []
    text: FileInfo | None = None
    """The blob with the answer of an inspection or a diff."""
    from_cache: bool = False
    error: Problem | None = None


class Run(Stored):
    id: str = Field(default_factory=new_id)
    task: Task
    identity: str
    request_id: str | None = Field(default_factory=lambda: logs.request_id.get())
    jobs: list[str] = []
    """Those that wait for it and are not cancelled."""
    cancelled: dict[str, datetime] = Field(default_factory=dict)
    """The jobs that left it, and when."""
    status: JobStatus = "queued"
    stage: str | None = None
    attempts: int = 0
    """Those that were begun and not put off: it is running, or its worker died."""
    excused: set[int] = Field(default_factory=set)
    """The attempts whose worker was asked to stop. If those die, the model is not to blame."""
    last_death: str | None = None
    turn: int = 0
    """How often it went back to the queue by another way than the queue's own retries."""
    delays: int = 0
    not_before: float = 0
    obstacle: Problem | None = None
    """Why it was last put off."""
    needs: list[str] = []
    """The extras and the adapter that it uses, once a worker without them has handed it on."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    outcome: Outcome = Outcome()

    @property
    def done(self) -> bool:
        return self.finished_at is not None


class Ticket(Stored):
    id: str
    run: str
    owner: str
    name: str | None = None
    created_at: datetime = Field(default_factory=now)
    cancelled_at: datetime | None = None
    """Only in tickets that were stored before runs kept this."""

    def job(self, run: Run, place: int | None = None) -> Job:
        if cancelled_at := run.cancelled.get(self.id, self.cancelled_at):
            run = run.model_copy(
                update={"status": "cancelled", "finished_at": cancelled_at, "stage": None, "outcome": Outcome()}
            )
        return Job(
            id=self.id,
            kind=run.task.kind,
            name=self.name,
            options=run.task.options.model_dump(mode="json", exclude_defaults=True)
            if run.task.kind == "optimize"
            else {},
            status=run.status,
            place=place if run.status == "queued" else None,
            stage=run.stage,
            attempts=run.attempts,
            created_at=self.created_at,
            started_at=run.started_at,
            finished_at=run.finished_at,
            results=run.outcome.results,
            error=run.outcome.error,
        )


class Totals(Stored):
    runs: dict[str, int] = {}
    """By how they ended."""
    seconds: float = 0


def under_prefix(job: Job, prefix: str) -> Job:
    """The job with the URLs that lead to its results from behind a proxy."""
    results = [each.model_copy(update={"url": prefix.rstrip("/") + each.url}) for each in job.results]
    return job.model_copy(update={"results": results})
