"""A stored result in the form that the caller asked for."""

import asyncio
import tempfile
import zipfile
from pathlib import Path

from fastapi import Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from service.jobs import work
from service.jobs.index import Record
from service.jobs.jobs import Jobs

MODEL, JSON, ZIP = "application/octet-stream", "application/json", "application/zip"
TEXT_TYPES = {"json": JSON, "text": "text/plain", "dot": "text/vnd.graphviz"}


class _File(FileResponse):
    chunk_size = 1 << 20


def preferred(accept: str) -> str:
    """The model, unless the caller ranks JSON or a zip above it. HTTP libraries list JSON beside */* unasked."""
    weights: dict[str, float] = {}
    for entry in accept.lower().replace(" ", "").split(","):
        media_type, _, weight = entry.partition(";q=")
        weights[media_type.partition(";")[0]] = float(weight) if weight.replace(".", "", 1).isdecimal() else 1
    weights.setdefault(MODEL, weights.get("*/*", 0))
    return max((MODEL, JSON, ZIP), key=lambda media_type: weights.get(media_type, 0))


def _bundle(record: Record, model: Path) -> Path:
    with tempfile.NamedTemporaryFile(delete=False) as file, zipfile.ZipFile(file, "w") as archive:
        archive.write(model, "model.tflite")
        archive.writestr("report.json", record.result_json, zipfile.ZIP_DEFLATED)
        archive.writestr("diff.txt", work.stored_diff(record, "text"), zipfile.ZIP_DEFLATED)
    return Path(file.name)


async def answer(jobs: Jobs, record: Record, media_type: str, headers: dict[str, str]) -> Response:
    model = jobs.blobs.path(record.model_sha256)
    headers = headers | {"Link": f'</v1/results/{record.key}>; rel="describedby"'}
    if media_type == JSON:
        return Response(record.result_json, media_type=JSON, headers=headers | {"ETag": f'W/"{record.key}"'})
    if media_type == ZIP:
        bundle = await asyncio.to_thread(_bundle, record, model)
        headers |= {"ETag": f'W/"{record.key}-zip"'}
        return _File(bundle, 200, headers, ZIP, BackgroundTask(bundle.unlink), "result.zip")
    return _File(model, 200, headers | {"ETag": f'"{record.model_sha256}"'}, MODEL, filename="model.tflite")
