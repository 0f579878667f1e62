"""What runs inside a worker process. Answers leave it serialized, so that the event loop only passes bytes on."""

import hashlib
import secrets
import signal
from pathlib import Path
from typing import Literal

from api_schemas import InspectOptions, OptimizeOptions, Result
from service import inspection, sandbox
from service.diff import render
from service.jobs.blobs import BlobStore
from service.jobs.index import Record
from service.optimize import optimize
from service.verify import litert

DiffFormat = Literal["json", "text", "dot"]
InspectFormat = Literal["json", "text"]


def start(memory_bytes: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sandbox.confine(memory_bytes)
    litert.warm_up()


def run_optimize(
    key: str, model: Path, samples: Path | None, options: OptimizeOptions, blobs: BlobStore, memory_bytes: int
) -> Record:
    made = model.with_name("optimized.tflite")
    result = optimize(model, made, options, samples, memory_bytes=memory_bytes)
    # Under a key that no request leads to, the result can be fetched and is never a hit.
    result.key = (
        key if result.reproducible and not options.benchmark else hashlib.sha256(secrets.token_bytes()).hexdigest()
    )
    blobs.adopt(made, result.model.sha256)
    return Record(result.key, result.model.sha256, result.model.bytes, result.model_dump_json().encode())


def run_inspect(model: Path, options: InspectOptions, form: InspectFormat) -> str:
    return (
        inspection.listing(model, options) if form == "text" else inspection.inspect(model, options).model_dump_json()
    )


def run_diff(before: Path, after: Path, form: DiffFormat) -> str:
    return render.FORMS[form](inspection.compare(before, after))


def stored_diff(record: Record, form: DiffFormat) -> str:
    return render.FORMS[form](Result.model_validate_json(record.result_json).diff)
