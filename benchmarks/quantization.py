"""`quantize=int8` beside ai-edge-quantizer alone: `python -m benchmarks.quantization [MODELS OR FOLDERS]`.

It needs the extra `quantize`. Both calibrate on the same seeded samples, and are judged on fresh ones.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from api_schemas import OptimizeOptions
from benchmarks.common import harness_for, models_in, opened
from service import sandbox
from service.errors import GraphoptError
from service.formats import tflite
from service.ir import dims
from service.ir.types import DType
from service.optimize import optimize
from service.quantization.accuracy import FloatReference, worst
from service.runtimes.litert import XNNPACK

LIMITS = sandbox.Limits(120, 4 << 30)
SAMPLES = 32


def alone(source, destination, signature, arrays):
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer, recipe

    tool = quantizer.Quantizer(str(source), recipe.static_wi8_ai8())
    for border in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
        tool.update_quantization_recipe(".+", border, algorithm_key=algorithm_manager.AlgorithmName.NO_QUANTIZE)
    feeds = [{name: stack[turn] for name, stack in arrays.items()} for turn in range(SAMPLES)]
    destination.write_bytes(tool.quantize(tool.calibrate({signature: feeds})).quantized_model)


def measured(source, folder):
    """Bytes, seconds and error, each as (graphopt, quantizer alone)."""
    model, random = tflite.read(source), np.random.default_rng(0)
    main, signature = model.graphs[0], next(iter(model.signatures), None)

    def stack(value):
        return random.standard_normal((SAMPLES, *dims.example(value.shape)), np.float32)

    if any(value.dtype is not DType.FLOAT32 for value in main.inputs) or len(model.signatures) > 1:
        return "it has several signatures, or inputs that are not float"
    arrays = {model.input_names(main, value)[0]: stack(value) for value in main.inputs}
    np.savez(folder / "samples.npz", **arrays)
    paths = ours, theirs = folder / "ours.tflite", folder / "theirs.tflite"
    try:
        optimize(source, ours, OptimizeOptions(quantize="int8", runtime="latest"), folder / "samples.npz")
    except GraphoptError as error:
        return str(error)
    outcome = sandbox.run(partial(alone, source, theirs, signature and signature.key, arrays), LIMITS)
    if isinstance(outcome, sandbox.Failed):
        return f"the quantizer alone fails: {outcome.reason}"
    harness = harness_for(source, folder, {value.id: list(stack(value)) for value in main.inputs})
    files = list(map(opened, paths))
    times = harness.time(XNNPACK, files, 3)
    if isinstance(times, sandbox.Failed):
        return f"a result does not run: {times.reason}"
    reference = FloatReference(harness, harness.original, harness.inputs.sample_feeds)
    errors = [worst(reference.errors(file)) for file in files]
    return [path.stat().st_size for path in paths], [time.seconds for time in times], errors


def main(places):
    print(f"{'graphopt over the quantizer alone':36}{'bytes':>8}{'time':>8}{'error':>8}{'errors':>20}")
    for source in models_in(places):
        with tempfile.TemporaryDirectory() as folder:
            row = measured(source, Path(folder))
        if not isinstance(row, str):
            row = "".join(f"{ours / theirs:8.2f}" for ours, theirs in row) + "{:10.4f}{:10.4f}".format(*row[2])
        print(f"{source.stem:36}{row}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
