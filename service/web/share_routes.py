"""The routes with which a private result is shown to someone else, together with its alternatives."""

from collections.abc import AsyncIterator
from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Path, Request, Response

from api_schemas import OptimizeOptions, Share
from service import errors
from service.web import access, posting, problems
from service.web.result_routes import Found
from service.web.state import caller_of, gate_of, jobs_of, settings_of

router = APIRouter(
    tags=["Results"],
    prefix="/v1/results/{key}",
    responses=problems.documented(*access.ERRORS, errors.NotFound, errors.InvalidOption),
)


def _share(request: Request, key: str) -> Share:
    is_private = settings_of(request).keeps_callers_apart
    return Share(key=key, token=gate_of(request).token_for(caller_of(request), "share", key) if is_private else None)


@router.get("/share", dependencies=[access.BY_KEY])
async def share(request: Request, response: Response, record: Found) -> Share:
    """A token that stands in for your key, for this result's report, model and alternatives."""
    response.headers["Cache-Control"] = "no-store"
    return _share(request, record.key)


@router.post(
    "/alternatives/{index}",
    dependencies=[Depends(access.Admission("share"))],
    responses=problems.documented(*posting.ERRORS, errors.Cancelled, errors.NotFound),
)
async def alternative(
    request: Request,
    record: Found,
    index: Annotated[int, Path(ge=0, description="Its place in `quantization.alternatives`.", examples=[0])],
) -> Share:
    """Build one of the models that `quantize=auto` tried. The answer names its result, when that is there."""
    quantization = (await run_sync(record.result)).quantization
    if quantization is None or index >= len(quantization.alternatives):
        raise errors.NotFound("The result has no such alternative. Only quantize=auto lists any.")

    async def recipe() -> AsyncIterator[bytes]:
        yield quantization.alternatives[index].recipe.model_dump_json().encode()

    with jobs_of(request).inbox() as inbox:
        inbox.files |= await run_sync(record.sent_files)
        await inbox.receive("recipe", recipe())
        posted = await posting.looked_up(request, inbox, OptimizeOptions(), [])
    held, _ = await posting.finished(request, posted.found)
    held.close()
    return _share(request, held.record.key)
