from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from api_schemas._base import Schema
from api_schemas.catalog import Problem
from api_schemas.options import OptimizeOptions
from api_schemas.result import FileInfo

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobResult(Schema):
    name: str = Field(description="The artifact's path for a registry's job; else `model`.")
    target: str
    key: str
    url: str = Field(description="The report. Below it are `/model` and `/diff`.", examples=["/v1/results/9f2c"])
    model: FileInfo


class Job(Schema):
    id: str
    kind: str = Field(description="`optimize`, or the hook that started it: `mlflow` or `generic`.")
    name: str | None = Field(default=None, description="The model's, if the request gave one.")
    options: dict[str, Any] = Field(default={}, description="For a posted model: those that are not at their default.")
    status: JobStatus
    place: int | None = Field(default=None, description="For a queued job: 1 if it is the next to run.")
    stage: str | None = Field(default=None, description="What a running job is doing, in words.")
    attempts: int = Field(description="How often a worker began it. 0 for an answer from the cache.")
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    results: list[JobResult] = Field(default=[], description="One for a posted model; a registry's job may have more.")
    error: Problem | None = None

    @property
    def done(self) -> bool:
        return self.status not in ("queued", "running")


class JobList(Schema):
    jobs: list[Job] = Field(description="Newest first.")
    next: str | None = Field(description="Pass it as `cursor` for older jobs. Null on the last page.")


class ModelEvent(Schema):
    """What a registry posts to /v1/hooks/generic."""

    model_url: str = Field(max_length=8192, description="Where the model is. Its origin must be allowed.")
    callback_url: str = Field(max_length=8192, description="Where the outcome is posted. Its origin must be allowed.")
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$", description="Refuse any other file.")
    options: OptimizeOptions = Field(default_factory=OptimizeOptions)
    reference: str | None = Field(default=None, max_length=1024, description="Your own name for it, sent back.")


class Callback(Schema):
    """What graphopt posts to an event's `callback_url`."""

    type: Literal["job.succeeded", "job.failed", "job.cancelled"]
    timestamp: datetime
    reference: str | None
    data: Job


class HookReceipt(Schema):
    outcome: Literal["accepted", "repeated", "ignored"]
    job: str | None = Field(default=None, description="The job's id, unless the event was ignored.")
