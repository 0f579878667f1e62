"""What the benchmarks share."""

import os
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from service.formats import tflite
from service.runtimes.runner import Runner
from service.verify.harness import Harness

MEMORY_BYTES = 4 << 30
ROOT = Path(__file__).parent.parent
PEER = [os.environ.get("PEER_PYTHON", ROOT / ".cache/extras/bin/python"), ROOT / "benchmarks/peer.py"]


def models_in(places, suffix=".tflite"):
    """The files, and the models in the folders; without any, the bundled examples."""
    places = list(map(Path, places)) or [ROOT / "examples"]
    return [path for place in places for path in (sorted(place.glob(f"*{suffix}")) if place.is_dir() else [place])]


def harness_for(path, folder, samples=None):
    """What runs and times the model in `path`, and other forms of it, under limits."""
    return Harness.of(Runner(MEMORY_BYTES), opened(path), folder, samples)


def opened(path):
    return tflite.ModelFile(tflite.read(path), path)


def seconds(function, *args, **options):
    started = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - started
