"""An in-house registry: fetch the model that its event names, and call it back."""

from contextlib import closing
from pathlib import Path

from api_schemas import Callback, Job, ModelEvent
from service.errors import InvalidModel, InvalidOption, RegistryRefused, Unavailable
from service.files import file_info
from service.registries import signatures
from service.registries.outbound import Outbound
from service.settings import Settings


def fetch(settings: Settings, event: ModelEvent, destination: Path) -> Path:
    with closing(Outbound(settings.allowed_origins)) as outbound:
        outbound.download(event.model_url, destination, settings.max_upload_bytes)
    if event.sha256 and (found := file_info(destination).sha256) != event.sha256:
        raise InvalidModel(f"The file at model_url has the SHA-256 {found}, not the event's.")
    return destination


def call_back(settings: Settings, event: ModelEvent, job: Job) -> None:
    if settings.hook_secret is None:
        raise InvalidOption("This worker has no GRAPHOPT_HOOK_SECRET. Give the workers the API's settings.")
    callback = Callback.model_validate(
        {"type": f"job.{job.status}", "timestamp": job.finished_at, "reference": event.reference, "data": job}
    )
    body = callback.model_dump_json().encode()
    headers = signatures.sign(settings.hook_secret, f"msg_{job.id}", body) | {"Content-Type": "application/json"}
    # As Standard Webhooks has it: any answer but a success or 410 Gone is tried again, and no redirect is followed.
    try:
        with (
            closing(Outbound(settings.allowed_origins)) as outbound,
            outbound.stream("POST", event.callback_url, (410,), content=body, headers=headers, follow_redirects=False),
        ):
            pass
    except RegistryRefused as error:
        raise Unavailable(str(error)) from error
