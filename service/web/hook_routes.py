"""The routes that model registries call. A signature stands in for the API key."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field, SecretStr

from api_schemas import HookReceipt, ModelEvent, OptimizeOptions
from service import errors, targets
from service.jobs import tasks
from service.jobs.records import HOOKS
from service.registries import mlflow, outbound, signatures
from service.web import bodies, parameters, problems, proxies
from service.web.state import jobs_of, settings_of

_ERRORS = (errors.Unauthorized, errors.NotFound, errors.InvalidOption, errors.TooLarge, errors.QueueFull)
_RECEIPTS: dict[int | str, dict[str, Any]] = {202: {"model": HookReceipt, "description": "A job was started."}}
_NO_QUERY = parameters.only(cure="Options go in GRAPHOPT_MLFLOW_TARGETS, or in a generic event's `options`.")
router = APIRouter(
    tags=["Registries"],
    dependencies=[Depends(_NO_QUERY)],
    responses=_RECEIPTS | problems.documented(*_ERRORS, errors.Unavailable),
)


class _MlflowEvent(BaseModel):
    entity: str
    action: str
    data: dict[str, Any]
    workspace: str | None = Field(default=None, pattern=r"^[!-~]{1,255}$")


def _secret(secret: SecretStr | None, variable: str) -> SecretStr:
    if secret is None:
        raise errors.NotFound(f"This hook is off. The operator can set {variable}.")
    return secret


def _model_event(body: bytes) -> ModelEvent:
    """A registry may add fields of its own, but none that is meant for graphopt may go unread."""
    event = bodies.parsed(ModelEvent, body)
    fields = json.loads(body, object_pairs_hook=_unrepeated)
    if astray := [name for name in fields if name in OptimizeOptions.model_fields]:
        raise errors.InvalidOption(f"The event has the option {astray[0]} as a field of its own. Put it in `options`.")
    return event


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if repeated := [name for name, value in pairs if value is not fields[name] and value != fields[name]]:
        raise errors.InvalidOption(f"The event gives {repeated[0]!r} twice. Give it once.")
    return fields


async def _once(request: Request, response: Response, delivery: str, task: Callable[[str], tasks.Task]) -> HookReceipt:
    """The job's id comes from the delivery's, so that every replica knows a repeat."""
    jobs, job_id = jobs_of(request), hashlib.sha256(delivery.encode()).hexdigest()[:32]
    with suppress(errors.NotFound):
        return HookReceipt(outcome="repeated", job=(await jobs.job(job_id, HOOKS)).id)
    await jobs.submit(task(job_id), HOOKS, jobs.inbox(), job_id)
    response.status_code, response.headers["Location"] = 202, proxies.public(f"/v1/jobs/{job_id}")
    return HookReceipt(outcome="accepted", job=job_id)


@router.post(
    "/v1/hooks/mlflow",
    openapi_extra=bodies.documented_json(
        {"entity": "model_version", "action": "created", "data": {"name": "detector", "version": "3"}}
    ),
)
async def mlflow_hook(request: Request, response: Response) -> HookReceipt:
    """Take MLflow's signed `model_version.created` event, optimize the version's models, and write them back."""
    settings = settings_of(request)
    secret = _secret(settings.mlflow_secret, "GRAPHOPT_MLFLOW_URL and GRAPHOPT_MLFLOW_SECRET")
    body = await bodies.event(request)
    delivery = signatures.verify_mlflow(secret, request.headers, body)
    event = bodies.parsed(_MlflowEvent, body)
    if (event.entity, event.action) != ("model_version", "created"):
        return HookReceipt(outcome="ignored")
    if not (event.data.get("name") and event.data.get("version")):
        raise errors.InvalidOption("The event's data has no name or no version.")
    name, version = str(event.data["name"]), str(event.data["version"])
    options = list(map(mlflow.options_of, settings.mlflow_targets))
    return await _once(
        request,
        response,
        f"mlflow {delivery}",
        lambda job: tasks.MlflowVersion(
            job=job, name=name, version=version, workspace=event.workspace, options=options
        ),
    )


@router.post(
    "/v1/hooks/generic",
    openapi_extra=bodies.documented_json(
        {
            "model_url": "https://models.example/detector/3.tflite",
            "callback_url": "https://models.example/hooks/graphopt",
            "options": {"target": "gpu"},
            "reference": "detector/3",
        }
    ),
    responses=problems.documented(errors.OriginNotAllowed),
)
async def generic_hook(request: Request, response: Response) -> HookReceipt:
    """Take an event signed by the Standard Webhooks scheme, optimize the model that it names, and call back."""
    settings = settings_of(request)
    secret = _secret(settings.hook_secret, "GRAPHOPT_HOOK_SECRET")
    body = await bodies.event(request)
    delivery = signatures.verify_standard(secret, request.headers, body)
    event = _model_event(body)
    targets.validate(event.options)
    for url in (event.model_url, event.callback_url):
        outbound.require_allowed(url, settings.allowed_origins)
    return await _once(request, response, f"generic {delivery}", lambda job: tasks.GenericEvent(job=job, event=event))
