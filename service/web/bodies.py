"""Taking models from a request: raw under any content type, or as multipart fields."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile

from service.errors import (
    BadRequest,
    CannotConvert,
    InvalidModel,
    InvalidOption,
    JobDied,
    MissingExtra,
    QueueFull,
    TooLarge,
    UnsafeGraph,
    UnsupportedEncoding,
    UploadStalled,
)
from service.jobs.uploads import Inbox
from service.web import streams
from service.web.state import jobs_of, settings_of

ERRORS = (
    BadRequest,
    InvalidModel,
    CannotConvert,
    UnsafeGraph,
    MissingExtra,
    InvalidOption,
    TooLarge,
    UploadStalled,
    UnsupportedEncoding,
    JobDied,
    QueueFull,
)
_Body = TypeVar("_Body", bound=BaseModel)
_CHUNK_BYTES = 1 << 20
_MOST_EVENT_BYTES = 1 << 20


def documented(required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Any]:
    """The request body, for OpenAPI. Multipart comes first, because that is what gives /docs its file picker."""
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": dict.fromkeys([*required, *optional], file), "required": list(required)}
    content = {"multipart/form-data": {"schema": form}}
    raw = {"application/octet-stream": {"schema": file}} if len(required) == 1 else {}
    return {"requestBody": {"required": True, "content": content | raw}}


def documented_json(example: dict[str, Any]) -> dict[str, Any]:
    content = {"application/json": {"schema": {"type": "object"}, "example": example}}
    return {"requestBody": {"required": True, "content": content}}


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(_CHUNK_BYTES):
        yield chunk


async def _receive_form(request: Request, inbox: Inbox, names: Sequence[str]) -> None:
    async with request.form(max_files=len(names) + 1, max_fields=8) as form:
        for name, part in form.multi_items():
            if name not in names or name in inbox.uploads:
                raise InvalidOption(
                    f"The form has a field {name!r} too many. It takes: {', '.join(names)}. Options go in the query."
                )
            if isinstance(part, UploadFile) and (part.size or part.filename):
                await inbox.receive(name, _chunks(part))
            elif isinstance(part, str) and part:
                raise InvalidOption(f"The field {name!r} is text, not a file. With curl, use -F {name}=@FILE.")


async def small(request: Request, limit: int, cure: str) -> bytes:
    return await streams.guarded(request, limit, cure, settings_of(request).upload_idle_seconds).body()


async def event(request: Request) -> bytes:
    return await small(request, _MOST_EVENT_BYTES, "An event names a model; it does not hold it.")


def parsed(kind: type[_Body], body: bytes) -> _Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise InvalidOption.from_validation(error.errors()) from error


@asynccontextmanager
async def received(
    request: Request, required: Sequence[str], optional: Sequence[str] = (), hashes: Mapping[str, str | None] = {}
) -> AsyncIterator[Inbox]:
    """A file whose hash the caller gives may be left out."""
    settings, cure = settings_of(request), "The operator can raise GRAPHOPT_MAX_UPLOAD_BYTES."
    limited = streams.guarded(request, settings.max_upload_bytes, cure, settings.upload_idle_seconds)
    with jobs_of(request).inbox() as inbox:
        if streams.boundary_of(request):
            await _receive_form(limited, inbox, [*required, *optional])
        elif len(required) == 1:
            await inbox.receive(required[0], limited.stream())
        for name, sha256 in hashes.items():
            if sha256:
                inbox.expect(name, sha256)
        if missing := [name for name in required if name not in inbox.files]:
            raise InvalidOption(f"The request has no file field {missing[0]!r}. With curl, use -F {missing[0]}=@FILE.")
        yield inbox
