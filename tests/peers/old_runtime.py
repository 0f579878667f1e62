"""Running a file on a real old release of TensorFlow Lite, in the environment that OLD_RUNTIMES holds for it."""

import os
import subprocess
from pathlib import Path

import numpy as np

from service.formats import tflite
from tests.conftest import need
from tests.graphs import SECONDS, random_inputs, run

RELEASES = ("2.9", "2.14")


def python_of(release):
    python = Path(os.environ.get("OLD_RUNTIMES", ""), f"litert-{release}/bin/python")
    need(python.exists(), f"tflite-runtime {release} in $OLD_RUNTIMES/litert-{release}")
    return python


def error_on(release, path):
    """The largest relative distance of an output from today's LiteRT, or infinity if the file does not run."""
    feed, data = random_inputs(tflite.read(path), 0), path.read_bytes()
    inputs, outputs = path.with_name("inputs.npz"), path.with_name("outputs.npz")
    np.savez(inputs, *feed)
    command = [python_of(release), Path(__file__).with_name("run_on_old_runtime.py"), path, inputs, outputs]
    if subprocess.run(command, timeout=SECONDS, check=False).returncode:
        return np.inf
    pairs = zip(run(data, [feed], xnnpack=True)[0], np.load(outputs).values(), strict=True)
    return max(np.linalg.norm(want.astype(float) - got) / np.linalg.norm(want.astype(float)) for want, got in pairs)
