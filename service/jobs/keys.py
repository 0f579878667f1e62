"""Result keys: a task's identity, and everything about a worker that shapes a result."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import api_schemas
import service
from service import extras
from service.jobs.tasks import Optimize
from service.runtimes import gpu
from service.runtimes.timing import processor

GPU = "gpu"


class Environment(NamedTuple):
    fingerprint: str
    adapter: str | None
    extras: str = ""
    """The names of those that are installed, separated by spaces."""

    @property
    def abilities(self) -> frozenset[str]:
        return frozenset([*self.extras.split(), *[GPU] * bool(self.adapter)])

    def result_key(self, task: Optimize) -> str:
        """The adapter always counts, since a graph's own pins can bring in the GPU whatever the options say."""
        return hashlib.sha256(f"{self.fingerprint} {self.adapter} {task.identity()}".encode()).hexdigest()


@cache
def environment() -> Environment:
    """This process's. Only a worker calls it, as it tries the GPU driver."""
    releases = [*map(metadata.version, ("ai-edge-litert", "numpy")), *extras.releases()]
    digest = hashlib.sha256(f"{processor()} {releases}".encode())
    for package in (service, api_schemas):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return Environment(digest.hexdigest(), gpu.adapter(), " ".join(extras.installed()))
