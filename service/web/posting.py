"""A posted model's way to a cached result or a job, which /v1/optimize and /v1/jobs share."""

from fastapi import Request, Response
from pydantic import Field

from api_schemas import OptimizeOptions
from service import errors, targets
from service.jobs import tasks
from service.jobs.jobs import Held, Submitted
from service.web import access, answers, bodies
from service.web.state import caller_of, jobs_of

HIT, MISS, COLLAPSED = "graphopt; hit", "graphopt; fwd=miss", "graphopt; fwd=miss; collapsed"
BODY = bodies.documented(["model"], ["samples"])
ERRORS = (*access.ERRORS, *bodies.ERRORS, errors.UploadNeeded)
_SHA256 = "^[0-9a-f]{64}$"


class OptimizeQuery(OptimizeOptions):
    model_sha256: str | None = Field(
        default=None,
        pattern=_SHA256,
        description="With it the model may be left out. If the service has neither the result nor the model, "
        "it answers 404 `upload-needed`.",
    )
    samples_sha256: str | None = Field(default=None, pattern=_SHA256, description="The same, for the samples.")


async def post(request: Request, query: OptimizeQuery) -> tuple[tasks.Optimize, Held | Submitted]:
    options = OptimizeOptions(**query.model_dump(exclude={"model_sha256", "samples_sha256"}))
    targets.pipeline_for(options)
    jobs, hashes = jobs_of(request), {"model": query.model_sha256, "samples": query.samples_sha256}
    async with bodies.received(request, ["model"], ["samples"], hashes) as inbox:
        task = tasks.Optimize(files=inbox.files, options=options)
        found = await jobs.cached(task) or await jobs.submit(task, caller_of(request), inbox)
    request.app.state.metrics.lookups.labels("hit" if isinstance(found, Held) else "miss").inc()
    return task, found


async def accepted(request: Request, query: OptimizeQuery, headers: dict[str, str]) -> Response:
    task, found = await post(request, query)
    if isinstance(found, Held):
        found.close()
        job, source = await jobs_of(request).job_for_hit(task, found.record, caller_of(request)), HIT
    else:
        job, source = found.job, MISS if found.is_new else COLLAPSED
    return answers.of_job(job, 202, headers | {"Location": f"/v1/jobs/{job.id}", "Cache-Status": source})
