"""Pretrained models beside the converter's optimizer: `python -m benchmarks.full_size [MODELS OR FOLDERS]`.

Each model is optimized by the command as it comes, with `--tune`, and with `--take` if its report hints at that.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import PEER, harness_for, models_in, opened
from service import sandbox
from service.engine.layer_times import layer_times
from service.formats import tflite
from service.ir.cost import multiply_adds
from service.runtimes.litert import XNNPACK

TIMING_SECONDS = 8
COLUMNS = ("speed-up", "size", "multiply-adds", "in products", "seconds", "peak MB", "check")


def optimized(source, result, *flags):
    """The command's report, its seconds, and the megabytes that its largest process held."""
    report, started = result.with_suffix(".json"), time.perf_counter()
    command = [sys.executable, "-m", "service", "optimize", source, "-o", result, "--report", report, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(report.read_text()), time.perf_counter() - started, usage.ru_maxrss / 1024


def share_in_products(path, folder):
    """The share of its ops' time that goes to convolutions and matrix products."""
    harness = harness_for(path, folder)
    times = layer_times(harness, harness.original.model)
    return sum(took for op, took in times.items() if multiply_adds(op)) / sum(times.values()) if times else None


def work(path):
    return sum(map(multiply_adds, tflite.read(path).ops()))


def figures(source, result, folder):
    times = harness_for(source, folder).time(XNNPACK, [opened(source), opened(result)], TIMING_SECONDS)
    share = share_in_products(result, folder)
    return [
        "-" if isinstance(times, sandbox.Failed) else f"{times[0].seconds / times[1].seconds:.2f}",
        f"{result.stat().st_size / source.stat().st_size:.2f}",
        f"{work(result) / max(work(source), 1):.2f}",
        "-" if share is None else f"{share:.0%}",
    ]


def rows(source, folder):
    result = folder / "result.tflite"
    peer = subprocess.run([*PEER, source, result], capture_output=True, timeout=600, check=False)
    yield "converter", ["fails"] if peer.returncode else figures(source, result, folder)
    options = ["", "tune"]
    for option in options:
        report, seconds, megabytes = optimized(source, result, *([f"--{option}"] if option else []))
        costs = [f"{seconds:.0f}", f"{megabytes:.0f}", report["verification"]["status"]]
        yield option or "graphopt", [*figures(source, result, folder), *costs]
        if not option:
            options += [hint["option"] for hint in report["hints"] if hint["option"].startswith("take=")]


def main(places):
    print(f"{'':44}" + "".join(f"{column:>14}" for column in COLUMNS))
    for source in models_in(places):
        with tempfile.TemporaryDirectory() as folder:
            for name, cells in rows(source, Path(folder)):
                print(f"{source.stem:20}{name:24}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
