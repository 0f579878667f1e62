"""A posted model's way to a cached result or a job, which /v1/optimize and /v1/jobs share."""

from collections.abc import Mapping
from functools import lru_cache

from fastapi import Request, Response
from pydantic import Field

from api_schemas import OptimizeOptions
from api_schemas.options import FILES
from service import errors, queries, targets
from service.jobs import tasks
from service.jobs.jobs import Held, Submitted
from service.web import access, answers, bodies
from service.web.state import caller_of, jobs_of

HIT, MISS, COLLAPSED = "graphopt; hit", "graphopt; fwd=miss", "graphopt; fwd=miss; collapsed"
ERRORS = (*access.ERRORS, *bodies.ERRORS, errors.UploadNeeded)
_SHA256 = "^[0-9a-f]{64}$"


class _Query(OptimizeOptions):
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


# FastAPI would spend a third of a cached answer's time on the query, and a build sends the same few again and again.
@lru_cache(maxsize=256)
def _parsed(query_string: bytes) -> tuple[OptimizeOptions, Mapping[str, str | None]]:
    query = queries.parse(_Query, query_string.decode("latin-1"))
    options = OptimizeOptions(**query.model_dump(include=set(OptimizeOptions.model_fields)))
    targets.validate(options)
    return options, {name: getattr(query, f"{name}_sha256") for name in ("model", *FILES)}


async def post(request: Request) -> tuple[tasks.Optimize, Held | Submitted]:
    jobs, (options, hashes) = jobs_of(request), _parsed(request.scope["query_string"])
    async with bodies.received(request, ["model"], list(FILES), hashes) as inbox:
        task = tasks.Optimize(files=inbox.files, options=options)
        found = await jobs.cached(task) or await jobs.submit(task, caller_of(request), inbox)
    request.app.state.metrics.lookups.labels("hit" if isinstance(found, Held) else "miss").inc()
    return task, found


async def accepted(request: Request, headers: dict[str, str]) -> Response:
    task, found = await post(request)
    if isinstance(found, Held):
        found.close()
        job, source = await jobs_of(request).job_for_hit(task, found.record, caller_of(request)), HIT
    else:
        job, source = found.job, MISS if found.is_new else COLLAPSED
    return answers.of_job(job, 202, headers | {"Location": f"/v1/jobs/{job.id}", "Cache-Status": source})
