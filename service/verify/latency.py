"""Timing models against each other on LiteRT."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from service import sandbox
from service.ir.graph import Model
from service.ir.types import Array
from service.verify import inputs, litert

_LEAST_ROUNDS = 3
# Where a model's memory lands moves its time by several percent, so small ones are loaded more than once.
_LOADS = 4
_SMALL_FILE = 32 << 20


def _best_times(paths: Sequence[Path], arrays: Sequence[Array], seconds: float) -> list[float]:
    loads = _LOADS if max(path.stat().st_size for path in paths) <= _SMALL_FILE else 1
    loaded = [(index, litert.load(path, xnnpack=True)) for _ in range(loads) for index, path in enumerate(paths)]
    best = [float("inf")] * len(paths)
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for index, interpreter in loaded:
            # The first run brings the model back into the processor's caches.
            for _ in range(2):
                litert.feed(interpreter, arrays)
                started = time.perf_counter()
                interpreter.invoke()
                best[index] = min(best[index], time.perf_counter() - started)
    return best


def measure(model: Model, paths: Sequence[Path], limits: sandbox.Limits, seconds: float = 1) -> list[float] | str:
    """The best single-thread XNNPACK time of each file, all with `model`'s inputs, in turns; or why there is none."""
    fed = model.graphs[0].inputs
    if not inputs.can_feed_all(fed):
        return "its inputs are too large, or of a type that cannot be made up"
    arrays = [inputs.generated(value, inputs.Style.NORMAL, grown=False) for value in fed]
    longer = sandbox.Limits(limits.seconds * len(paths) + seconds, limits.memory_bytes)
    outcome = sandbox.run(partial(_best_times, paths, arrays, seconds), longer)
    return outcome.reason if isinstance(outcome, sandbox.Failed) else outcome.value
