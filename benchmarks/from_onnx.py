"""graphopt beside onnx2tf: `python -m benchmarks.from_onnx MODELS OR FOLDERS`.

Each runs as a command, and graphopt also as a request to a running service. graphopt checks its result, and onnx2tf
does not. A model counts as converted if the result agrees with ONNX Runtime in either layout. onnx2tf gives images
their channels last, so graphopt runs with io=nhwc. The first sample in NAME.npz, beside NAME.onnx, is the input.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import onnxruntime

from benchmarks.common import MEMORY_BYTES, ROOT, models_in, seconds
from service.convert.onnx import external
from service.formats import tflite
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from service.runtimes.timing import Entrant
from service.sandbox import Failed
from service.verify.metrics.measure import relative_norm
from tests.servers import serving

ONNX2TF = Path(os.environ.get("ONNX2TF", ROOT / ".cache/onnx2tf/bin/onnx2tf"))
GRAPHOPT = Path(sys.executable).with_name("graphopt")
SECONDS, TOLERANCE = 300, 1e-3
TOOLS = ("graphopt", "its service", "onnx2tf")


class Conversion(NamedTuple):
    seconds: float
    path: Path
    call: Call | None
    """One on which the result is right, if there is one."""


def reference(source):
    """One set of inputs, and what ONNX Runtime makes of it."""
    session, random = onnxruntime.InferenceSession(source), np.random.default_rng(0)
    samples = source.with_suffix(".npz")

    def array(info):
        if samples.exists():
            return np.load(samples)[info.name][0]
        shape = [size if isinstance(size, int) else 1 for size in info.shape]
        return random.integers(0, 16, shape) if "int" in info.type else random.standard_normal(shape, np.float32)

    inputs = {info.name: array(info) for info in session.get_inputs()}
    return list(inputs.values()), session.run(None, inputs)


def layouts(array):
    return [array, np.ascontiguousarray(np.moveaxis(array, 1, -1))] if array.ndim > 2 else [array, array]


def right_call(path, inputs, expected):
    def agrees(want, got):
        return any(each.shape == got.shape and relative_norm(each, got) < TOLERANCE for each in layouts(want))

    types = [value.dtype.numpy for value in tflite.read(path).graphs[0].inputs]
    for arrays in zip(*(layouts(array.astype(dtype)) for array, dtype in zip(inputs, types, strict=True)), strict=True):
        run = Runner(MEMORY_BYTES).run(XNNPACK, path, [call := Call(list(arrays))], SECONDS)
        if not isinstance(run, Failed) and all(any(agrees(want, got) for got in run.outputs[0]) for want in expected):
            return call
    return None


def run(*command):
    # onnx2tf starts the other programs of its environment by name.
    environment = os.environ | {"PATH": f"{ONNX2TF.parent}{os.pathsep}{os.environ['PATH']}"}
    limits = ["timeout", "-s", "KILL", str(SECONDS), "prlimit", f"--data={2 * MEMORY_BYTES}"]
    subprocess.run([*limits, *command], capture_output=True, check=False, env=environment)


def request(client, source, path):
    whole = external.packed(source, partial(external.beside, source), path.with_suffix(".zip"))
    with whole.open("rb") as file:
        answer = client.post("/v1/optimize?io=nhwc", content=file, timeout=SECONDS)
    if answer.is_success:
        path.write_bytes(answer.content)


def measured(client, source, folder):
    """Each tool's conversion, and how many times as fast graphopt's result runs."""
    # onnx2tf overwrites its input with a simplified model.
    for path in source.parent.glob(f"{source.name}*"):
        shutil.copyfile(path, folder / path.name)
    given, paths = reference(source), [folder / "command", folder / "service", folder / f"{source.stem}_float32.tflite"]
    durations = [
        seconds(run, GRAPHOPT, "optimize", source, "--io", "nhwc", "-o", paths[0]),
        seconds(request, client, source, paths[1]),
        seconds(run, ONNX2TF, "-n", "-i", folder / source.name, "-o", folder),
    ]
    calls = [right_call(path, *given) if path.exists() else None for path in paths]
    found = list(map(Conversion, durations, paths, calls))
    entrants = [Entrant(XNNPACK, each.path, each.call) for each in (found[0], found[2]) if each.call]
    times = Runner(MEMORY_BYTES).time(entrants, SECONDS, 2, True) if len(entrants) == 2 else None
    return found, times[1].seconds / times[0].seconds if isinstance(times, list) else None


def main(client, places):
    rows = []
    print(f"{'seconds to convert':28}{''.join(f'{name:>14}' for name in TOOLS)}{'result':>10}")
    for source in models_in(places, ".onnx"):
        with tempfile.TemporaryDirectory() as folder:
            found, speedup = measured(client, source, Path(folder))
        rows.append((found, speedup))
        cells = "".join(f"{each.seconds:14.1f}" if each.call else f"{'failed':>14}" for each in found)
        print(f"{source.stem:28}{cells}{f'{speedup:.2f}x' if speedup else '-':>10}", flush=True)
    common = [found for found, _ in rows if all(each.call for each in found)]
    for at, name in enumerate(TOOLS):
        right, total = sum(bool(found[at].call) for found, _ in rows), sum(found[at].seconds for found in common)
        print(f"{name:12} converted {right} of {len(rows)}; {total:.1f} s for the {len(common)} that all converted")
    if speedups := [speedup for _, speedup in rows if speedup]:
        print(f"graphopt's results run {geometric_mean(speedups):.2f}x as fast, and {min(speedups):.2f}x at worst")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, serving(data, 1, log_level="error") as service:
        main(service, sys.argv[1:])
