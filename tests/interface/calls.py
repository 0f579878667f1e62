"""Calling files by their signatures, without the product's own checker."""

import numpy as np

from service.formats import tflite
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from service.sandbox import Failed
from tests.graphs import MEMORY_BYTES, SECONDS


def called(path, *arrays, signature=0):
    """The outputs, or why the model does not run."""
    call = Call.of(tflite.read(path).signatures[signature], arrays)
    outcome = Runner(MEMORY_BYTES).run(XNNPACK, path, [call], SECONDS)
    return outcome if isinstance(outcome, Failed) else outcome.outputs[0]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def close(got, want, tolerance=1e-4):
    return all(a.shape == b.shape and np.allclose(a, b, tolerance, tolerance) for a, b in zip(got, want, strict=True))
