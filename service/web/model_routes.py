"""The routes that take a model and answer when the work is done. Their docstrings are what /docs shows."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from api_schemas import Inspection, InspectOptions, Job
from service import errors, queries, targets
from service.jobs import tasks
from service.jobs.jobs import Jobs
from service.jobs.uploads import Inbox
from service.web import access, answers, bodies, parameters, posting, problems
from service.web.result_routes import DIFF_FORMS, DiffFormat
from service.web.state import jobs_of

router = APIRouter(tags=["Models"])

_ERRORS = problems.documented(*access.ERRORS, *bodies.ERRORS)
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "schema": {"type": "string", "examples": ["respond-async"]},
    "description": "`respond-async` answers at once with a job, as `POST /v1/jobs` does.",
}


class _InspectQuery(InspectOptions):
    format: tasks.InspectFormat = Field(
        default="json", description="`text` lists the graph op by op.", examples=["text"]
    )


@router.post(
    "/v1/optimize",
    response_class=Response,
    openapi_extra=posting.REQUEST | {"parameters": [*posting.PARAMETERS, _PREFER]},
    responses={
        200: answers.RESULT_FORMS,
        202: {"model": Job},
        **problems.documented(
            *posting.ERRORS,
            errors.InvalidSamples,
            errors.InvalidProfile,
            errors.RequirementNotMet,
            errors.Cancelled,
        ),
    },
)
async def optimize(request: Request) -> Response:
    """Optimize a model, check it on LiteRT, and return it.

    Send the model as the raw body, or as the multipart field `model`, with real inputs as `samples` (.npz),
    a device of your own as `profile`, and what an earlier tuning decided as `recipe`.
    `Accept: application/json` gives the report instead, and `application/zip` the model, report and diff.
    If you hang up, the job goes on, and the same request finds it or its result.
    """
    if "respond-async" in ",".join(request.headers.getlist("prefer")).lower():
        return await posting.accepted(request, {"Preference-Applied": "respond-async"})
    async with posting.posted(request) as posted:
        found = posted.found
    held, source = await posting.finished(request, found)
    media_type = answers.preferred(request.headers.get("accept", ""))
    return await answers.of_result(held, media_type, {"Cache-Status": source, "Vary": "Accept, Prefer"})


async def _text(jobs: Jobs, task: tasks.Inspect | tasks.Compare, inbox: Inbox) -> Response:
    outcome = await jobs.outcome(task, inbox)
    if outcome.error:
        raise problems.Recorded(outcome.error)
    if outcome.text is None or (content := await jobs.content(outcome.text)) is None:
        raise errors.Unavailable(posting.EVICTED)
    return answers.of_content(content, answers.TEXT_TYPES[task.format], {})


@router.post(
    "/v1/inspect",
    openapi_extra=bodies.documented(["model"], ["profile"]),
    responses={200: {"model": Inspection, "content": {"text/plain": {}}}, **_ERRORS},
)
async def inspect(request: Request, query: Annotated[_InspectQuery, Query()]) -> Response:
    """Say what a model holds, what the target refuses, and which rules would fire."""
    options = InspectOptions(**query.model_dump(exclude={"format"}))
    targets.validate(options)
    if "npu" in request.query_params:
        queries.require_npu_target(options)
    async with bodies.received(request, ["model"], ["profile"]) as inbox:
        return await _text(
            jobs_of(request), tasks.Inspect(files=inbox.files, options=options, format=query.format), inbox
        )


@router.post(
    "/v1/diff",
    dependencies=[Depends(parameters.only("format", cure="It takes only format."))],
    openapi_extra=bodies.documented(["before", "after"]),
    responses={**DIFF_FORMS, **_ERRORS},
)
async def diff(request: Request, form: DiffFormat = "json") -> Response:
    """Say how any two models differ."""
    async with bodies.received(request, ["before", "after"]) as inbox:
        return await _text(jobs_of(request), tasks.Compare(files=inbox.files, format=form), inbox)
