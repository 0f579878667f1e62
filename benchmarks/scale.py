"""How graphopt grows with its input, with the check off: `python -m benchmarks.scale [MODEL]`."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import PEER, ROOT, models_in, seconds
from service.formats import tflite
from tests.graphs import GraphMaker

ROUNDS = 7
COMMAND = [sys.executable, "-m", "service", "optimize", "--no-verify", "--quiet"]


def deep_model(ops):
    """Residual blocks in the way that exporters leave them, so that most families of rules have work."""
    g = GraphMaker()
    x = g.input(1, 4, 6, 6)
    while len(g.ops) < ops:
        y = g.transpose(g.conv(g.transpose(x, [0, 2, 3, 1]), 4), [0, 3, 1, 2])
        y = g.relu(g.add(g.mul(y, g.weights(4, 1, 1)), g.weights(4, 1, 1)))
        y = g.reshape(g.dense(g.reshape(y, [24, 6]), 6), [1, 4, 6, 6])
        x = g.add(x, g.mul(y, g.logistic(y)))
    return g.model(x)


def heavy_model(layers=16, width=4096):
    """1 GiB of weights, every one of which is rewritten."""
    g = GraphMaker()
    x = g.input(1, width)
    for _ in range(layers):
        weights = g.random.standard_normal((width, width), np.float32)
        x = g.tanh(g.mul(g.fully_connected(x, weights, None), g.weights(width)))
    return g.model(x)


def peak_bytes(command):
    """Resident memory, mapped files included."""
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    assert status == 0
    return usage.ru_maxrss * 1024


def best_seconds(*commands, rounds=ROUNDS):
    times = [
        [seconds(subprocess.run, each, check=True, capture_output=True) for each in commands] for _ in range(rounds)
    ]
    return map(min, zip(*times, strict=True))


def main(places, folder):
    # An installed package has its bytecode, as the peer does.
    compileall.compile_dir(ROOT / "service", quiet=1)
    compileall.compile_dir(ROOT / "api_schemas", quiet=1)
    out = folder / "out.tflite"
    for model in models_in(places):
        ours, theirs = best_seconds([*COMMAND, model, "-o", out], [*PEER, model, out])
        print(f"cold start on {model.stem}: {ours:.2f} s, converter {theirs:.2f} s: {ours / theirs:.2f}x")
    sizes = 50, 5000, 50000
    for ops in sizes:
        tflite.write(deep_model(ops), folder / str(ops))
    start, small, large = best_seconds(*([*COMMAND, folder / str(ops), "-o", out] for ops in sizes), rounds=2)
    print(
        f"5,000 ops {small - start:.2f} s, 50,000 ops {large - start:.2f} s: {(large - start) / (small - start):.1f}x"
    )
    # A child starts with its parent's peak, so the model is made in another process.
    if os.fork() == 0:
        tflite.write(heavy_model(), folder / "heavy")
        os._exit(0)
    os.wait()
    size = (folder / "heavy").stat().st_size
    print(
        f"{size / 2**30:.1f} GiB model: peak memory {peak_bytes([*COMMAND, folder / 'heavy', '-o', out]) / size:.2f}x"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(sys.argv[1:], Path(made))
