"""graphopt beside the converter's optimizer: `python -m benchmarks.quality [MODELS OR FOLDERS]`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from api_schemas import OptimizeOptions
from benchmarks.common import PEER, harness_for, models_in, opened, seconds
from service.formats import tflite
from service.optimize import optimize
from service.runtimes.litert import XNNPACK
from service.sandbox import Failed

# Shorter runs measure the call, not the graph.
SHORTEST_TIMED = 50e-6


def op_count(path):
    return sum(len(graph.ops) for graph in tflite.read(path).graphs)


def measured(source, folder):
    """A model's figures, each as (graphopt, peer). A model that the peer fails on counts as unchanged by it."""
    ours, theirs = folder / "ours.tflite", folder / "theirs.tflite"
    unchecked = seconds(optimize, source, ours, OptimizeOptions(verify=False))
    checked = seconds(optimize, source, ours, OptimizeOptions())
    peer = subprocess.run([*PEER, source, theirs], capture_output=True, text=True, timeout=120, check=False)
    results = [ours, source if peer.returncode else theirs]
    harness = harness_for(source, folder)
    times = harness.time(XNNPACK, list(map(opened, [source, *results])))
    if isinstance(times, Failed):
        times = harness.time(XNNPACK, list(map(opened, [source, ours, source])))
    timed = not isinstance(times, Failed) and times[0].seconds > SHORTEST_TIMED
    return {
        "ops": op_count(source),
        "left": list(map(op_count, results)),
        "speedup": [times[0].seconds / time.seconds for time in times[1:]] if timed else None,
        "seconds": [unchecked, None if peer.returncode else float(peer.stdout.split()[-1])],
        "checked": checked,
    }


def main(places):
    rows = []
    print(f"{'graphopt / converter':36}{'ops':>6}{'left':>14}{'speed-up':>14}")
    for source in models_in(places):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row := measured(source, Path(folder)))
        speedup = "{:.2f} / {:.2f}".format(*row["speedup"]) if row["speedup"] else "-"
        print(f"{source.stem:36}{row['ops']:6}{'{} / {}'.format(*row['left']):>14}{speedup:>14}", flush=True)
    for side, name in enumerate(("graphopt", "converter")):
        left = sum(row["left"][side] for row in rows) / sum(row["ops"] for row in rows)
        speedups = sorted((row["speedup"][side] for row in rows if row["speedup"]), reverse=True) or [1]
        times = [row["seconds"][side] for row in rows if row["seconds"][side] is not None]
        print(
            f"{name:10} ops left {left:.3f}; speed-up {geometric_mean(speedups):.3f} on {len(speedups)} timed models, "
            f"{geometric_mean(speedups[: max(len(speedups) // 3, 1)]):.3f} on the best third; "
            f"median time to optimize {median(times) * 1000:.0f} ms; failed on {len(rows) - len(times)}"
        )
    print(f"graphopt with its check: median {median(row['checked'] for row in rows) * 1000:.0f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
