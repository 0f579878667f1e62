"""The routes that describe the service itself."""

from anyio.to_thread import run_sync
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from api_schemas import Health, Readiness, RuleInfo, TargetInfo
from service import __version__, errors, targets
from service.web import access, problems
from service.web.state import jobs_of

catalog = APIRouter(tags=["Catalog"], responses=problems.documented(*access.ERRORS))
probes = APIRouter(tags=["Operation"])


@catalog.get("/v1/targets")
async def list_targets() -> list[TargetInfo]:
    """The targets, each with its rules in order."""
    return targets.describe_targets()


@catalog.get("/v1/rules")
async def list_rules() -> list[RuleInfo]:
    """Every rule, and what it does."""
    return targets.describe_rules()


@probes.get("/healthz")
async def health() -> Health:
    """Whether the process is alive."""
    return Health(status="ok", version=__version__)


@probes.get("/readyz", responses=problems.documented(errors.Unavailable))
async def readiness(request: Request) -> Readiness:
    """Whether Redis, the blob store and the disks take new work."""
    return await jobs_of(request).readiness()


@probes.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Counts and times, for Prometheus."""
    text = await run_sync(generate_latest, request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
