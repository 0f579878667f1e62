"""A stored result in the form that the caller asked for."""

import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from typing import BinaryIO

from anyio.to_thread import run_sync
from fastapi import Response
from fastapi.responses import StreamingResponse

from api_schemas import Job, Result
from service.errors import InvalidOption
from service.formats import bundle, c_array
from service.jobs.jobs import Content, Held
from service.jobs.records import under_prefix
from service.jobs.results import Record
from service.report.diff import render
from service.web import proxies

MODEL, JSON, ZIP = "application/octet-stream", "application/json", "application/zip"
C_SOURCE = "text/x-c"
TEXT_TYPES = {
    "json": JSON,
    "text": "text/plain",
    "dot": "text/vnd.graphviz",
    "markdown": "text/markdown",
    "html": "text/html",
}
BINARY = {"schema": {"type": "string", "format": "binary"}}
RESULT_FORMS = {"model": Result, "content": {MODEL: BINARY, ZIP: BINARY}}
_CHUNK_BYTES = 1 << 20


def preferred(accept: str) -> str:
    """The model, unless the caller ranks JSON or a zip above it. HTTP libraries list JSON beside */* unasked."""
    weights: dict[str, float] = {}
    for entry in accept.lower().replace(" ", "").split(","):
        media_type, _, weight = entry.partition(";q=")
        weights[media_type.partition(";")[0]] = float(weight) if weight.replace(".", "", 1).isdecimal() else 1
    weights.setdefault(MODEL, weights.get("*/*", 0))
    return max((MODEL, JSON, ZIP), key=lambda media_type: weights.get(media_type, 0))


async def _chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        while chunk := await run_sync(file.read, _CHUNK_BYTES):
            yield chunk


def of_content(content: Content, media_type: str, headers: dict[str, str]) -> Response:
    if isinstance(content, bytes):
        return Response(content, 200, headers, media_type)
    size = os.fstat(content.fileno()).st_size
    return StreamingResponse(_chunks(content), 200, headers | {"Content-Length": str(size)}, media_type)


def _file_name(content: Content) -> str:
    head = content[:8] if isinstance(content, bytes) else os.pread(content.fileno(), 8, 0)
    return "model.tflite" if head[4:] == b"TFL3" else "model.task" if head.startswith(bundle.STARTS) else "model.mlir"


def _zipped(held: Held) -> BinaryIO:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the answer closes it)
    with closing(held), zipfile.ZipFile(file, "w") as archive:
        is_large = held.record.model.bytes > zipfile.ZIP64_LIMIT
        with archive.open(_file_name(held.content), "w", force_zip64=is_large) as entry:
            entry.write(held.content) if isinstance(held.content, bytes) else shutil.copyfileobj(held.content, entry)
        archive.writestr("report.json", held.record.result_json, zipfile.ZIP_DEFLATED)
        archive.writestr("diff.txt", render.as_text(held.record.result().diff), zipfile.ZIP_DEFLATED)
    file.seek(0)
    return file


def _link(key: str) -> dict[str, str]:
    return {"Link": f'<{proxies.public(f"/v1/results/{key}")}>; rel="describedby"'}


def of_report(record: Record, headers: dict[str, str]) -> Response:
    return Response(record.result_json, 200, headers | _link(record.key) | {"ETag": f'W/"{record.key}"'}, JSON)


async def of_result(held: Held, media_type: str, headers: dict[str, str]) -> Response:
    record = held.record
    if media_type == JSON:
        held.close()
        return of_report(record, headers)
    content, name, tag = (
        (await run_sync(_zipped, held), "result.zip", f'W/"{record.key}-zip"')
        if media_type == ZIP
        else (held.content, _file_name(held.content), f'"{record.model.sha256}"')
    )
    named = {"ETag": tag, "Content-Disposition": f'attachment; filename="{name}"'}
    return of_content(content, media_type, headers | _link(record.key) | named)


def as_c_array(held: Held) -> Response:
    result = held.record.result()
    if result.format != "tflite":
        held.close()
        raise InvalidOption(f"format=c is for a .tflite, and this result is a .{result.format} file. Leave it out.")

    def pieces() -> Iterator[str]:
        with closing(held):
            file = io.BytesIO(held.content) if isinstance(held.content, bytes) else held.content
            yield from c_array.source(file, "model", result)

    return StreamingResponse(pieces(), 200, {"Content-Disposition": 'attachment; filename="model.cc"'}, C_SOURCE)


def located(job: Job) -> Job:
    return under_prefix(job, proxies.public(""))


def of_job(job: Job, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    link = _link(job.results[0].key) if job.results else {}
    return Response(
        located(job).model_dump_json(), status, (headers or {}) | link | {"Cache-Control": "no-store"}, JSON
    )
