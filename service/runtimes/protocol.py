"""What every runtime offers. Loading and running may crash or hang, so both belong in the sandbox."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from service.ir.graph import Model, Signature, Value
from service.ir.types import Array

Outputs = list[list[Array]]
"""The outputs of each call in a sequence of calls."""

_LEAST_ROUNDS = 3
# Where a model's memory lands moves its time by several percent, so small ones are loaded more than once.
_LOADS = 4
_SMALL_FILE = 32 << 20


@dataclass(frozen=True)
class Call:
    """One run of the main graph or, with `signature`, of that signature."""

    inputs: Sequence[Array]
    signature: str | None = None
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    output_templates: Sequence[Array] = ()
    """These have the outputs' types and shapes, for a runtime that cannot tell them itself."""

    @staticmethod
    def of(signature: Signature, arrays: Sequence[Array]) -> "Call":
        """The arrays must be in the order of the signature's inputs."""
        inputs, outputs = ([name for name, _ in side] for side in (signature.inputs, signature.outputs))
        return Call(arrays, signature.key, inputs, outputs)

    def input_values(self, model: Model) -> list[Value]:
        signature = self._signature_in(model)
        return [value for _, value in signature.inputs] if signature else model.graphs[0].inputs

    def output_values(self, model: Model) -> list[Value]:
        signature = self._signature_in(model)
        return [value for _, value in signature.outputs] if signature else model.graphs[0].outputs

    def _signature_in(self, model: Model) -> Signature | None:
        return next((signature for signature in model.signatures if signature.key == self.signature), None)


class Session(Protocol):
    """A model that a runtime has loaded. Calls share its state."""

    @property
    def is_whole(self) -> bool:
        """Whether the runtime runs every op itself, and leaves none to a fallback."""

    def feed(self, call: Call) -> None: ...

    def invoke(self) -> None: ...

    def read(self) -> list[Array]: ...


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """The words that a report uses for it, in the middle of a sentence."""

    def fingerprint(self) -> str | None:
        """The release or the device that answers on this machine, or None if nothing does."""

    def load(self, path: Path) -> Session: ...


def run(session: Session, call: Call) -> list[Array]:
    session.feed(call)
    session.invoke()
    return session.read()


def best_times(runtime: Runtime, entrants: Sequence[tuple[Path, Call]], seconds: float) -> list[float]:
    """The shortest time that each file takes for its call, when all are run in turns for about `seconds`."""
    loads = _LOADS if max(path.stat().st_size for path, _ in entrants) <= _SMALL_FILE else 1
    loaded = [(index, runtime.load(path), call) for _ in range(loads) for index, (path, call) in enumerate(entrants)]
    best = [float("inf")] * len(entrants)
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for index, session, call in loaded:
            # The first run brings the model back into the processor's caches.
            for _ in range(2):
                session.feed(call)
                started = time.perf_counter()
                session.invoke()
                best[index] = min(best[index], time.perf_counter() - started)
    return best
