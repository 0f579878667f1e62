"""The routes that read a stored result."""

from typing import Annotated, Any, Literal, TypeVar

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BeforeValidator

from api_schemas import Diff, Result, TuningRecipe
from service import errors
from service.findings import devices
from service.jobs import tasks
from service.jobs.blobs import SHA256
from service.jobs.results import Record
from service.report import markdown
from service.report.diff import render
from service.report.page import documents, views
from service.web import access, answers, problems
from service.web.state import caller_of, jobs_of

router = APIRouter(
    tags=["Results"], responses=problems.documented(*access.ERRORS, errors.NotFound, errors.InvalidOption)
)

_T = TypeVar("_T")
_ANY_CASE = BeforeValidator(str.lower)
_GONE = "No result has that key, or it was evicted or corrupt. Post the model again, and follow the Link header."
_Key = Annotated[
    str, Path(description="From the `Link` header of an answer, or a job's `results`.", examples=["9f2c" * 16])
]
DiffFormat = Annotated[
    tasks.DiffFormat,
    _ANY_CASE,
    Query(
        alias="format",
        description="JSON, unified text, Graphviz DOT, or a page that needs no other file.",
        examples=["html"],
    ),
]
DIFF_FORMS: dict[int | str, dict[str, Any]] = {
    200: {"model": Diff, "content": {"text/plain": {}, "text/vnd.graphviz": {}, "text/html": {}}}
}


def _well_formed(key: str) -> str:
    return present(SHA256.fullmatch(key))[0]


def present(found: _T | None) -> _T:
    if found is None:
        raise errors.NotFound(_GONE)
    return found


async def _record(request: Request, key: _Key) -> Record:
    return present(await jobs_of(request).record(_well_formed(key), caller_of(request)))


Found = Annotated[Record, Depends(_record)]
_Name = Annotated[
    str, Query(max_length=255, description="What a report in words calls the model.", examples=["detector.tflite"])
]


def _with_measurements(request: Request, record: Record) -> Result:
    return devices.measured(record.result(), jobs_of(request).storage.measurements.of(record, caller_of(request)))


@router.get("/v1/results/{key}", responses={200: {"model": Result, "content": {"text/markdown": {}}}})
async def result(
    request: Request,
    record: Found,
    form: Annotated[
        Literal["json", "markdown"],
        _ANY_CASE,
        Query(alias="format", description="`markdown` suits a pull-request comment.", examples=["markdown"]),
    ] = "json",
    name: _Name = "Model",
) -> Response:
    """A result's report and diff, with what devices have measured."""
    if form == "json" and not await run_sync(jobs_of(request).storage.measurements.of, record, caller_of(request)):
        return answers.of_report(record, {})

    def text() -> str:
        found = _with_measurements(request, record)
        return found.model_dump_json() if form == "json" else markdown.of_result(name, found)

    return Response(await run_sync(text), media_type=answers.TEXT_TYPES[form])


@router.get(
    "/v1/results/{key}/model",
    response_class=Response,
    responses={200: {"content": {answers.MODEL: answers.BINARY, answers.C_SOURCE: {}}}},
)
async def result_model(
    request: Request,
    key: _Key,
    form: Annotated[
        Annotated[Literal["c"], _ANY_CASE] | None,
        Query(alias="format", description="`c` gives a .tflite as a C array.", examples=["c"]),
    ] = None,
) -> Response:
    """A result's model."""
    held = present(await jobs_of(request).result(_well_formed(key), caller_of(request)))
    return answers.as_c_array(held) if form else await answers.of_result(held, answers.MODEL, {})


@router.get("/v1/results/{key}/recipe")
async def result_recipe(record: Found) -> TuningRecipe:
    """What tuning and quantizing decided. Send it as the multipart field `recipe` to get the same bytes again."""
    recipe = (await run_sync(record.result)).recipe
    if recipe is None:
        raise errors.NotFound("This result has no recipe. Only tune=true and quantize make one.")
    return recipe


@router.get("/v1/results/{key}/diff", responses=DIFF_FORMS)
async def result_diff(request: Request, record: Found, form: DiffFormat = "json", name: _Name = "") -> Response:
    """A result's diff."""

    def text() -> str:
        result = _with_measurements(request, record)
        return documents.report([views.of_result(name, result)]) if form == "html" else render.FORMS[form](result.diff)

    return Response(await run_sync(text), media_type=answers.TEXT_TYPES[form])
