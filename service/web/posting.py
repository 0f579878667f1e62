"""A posted model's way to a cached result or a job, which /v1/optimize and /v1/jobs share."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import NamedTuple

from fastapi import Request, Response
from pydantic import Field

from api_schemas import OptimizeOptions
from api_schemas.options import FILES
from service import errors, queries, targets
from service.jobs import tasks
from service.jobs.jobs import Held, Submitted
from service.jobs.uploads import Inbox
from service.web import access, answers, bodies, problems, proxies
from service.web.state import caller_of, jobs_of

HIT, MISS, COLLAPSED = "graphopt; hit", "graphopt; fwd=miss", "graphopt; fwd=miss; collapsed"
ERRORS = (*access.ERRORS, *bodies.ERRORS, errors.UploadNeeded)
EVICTED = "The answer was evicted before it was sent. Try again; the operator can raise GRAPHOPT_CACHE_BYTES."
_SHA256 = "^[0-9a-f]{64}$"


class _Query(OptimizeOptions):
    name: str | None = Field(
        default=None, max_length=255, description="What the list of jobs calls the model.", examples=["detector.tflite"]
    )
    model_sha256: str | None = Field(
        default=None,
        pattern=_SHA256,
        description="With it the model may be left out. If the service has neither the result nor the model, "
        "it answers 404 `upload-needed`.",
        examples=["316e" * 16],
    )
    samples_sha256: str | None = Field(
        default=None, pattern=_SHA256, description="The same, for the samples.", examples=["47ef" * 16]
    )
    profile_sha256: str | None = Field(
        default=None, pattern=_SHA256, description="The same, for the profile.", examples=["b7d0" * 16]
    )
    recipe_sha256: str | None = Field(
        default=None, pattern=_SHA256, description="The same, for the recipe.", examples=["ec3c" * 16]
    )


PARAMETERS = [
    {"name": name, "in": "query", "description": schema["description"], "schema": schema}
    for name, schema in _Query.model_json_schema()["properties"].items()
]
REQUEST = bodies.documented(["model"], list(FILES)) | {"parameters": PARAMETERS}


class _Parsed(NamedTuple):
    options: OptimizeOptions
    hashes: Mapping[str, str | None]
    name: str | None
    stated: list[str]


class Posted(NamedTuple):
    task: tasks.Optimize
    found: Held | Submitted
    inbox: Inbox


# FastAPI would spend a third of a cached answer's time on the query, and a build sends the same few again and again.
@lru_cache(maxsize=256)
def _parsed(query_string: bytes) -> _Parsed:
    query = queries.parse(_Query, query_string.decode("latin-1"))
    options = OptimizeOptions(**query.model_dump(include=set(OptimizeOptions.model_fields)))
    targets.validate(options)
    hashes = {name: getattr(query, f"{name}_sha256") for name in ("model", *FILES)}
    return _Parsed(options, hashes, query.name, sorted(query.model_fields_set & OptimizeOptions.model_fields.keys()))


@asynccontextmanager
async def posted(request: Request) -> AsyncIterator[Posted]:
    """The request's cached result, or else its new job."""
    query = _parsed(request.scope["query_string"])
    async with bodies.received(request, ["model"], list(FILES), query.hashes) as inbox:
        inbox.model_name = query.name
        stated = query.stated if "recipe" in inbox.files else []
        yield await looked_up(request, inbox, query.options, stated)


async def looked_up(request: Request, inbox: Inbox, options: OptimizeOptions, stated: list[str]) -> Posted:
    jobs, caller = jobs_of(request), caller_of(request)
    task = tasks.Optimize(files=inbox.files, options=options, stated=stated, owner=jobs.storage.senders.owner(caller))
    found = await jobs.cached(task, caller, inbox) or await jobs.submit(task, caller, inbox)
    request.app.state.metrics.lookups.labels("hit" if isinstance(found, Held) else "miss").inc()
    return Posted(task, found, inbox)


async def finished(request: Request, found: Held | Submitted) -> tuple[Held, str]:
    """The result, once there is one, and its Cache-Status."""
    if isinstance(found, Held):
        return found, HIT
    outcome = await jobs_of(request).wait(found.run)
    if outcome.error:
        raise problems.Recorded(outcome.error)
    if not outcome.results:
        raise errors.Cancelled(f"The job {found.job.id} was cancelled. Post the model again to start another.")
    held = await jobs_of(request).result(outcome.results[0].key, caller_of(request))
    if held is None:
        raise errors.Unavailable(EVICTED)
    return held, HIT if outcome.from_cache else MISS if found.is_new else COLLAPSED


async def accepted(request: Request, headers: dict[str, str]) -> Response:
    async with posted(request) as (task, found, inbox):
        if isinstance(found, Held):
            found.close()
            job, source = await jobs_of(request).job_for_hit(task, found.record, caller_of(request), inbox), HIT
        else:
            job, source = found.job, MISS if found.is_new else COLLAPSED
    return answers.of_job(
        job, 202, headers | {"Location": proxies.public(f"/v1/jobs/{job.id}"), "Cache-Status": source}
    )
