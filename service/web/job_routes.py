"""The routes for long work."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from api_schemas import Job, JobList, JobStatus
from service import errors
from service.web import access, answers, bodies, posting, problems, result_routes
from service.web.state import caller_of, gate_of, jobs_of

router = APIRouter(tags=["Jobs"])

_ERRORS = (*access.ERRORS, errors.NotFound, errors.InvalidOption)
_ONE_JOB = {200: {"model": Job}, **problems.documented(*_ERRORS)}
_ID = re.compile("[0-9a-f]{32}")


_Id = Annotated[str, Path(description="The end of the `Location` header.", examples=["7d41" * 8])]


async def _job(request: Request, id: _Id) -> Job:
    if not _ID.fullmatch(id):
        raise errors.NotFound("No job has that id. GET /v1/jobs lists yours.")
    return await jobs_of(request).job(id, caller_of(request))


_Found = Annotated[Job, Depends(_job)]


async def _job_to_follow(request: Request, job: _Found) -> Job:
    if not job.done:
        jobs_of(request).upkeep.require_progress()
    return job


@router.post(
    "/v1/jobs",
    status_code=202,
    openapi_extra=posting.REQUEST,
    responses={202: {"model": Job}, **problems.documented(*posting.ERRORS)},
)
async def submit(request: Request) -> Response:
    """Start optimizing a model, and answer at once. It takes what `/v1/optimize` takes; `Location` names the job."""
    return await posting.accepted(request, {})


@router.get("/v1/jobs", responses=problems.documented(*access.ERRORS, errors.InvalidOption))
async def list_jobs(
    request: Request,
    status: Annotated[JobStatus | None, Query(description="Only jobs in this state.", examples=["running"])] = None,
    limit: Annotated[int, Query(ge=1, le=500, description="The most jobs on a page.", examples=[20])] = 50,
    cursor: Annotated[
        str | None,
        Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,20}$", description="A page's `next`.", examples=["1798243200.25"]),
    ] = None,
) -> JobList:
    """Your key's jobs and the registries', newest first."""
    found = await jobs_of(request).list(caller_of(request), status, float(cursor) if cursor else None, limit)
    return JobList(jobs=list(map(answers.located, found.jobs)), next=found.next)


@router.get("/v1/jobs/{id}", responses=_ONE_JOB)
async def job_status(job: _Found) -> Response:
    """How a job stands."""
    return answers.of_job(job)


@router.delete("/v1/jobs/{id}", responses=_ONE_JOB | problems.documented(errors.Forbidden))
async def cancel(request: Request, job: _Found) -> Response:
    """Cancel a job. The work stops unless another caller waits for the same. A job that has ended stays as it is."""
    caller = caller_of(request)
    return answers.of_job(await jobs_of(request).cancel(job.id, caller, gate_of(request).is_operator(caller)))


@router.get("/v1/jobs/{id}/events", response_class=EventSourceResponse, responses=problems.documented(*_ERRORS))
async def events(request: Request, job: Annotated[Job, Depends(_job_to_follow)]) -> AsyncIterator[ServerSentEvent]:
    """The job as server-sent events: now, and after each change. If the stream ends before the job does, ask again."""
    with suppress(errors.Unavailable, errors.NotFound):
        async for state in jobs_of(request).changes(job.id, caller_of(request)):
            yield ServerSentEvent(data=answers.located(state))


@router.get(
    "/v1/jobs/{id}/result",
    response_class=Response,
    responses={
        200: answers.RESULT_FORMS,
        **problems.documented(*_ERRORS, *bodies.ERRORS, errors.NotFinished, errors.Cancelled, errors.RequirementNotMet),
    },
)
async def job_result(request: Request, job: _Found) -> Response:
    """What `/v1/optimize` would have answered: the model, report or zip by `Accept`, or the job's error."""
    if not job.done:
        raise errors.NotFinished(f"The job is {job.status}. /v1/jobs/{job.id}/events says when it ends.")
    if job.error:
        raise problems.Recorded(job.error)
    if job.status == "cancelled":
        raise errors.Cancelled("The job was cancelled. Post the model again to start another.")
    first = result_routes.present(next(iter(job.results), None))
    held = result_routes.present(await jobs_of(request).result(first.key, caller_of(request)))
    return await answers.of_result(held, answers.preferred(request.headers.get("accept", "")), {"Vary": "Accept"})
