"""The routes with which a device measures a result. A link's token opens all of them but the one that makes links."""

from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import urlencode

import segno
from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import HttpUrl

from api_schemas import InspectOptions, Kit, MeasureLink, Measurement
from service import errors
from service.jobs import tasks
from service.jobs.records import now
from service.jobs.results import Record
from service.report.page import litertjs
from service.web import access, answers, bodies, problems
from service.web.result_routes import Found, present
from service.web.state import caller_of, gate_of, jobs_of, settings_of

_ERRORS = (*access.ERRORS, errors.NotFound, errors.InvalidOption)
# A longer name would make the QR code too dense to scan.
_LONGEST_NAME = 60

router = APIRouter(tags=["Devices"], prefix="/v1/results/{key}", responses=problems.documented(*_ERRORS))

_BY_KEY_OR_TOKEN = [Depends(access.Admission("measure"))]
_MOST_MEASUREMENT_BYTES = 32 << 10
_EXAMPLE = {
    "device": "Raspberry Pi 5",
    "kind": "native",
    "runtime": "ai-edge-litert 2.4.1",
    "trials": [{"model": "result", "processor": "cpu", "load_ms": 41, "latency_ms": 12.5, "noise": 0.01, "error": 0}],
}
_Kind = Annotated[
    Literal["browser", "native"],
    Query(description="For a browser, the models get inputs and outputs that LiteRT.js takes.", examples=["browser"]),
]


@router.get("/link", dependencies=[access.BY_KEY])
async def link(
    request: Request,
    record: Found,
    base: Annotated[
        HttpUrl | None,
        Query(description="This server's address, as the device reaches it.", examples=["https://graphopt.example/"]),
    ] = None,
    name: Annotated[
        str, Query(max_length=1024, description="The model's, for the page to show.", examples=["model.tflite"])
    ] = "",
) -> MeasureLink:
    """A link and a QR code that measure the result on the phone or laptop that opens them."""
    token = gate_of(request).token_for(caller_of(request), "measure", record.key)
    expires_at = now() + timedelta(seconds=settings_of(request).link_seconds) if token else None
    # Browsers keep what follows # to themselves, so the token reaches no log.
    parts = {"result": record.key, "name": name[:_LONGEST_NAME], "token": token}
    address = urlencode({key: part for key, part in parts.items() if part})
    url = f"{str(base or request.base_url).rstrip('/')}/measure#{address}"
    picture = segno.make_qr(url).svg_data_uri(light="white", omitsize=True)
    missing = None if litertjs.release(settings_of(request).litertjs_dir) else litertjs.MISSING
    return MeasureLink(url=url, qr_code=picture, token=token, expires_at=expires_at, missing=missing)


async def _kit_task(request: Request, record: Record, kind: _Kind) -> tasks.MakeKit:
    result = await run_sync(record.result)
    if result.format != "tflite":
        cure = "Unzip both bundles, and give `graphopt measure` two of their models." * (result.format == "task")
        raise errors.CannotMeasure(f"Only a .tflite result can be measured, and this is a .{result.format}. {cure}")
    files = {"result": record.model.sha256}
    storage, original = jobs_of(request).storage, result.input.sha256
    if await run_sync(
        lambda: storage.senders.may_read(caller_of(request), [original]) and storage.cache.claim_blob(original)
    ):
        files["original"] = original
    reading = result.options.model_dump(include={"shape", "input_format", "inputs", "outputs"})
    return tasks.MakeKit(files=files, options=InspectOptions(**reading), for_browser=kind == "browser")


@router.get("/kit", dependencies=_BY_KEY_OR_TOKEN, responses=problems.documented(*_ERRORS, errors.CannotMeasure))
async def kit(request: Request, record: Found, kind: _Kind = "native") -> Kit:
    """The original and the result at fixed sizes, each with a seeded input and the server's outputs for it."""
    jobs, task = jobs_of(request), await _kit_task(request, record, kind)
    if found := await run_sync(jobs.storage.measurements.kit, task):
        return found
    if error := (await jobs.outcome(task, jobs.inbox())).error:
        raise problems.Recorded(error)
    return present(await run_sync(jobs.storage.measurements.kit, task))


@router.get(
    "/kit/{sha256}",
    dependencies=_BY_KEY_OR_TOKEN,
    response_class=Response,
    responses={200: {"content": {answers.MODEL: answers.BINARY}}},
)
async def kit_file(
    request: Request,
    record: Found,
    sha256: Annotated[str, Path(description="From the kit.", examples=["316e" * 16])],
    kind: _Kind = "native",
) -> Response:
    """A model or a tensor of the kit."""
    storage = jobs_of(request).storage
    found = await run_sync(storage.measurements.kit, await _kit_task(request, record, kind))
    file = await run_sync(storage.cache.open, sha256) if found and sha256 in found.files else None
    if file is None:
        raise errors.NotFound("The kit has no such file, or it was evicted. Ask for the kit again.")
    return answers.of_content(file, answers.MODEL, {"Cache-Control": "private, max-age=3600, immutable"})


@router.get("/measurements", dependencies=[Depends(access.Admission("measure", "share"))])
async def measurements(request: Request, response: Response, record: Found) -> list[Measurement]:
    """What your devices reported, newest first."""
    response.headers["Cache-Control"] = "no-store"
    return await run_sync(jobs_of(request).storage.measurements.of, record, caller_of(request))


@router.post(
    "/measurements",
    status_code=201,
    dependencies=_BY_KEY_OR_TOKEN,
    openapi_extra=bodies.documented_json(_EXAMPLE),
    responses=problems.documented(*_ERRORS, errors.TooLarge),
)
async def add_measurement(request: Request, record: Found) -> Measurement:
    """Report a measurement, in the form that GET returns. A key's newest 100 are kept, for as long as the result is."""
    body = await bodies.small(request, _MOST_MEASUREMENT_BYTES, "A measurement holds figures, not tensors.")
    given = bodies.parsed(Measurement, body)
    return await run_sync(jobs_of(request).storage.measurements.add, record, caller_of(request), given)
