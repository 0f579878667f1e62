"""Cache keys: the graph's hash, the options, and everything in the environment that shapes a result."""

import hashlib
import json
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

import api_schemas
import service
from api_schemas import OptimizeOptions

_UNORDERED = ("shape", "disable", "require", "io")


@cache
def fingerprint() -> str:
    digest = hashlib.sha256(
        f"{platform.machine()} {[metadata.version(name) for name in ('ai-edge-litert', 'numpy')]}".encode()
    )
    for package in (service, api_schemas):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def result_key(model_sha256: str, samples_sha256: str | None, options: OptimizeOptions, adapter: str | None) -> str:
    canonical = options.model_dump() | {name: sorted(set(getattr(options, name))) for name in _UNORDERED}
    return hashlib.sha256(
        json.dumps([fingerprint(), adapter, model_sha256, samples_sha256, canonical]).encode()
    ).hexdigest()
