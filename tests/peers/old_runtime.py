"""Running files on a real old release of TensorFlow Lite, in the environment that OLD_RUNTIMES holds for it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from service.formats import tflite
from tests.conftest import need
from tests.graphs import random_inputs

RELEASES = ("2.9", "2.14")


def python_of(release):
    python = Path(os.environ.get("OLD_RUNTIMES", ""), f"litert-{release}/bin/python")
    need(python.exists(), f"tflite-runtime {release} in $OLD_RUNTIMES/litert-{release}")
    return python


def outputs_on(python, paths):
    """For each file, its outputs with XNNPACK and then without, or None if it does not run both ways."""
    results = [Path(f"{path}.out.npz") for path in paths]
    for result in results:
        result.unlink(missing_ok=True)
    subprocess.run([python, Path(__file__).with_name("run_on_old_runtime.py"), *paths], check=True)
    return [list(np.load(result).values()) if result.exists() else None for result in results]


def _distance(want, got):
    if want.shape != got.shape:
        return np.inf
    want, got = (np.nan_to_num(array.astype(float), nan=-1, posinf=1, neginf=-1) for array in (want, got))
    return np.linalg.norm(want - got) / (np.linalg.norm(want) or 1)


def errors_on(releases, paths):
    """For each release and each file that runs today, the largest relative distance of an output from today's LiteRT.

    It is infinite if the file does not run on that release.
    """
    pythons = {release: python_of(release) for release in releases}
    for path in paths:
        np.savez(f"{path}.in.npz", *random_inputs(tflite.read(path), 0))
    today = {path: found for path, found in zip(paths, outputs_on(sys.executable, paths), strict=True) if found}
    return {
        release: {
            path: max(map(_distance, today[path], found)) if found else np.inf
            for path, found in zip(today, outputs_on(python, list(today)), strict=True)
        }
        for release, python in pythons.items()
    }


def error_on(release, path):
    return errors_on([release], [path])[release][path]
