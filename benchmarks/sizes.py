"""Other sizes of pretrained models, beside the file as it was frozen: `python -m benchmarks.sizes FOLDER`.

The folder holds minilm, distilgpt2 and resnet18, as litert-torch exports them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import harness_for
from benchmarks.full_size import TIMING_SECONDS, optimized
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.timing import Entrant

CASES = [
    ("minilm", "--shape input_ids:1x16", (1, 16)),
    ("minilm", "--shape input_ids:1x?", (1, 16)),
    ("minilm", "--shape input_ids:?x?", (1, 16)),
    ("minilm", "--shape input_ids:8x16 --pool mean --normalize", (8, 16)),
    ("distilgpt2", "--shape input_ids:1x16", (1, 16)),
    ("resnet18", "--shape 1x3x160x160", (1, 3, 160, 160)),
    ("resnet18", "--shape 4x3x224x224", (4, 3, 224, 224)),
]


def row(source, flags, shape, folder):
    """The speed-up is that for one row of the batch."""
    report, seconds, _ = optimized(source, result := folder / "result.tflite", *flags.split())
    harness = harness_for(source, folder)
    inputs = harness.original.model.graphs[0].inputs
    old, new = (Call([np.ones(sizes or value.shape, value.dtype.numpy) for value in inputs]) for sizes in (None, shape))
    entrants = [Entrant(XNNPACK, source, old), Entrant(XNNPACK, result, new)]
    before, after = harness.runner.time(entrants, harness.seconds, TIMING_SECONDS, warm=True)
    speedup = shape[0] * before.seconds / after.seconds
    return f"{source.stem:12}{flags:52}{speedup:5.2f}x {seconds:4.0f} s  {report['verification']['status']}"


if __name__ == "__main__":
    for name, flags, shape in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            print(row(Path(sys.argv[1], f"{name}.tflite"), flags, shape, Path(scratch)), flush=True)
