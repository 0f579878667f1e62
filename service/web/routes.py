"""The routes. Their docstrings are what /docs shows."""

import asyncio
import re
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from api_schemas import Diff, Health, Inspection, InspectOptions, OptimizeOptions, Result, RuleInfo, TargetInfo
from service import __version__, errors, targets
from service.jobs import work
from service.jobs.index import Record
from service.jobs.jobs import Jobs
from service.web import answers, bodies, problems

router = APIRouter()

_CACHE_STATUS = {"hit": "graphopt; hit", "miss": "graphopt; fwd=miss", "collapsed": "graphopt; fwd=miss; collapsed"}
_UPLOAD_ERRORS = (errors.InvalidModel, errors.InvalidOption, errors.TooLarge, errors.JobDied)
_LOOKUP_ERRORS = problems.documented(errors.NotFound, errors.InvalidOption, errors.Unavailable)
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_DIFF_FORMS: dict[int | str, dict[str, Any]] = {
    200: {"model": Diff, "content": {"text/plain": {}, "text/vnd.graphviz": {}}}
}
_DiffFormat = Annotated[work.DiffFormat, Query(alias="format", description="JSON, unified text or Graphviz DOT.")]


class _InspectQuery(InspectOptions):
    format: work.InspectFormat = Field(default="json", description="`text` lists the graph op by op.")


def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


async def _record(request: Request, key: str) -> Record:
    record = await _jobs(request).result(key) if re.fullmatch("[0-9a-f]{64}", key) else None
    if record is None:
        raise errors.NotFound("No result has that key. Post the model again, and follow the answer's Link header.")
    return record


_Stored = Annotated[Record, Depends(_record)]


@router.post(
    "/v1/optimize",
    response_class=Response,
    openapi_extra=bodies.documented(["model"], ["samples"]),
    responses={
        200: {"model": Result, "content": {answers.MODEL: _BINARY, answers.ZIP: _BINARY}},
        **problems.documented(*_UPLOAD_ERRORS, errors.InvalidSamples, errors.RequirementNotMet, errors.Unavailable),
    },
)
async def optimize(request: Request, options: Annotated[OptimizeOptions, Query()]) -> Response:
    """Optimize a model, check it on LiteRT, and return it.

    Send the model as the raw body, or as the multipart field `model`, with inputs to check on as `samples` (.npz).
    `Accept: application/json` gives the report instead, and `application/zip` the model, report and diff.
    """
    targets.pipeline_for(options)
    jobs = _jobs(request)
    async with bodies.received(request, ["model"], ["samples"]) as inbox:
        record, source = await jobs.optimize(inbox, options)
    headers = {"Cache-Status": _CACHE_STATUS[source], "Vary": "Accept"}
    return await answers.answer(jobs, record, answers.preferred(request.headers.get("accept", "")), headers)


@router.post(
    "/v1/inspect",
    openapi_extra=bodies.documented(["model"]),
    responses={200: {"model": Inspection, "content": {"text/plain": {}}}, **problems.documented(*_UPLOAD_ERRORS)},
)
async def inspect(request: Request, query: Annotated[_InspectQuery, Query()]) -> Response:
    """Say what a model holds, what the target refuses, and which rules would fire."""
    options = InspectOptions(**query.model_dump(exclude={"format"}))
    targets.pipeline_for(options)
    async with bodies.received(request, ["model"]) as inbox:
        text = await _jobs(request).pool.run(work.run_inspect, await inbox.path("model"), options, query.format)
    return Response(text, media_type=answers.TEXT_TYPES[query.format])


@router.post(
    "/v1/diff",
    openapi_extra=bodies.documented(["before", "after"]),
    responses={**_DIFF_FORMS, **problems.documented(*_UPLOAD_ERRORS)},
)
async def diff(request: Request, form: _DiffFormat = "json") -> Response:
    """Say how any two models differ."""
    async with bodies.received(request, ["before", "after"]) as inbox:
        text = await _jobs(request).pool.run(work.run_diff, await inbox.path("before"), await inbox.path("after"), form)
    return Response(text, media_type=answers.TEXT_TYPES[form])


@router.get("/v1/results/{key}", responses={200: {"model": Result}, **_LOOKUP_ERRORS})
async def result(request: Request, record: _Stored) -> Response:
    """A result's report and diff."""
    return await answers.answer(_jobs(request), record, answers.JSON, {})


@router.get(
    "/v1/results/{key}/model",
    response_class=Response,
    responses={200: {"content": {answers.MODEL: _BINARY}}, **_LOOKUP_ERRORS},
)
async def result_model(request: Request, record: _Stored) -> Response:
    """A result's model."""
    return await answers.answer(_jobs(request), record, answers.MODEL, {})


@router.get("/v1/results/{key}/diff", responses={**_DIFF_FORMS, **_LOOKUP_ERRORS})
async def result_diff(record: _Stored, form: _DiffFormat = "json") -> Response:
    """A result's diff."""
    return Response(await asyncio.to_thread(work.stored_diff, record, form), media_type=answers.TEXT_TYPES[form])


@router.get("/v1/targets")
async def list_targets() -> list[TargetInfo]:
    """The targets, each with its rules in order."""
    return targets.describe_targets()


@router.get("/v1/rules")
async def list_rules() -> list[RuleInfo]:
    """Every rule, and what it does."""
    return targets.describe_rules()


@router.get("/healthz")
async def health() -> Health:
    """Whether the process is alive."""
    return Health(status="ok", version=__version__)
