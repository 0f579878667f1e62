"""Running a kit on this machine's CPU and GPU. The measuring page's script does the same in a browser."""

import math
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from api_schemas import Kit, KitModel, KitTensor, Measurement, Trial
from service.ir.types import Array
from service.runtimes import gpu, protocol, timing
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call, Runtime, Session
from service.runtimes.runner import Runner
from service.sandbox import Failed
from service.verify.metrics.measure import relative_norm

_RUNTIMES: dict[Literal["cpu", "gpu"], Runtime] = {"cpu": XNNPACK, "gpu": gpu.GPU_FP16}
_WARM_SECONDS, _TIMED_SECONDS, _LEAST_RUNS, _MOST_RUNS = 0.1, 0.35, 5, 10_000
_ROUNDS = 3
_TRIAL_SECONDS = 600
_LONGEST_LINE, _LONGEST_NAME = 400, 120


def measure(kit: Kit, folder: Path, device: str | None, progress: Callable[[str], object]) -> Measurement:
    """`folder` holds the kit's files."""
    trials = []
    for processor, runtime in _RUNTIMES.items():
        progress(f"both models on the {processor.upper()}")
        for model, found in zip(kit.models, _in_turns(runtime, kit.models, folder), strict=True):
            figures = {"failure": found.reason[:_LONGEST_LINE]} if isinstance(found, Failed) else found
            trials.append(Trial.model_validate({"model": model.model, "processor": processor, **figures}))
    return Measurement(
        device=(device or f"{timing.processor()}, {platform.system()}")[:_LONGEST_NAME],
        kind="native",
        runtime=f"{XNNPACK.fingerprint()}, with one CPU thread",
        adapter=gpu.adapter(),
        trials=trials,
        notes=[note[:_LONGEST_LINE] for note in kit.notes],
    )


def _in_turns(runtime: Runtime, models: Sequence[KitModel], folder: Path) -> list[dict[str, Any] | Failed]:
    """A device's speed drifts as it warms up, so the models take turns. Identical files are timed as one."""
    distinct = {model.sha256 or model.model: model for model in models}
    turns: dict[str, list[dict[str, Any]]] = {key: [] for key in distinct}
    failures: dict[str, Failed] = {}
    for turn in range(_ROUNDS):
        for key in (key for key in list(distinct)[:: -1 if turn % 2 else 1] if key not in failures):
            if isinstance(found := _figures(runtime, distinct[key], folder), Failed):
                failures[key] = found
            else:
                turns[key].append(found)
    keys = (model.sha256 or model.model for model in models)
    return [failures.get(key) or of_turns(turns[key]) for key in keys]


def of_turns(turns: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The median of each figure. What the turns' times disagree by is noise too."""
    found = {name: statistics.median(turn[name] for turn in turns) for name in ("load_ms", "latency_ms", "noise")}
    times = [turn["latency_ms"] for turn in turns]
    return turns[0] | found | {"noise": max(found["noise"], (max(times) - min(times)) / 2 / found["latency_ms"])}


def _figures(runtime: Runtime, model: KitModel, folder: Path) -> dict[str, Any] | Failed:
    if model.failure or not runtime.fingerprint():
        return Failed(model.failure or "LiteRT finds no GPU on this machine.", log="")
    outcome = Runner().call(runtime.name, partial(_trial, runtime, model, folder), _TRIAL_SECONDS)
    return outcome if isinstance(outcome, Failed) else outcome.value


def _trial(runtime: Runtime, model: KitModel, folder: Path) -> dict[str, Any]:
    inputs, expected = ([_array(each, folder) for each in side] for side in (model.inputs, model.outputs))
    input_names, output_names = ([each.name for each in side] for side in (model.inputs, model.outputs))
    call, path = Call(inputs, model.signature, input_names, output_names, expected), folder / str(model.sha256)
    # A driver caches its shaders, which would favour whichever model comes second. So the first load does not count.
    protocol.run(runtime.load(path), call)
    began = time.perf_counter()
    outputs = protocol.run(session := runtime.load(path), call)
    loaded = time.perf_counter()
    error = max(map(_error, model.outputs, expected, outputs), default=0)
    _runs(session, _WARM_SECONDS, 1)
    low, median, high = statistics.quantiles(_runs(session, _TIMED_SECONDS, _LEAST_RUNS))
    return {
        "load_ms": (loaded - began) * 1e3,
        "latency_ms": median * 1e3,
        "noise": (high - low) / 2 / median,
        "fully_accelerated": None if runtime is XNNPACK else session.is_whole,
        "error": error if math.isfinite(error) else None,
    }


def _array(tensor: KitTensor, folder: Path) -> Array:
    return np.fromfile(folder / tensor.sha256, tensor.dtype).reshape(tensor.shape)


def _error(tensor: KitTensor, want: Array, got: Array) -> float:
    if tensor.zero_point is None or want.dtype.kind in "fc":
        return relative_norm(want, got)
    return relative_norm(*(array.astype(np.float64) - tensor.zero_point for array in (want, got)))


def _runs(session: Session, seconds: float, least: int) -> list[float]:
    """A GPU has finished only once its outputs are read."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or (time.perf_counter() < deadline and len(times) < _MOST_RUNS):
        began = time.perf_counter()
        session.invoke()
        session.read()
        times.append(time.perf_counter() - began)
    return times
