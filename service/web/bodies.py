"""Taking models from a request: raw under any content type, or as multipart fields."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.types import Message

from service.errors import InvalidOption, TooLarge
from service.jobs.jobs import Jobs
from service.jobs.uploads import Inbox

_CHUNK_BYTES = 1 << 20


def documented(required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Any]:
    """The request body, for OpenAPI. Multipart comes first, because that is what gives /docs its file picker."""
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": dict.fromkeys([*required, *optional], file), "required": list(required)}
    content = {"multipart/form-data": {"schema": form}}
    raw = {"application/octet-stream": {"schema": file}} if len(required) == 1 else {}
    return {"requestBody": {"required": True, "content": content | raw}}


def _limited(request: Request, limit: int) -> Request:
    refusal = TooLarge(f"The upload is over {limit:,} bytes. The operator can raise GRAPHOPT_MAX_UPLOAD_BYTES.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise refusal
        return message

    return Request(request.scope, receive)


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


@asynccontextmanager
async def received(request: Request, required: Sequence[str], optional: Sequence[str] = ()) -> AsyncIterator[Inbox]:
    jobs: Jobs = request.app.state.jobs
    request = _limited(request, request.app.state.settings.max_upload_bytes)
    content_type = request.headers.get("content-type", "").lower()
    inbox = jobs.inbox()
    try:
        if content_type.startswith("multipart/form-data") and "boundary=" in content_type:
            await _receive_form(request, inbox, [*required, *optional])
        elif len(required) == 1:
            await inbox.receive(required[0], request.stream())
        if missing := [name for name in required if name not in inbox.uploads]:
            raise InvalidOption(f"The request has no file field {missing[0]!r}. With curl, use -F {missing[0]}=@FILE.")
        yield inbox
    finally:
        if not inbox.handed_over:
            await inbox.discard()
