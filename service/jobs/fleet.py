"""The workers that are alive, and what each can do. Only those on a shared queue announce themselves."""

import json
import time
from collections.abc import Collection
from pathlib import Path

from api_schemas import InspectOptions, OptimizeOptions
from service.convert import table
from service.convert.tensorflow import passes
from service.jobs.keys import GPU, Environment
from service.jobs.store import Store

LEASE_SECONDS = 15
_BY_TARGET = {"gpu": GPU, "micro": "micro", "ethos-u": "ethos-u"}


class WrongWorker(Exception):
    """This worker lacks what a run needs, and another has it."""

    def __init__(self, needs: Collection[str]) -> None:
        self.needs = sorted(needs)


def needs_of(options: InspectOptions, model: Path | None = None) -> set[str]:
    """The extras and the adapter that a request uses. Without the model, those that its options show."""
    needs = {_BY_TARGET[name] for name in (options.target, *options.devices) if name in _BY_TARGET}
    needs |= table.extras_for(model, options) if model else set()
    if not isinstance(options, OptimizeOptions):
        return needs
    if options.pipeline:
        return needs - {"tensorflow"} | {passes.extra_for(options.pipeline)}
    return needs | ({"mlir"} if options.format == "mlir" else set())


def best_for(needs: set[str], environments: Collection[Environment]) -> list[Environment]:
    """Those that have the most of what is needed."""
    most = max((len(needs & each.abilities) for each in environments), default=0)
    return [each for each in environments if len(needs & each.abilities) == most]


class Fleet:
    def __init__(self, store: Store) -> None:
        self._store = store

    def announce(self, worker: str, environment: Environment) -> None:
        self._store.put("workers", worker, json.dumps(environment).encode())

    def alive(self) -> list[Environment]:
        return self._since(time.time() - LEASE_SECONDS)

    def last_seen(self) -> list[Environment]:
        """Those that are alive or, if none is, those that ended last. All earlier ones are forgotten."""
        entries = self._store.entries("workers")
        earliest = entries[0].time - LEASE_SECONDS if entries else 0
        for entry in (entry for entry in entries if entry.time < earliest):
            self._store.delete("workers", entry.name)
        return self._since(earliest)

    def _since(self, earliest: float) -> list[Environment]:
        names = (entry.name for entry in self._store.entries("workers") if entry.time >= earliest)
        announced = filter(None, (self._store.get("workers", name) for name in names))
        return [Environment(*json.loads(each)[: len(Environment._fields)]) for each in announced]

    def require_none_better(self, needs: set[str], own: Environment) -> None:
        """Raise `WrongWorker` if a live worker has more of what is needed. If none has, this one does what it can."""
        if not needs <= own.abilities and own not in best_for(needs, [own, *self.alive()]):
            raise WrongWorker(needs)
