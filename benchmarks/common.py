"""What the benchmarks share."""

import os
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

ROOT = Path(__file__).parent.parent
PEER = [os.environ.get("PEER_PYTHON", ROOT / ".cache/extras/bin/python"), ROOT / "benchmarks/peer.py"]


def models_in(places):
    """The files, and the models in the folders; without any, the bundled examples."""
    places = list(map(Path, places)) or [ROOT / "examples"]
    return [path for place in places for path in (sorted(place.glob("*.tflite")) if place.is_dir() else [place])]


def seconds(function, *args, **options):
    started = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - started
