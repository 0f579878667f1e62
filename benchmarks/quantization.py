"""`quantize=auto` beside ai-edge-quantizer's recipes: `python -m benchmarks.quantization [MODELS OR FOLDERS]`.

A model's samples are in the .npz file of the same name; without one it gets random samples. Every fourth judges both
tools, and graphopt never sees those. For each recipe, the table shows the most accurate point of `auto` that is no
larger, built again from that point's own recipe. The peer runs in the extras' environment, or in $PEER_PYTHON.
"""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from api_schemas import OptimizeOptions
from benchmarks.common import MEMORY_BYTES, PEER, harness_for, models_in, opened
from service.errors import GraphoptError
from service.optimize import optimize
from service.quantization.accuracy import FloatReference, least_agreement, worst
from service.runtimes.litert import XNNPACK
from service.sandbox import Failed
from service.verify.inputs.feeds import Feed, Inputs
from service.verify.inputs.samples import SampleFile

RECIPES = ("dynamic_wi8_afp32", "weight_only_wi8_afp32", "dynamic_wi4_afp32", "dynamic_wi4b32_afp32")
RUN_PEER = """
import sys
from ai_edge_quantizer import quantizer, recipe
source, name, destination = sys.argv[1:]
open(destination, "wb").write(quantizer.Quantizer(source, getattr(recipe, name)()).quantize().quantized_model)
"""
RANDOM_SAMPLES, TIMING_SECONDS = 16, 2
COLUMNS = ("bytes", "speed-up", "error", "agreement")


def samples_of(source):
    if source.with_suffix(".npz").exists():
        return dict(np.load(source.with_suffix(".npz")))
    model = opened(source).model
    main, inputs, feeds = model.graphs[0], Inputs(model), [Feed(seed=seed) for seed in range(RANDOM_SAMPLES)]
    return {model.input_names(main, v)[0]: np.stack([inputs.array(v, feed) for feed in feeds]) for v in main.inputs}


def judge_for(source, folder):
    """It writes the samples that graphopt may see, and returns what measures a file on the others."""
    stacks = samples_of(source)
    np.savez(folder / "seen.npz", **{name: np.delete(stack, np.s_[3::4], 0) for name, stack in stacks.items()})
    np.savez(folder / "unseen.npz", **{name: stack[3::4] for name, stack in stacks.items()})
    harness = harness_for(source, folder, SampleFile(folder / "unseen.npz").fitted(opened(source).model))
    reference = FloatReference(harness, harness.inputs.sample_feeds)

    def figures(path):
        file = opened(path)
        measures, times = reference.measure(file), harness.time(XNNPACK, [harness.original, file], TIMING_SECONDS)
        if isinstance(measures, Failed) or isinstance(times, Failed):
            return [f"{file.size:,}", "does not run"]
        agreement = least_agreement(measures)
        kept = "-" if agreement is None else f"{agreement:.1%}"
        return [f"{file.size:,}", f"{times[0].seconds / times[1].seconds:.2f}", f"{worst(measures):.4f}", kept]

    return figures


def rows(source, folder):
    figures, made = judge_for(source, folder), folder / "made.tflite"
    run = partial(optimize, source, made, samples_file=folder / "seen.npz", memory_bytes=MEMORY_BYTES)
    result = run(OptimizeOptions(quantize="auto", max_error=0.05))
    yield f"auto, in {result.seconds:.0f} s", figures(made)

    @cache
    def rebuilt(recipe):
        (folder / "recipe.json").write_text(recipe)
        run(OptimizeOptions(verify=False), recipe_file=folder / "recipe.json")
        return figures(made)

    for name in RECIPES:
        command = [PEER[0], "-c", RUN_PEER, source, name, theirs := folder / "theirs.tflite"]
        if subprocess.run(command, capture_output=True, timeout=600, check=False).returncode:
            yield name, ["fails"]
            continue
        yield name, figures(theirs)
        points = [each for each in result.quantization.alternatives if each.bytes <= theirs.stat().st_size]
        best = min(points, key=lambda each: each.error, default=None)
        yield "  auto's point", rebuilt(best.recipe.model_dump_json()) if best else ["none so small"]


def main(places):
    print(f"{'':44}" + "".join(f"{column:>14}" for column in COLUMNS))
    for source in models_in(places):
        with tempfile.TemporaryDirectory() as folder:
            try:
                for name, cells in rows(source, Path(folder)):
                    print(f"{source.stem:20}{name:24}" + "".join(f"{cell:>14}" for cell in cells), flush=True)
            except GraphoptError as error:
                print(f"{source.stem:20}{error}")


if __name__ == "__main__":
    main(sys.argv[1:])
