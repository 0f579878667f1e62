"""Random graphs through a target, compared on LiteRT: `python -m tests.soundness FIRST COUNT [gpu]`."""

import gc
import os
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from api_schemas import OptimizeOptions
from service import sandbox
from service.formats import tflite
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.resizing import assume_any_sizes
from service.ir.table import Trait
from service.optimize import optimize
from service.runtimes import protocol
from service.runtimes.gpu import GPU_FLOAT32
from service.runtimes.litert import Cpu
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from tests.graphs import MEMORY_BYTES, SECONDS, interface, random_inputs
from tests.random_graphs import random_model
from tests.random_readings import random_readings

SOUND, UNRUNNABLE = "sound", "the original does not run"
GPU_SLACK = 100
CHANNEL_TOLERANCE = 1e-4
DYNAMIC_SIZES = (0, 1, 1, 2, 3, 3, 13)
RESIZINGS = ((1, -1), (1, 1), (1, 6), (2, 0), (2, 0))
UNUSUAL_INTEGERS = ([0], [1], [0, 1], [-1, 0], [-2, 1, 2**31 - 1, 2**32 + 1])
VARIANTS = [{}, {}, {"runtime": "latest"}, {"runtime": "latest", "unroll": True}, {"runtime": "keep", "strip": True}]


def nudged(feed, model, seed):
    """Inputs as far off as rounding might put them, to learn how much this graph magnifies that."""
    random = np.random.default_rng(seed)

    def nudge(array, value):
        if value.quant:
            return np.asarray(np.clip(array + random.integers(-1, 2, array.shape), -128, 127), array.dtype)
        return np.asarray(array * random.normal(1, 3e-6, array.shape), array.dtype) if value.dtype.is_float else array

    return list(map(nudge, feed, model.graphs[0].inputs))


def _runs(jobs):
    def attempt(path, feeds, xnnpack):
        try:
            session = Cpu(xnnpack).load(path)
            return [protocol.run(session, Call(feed)) for feed in feeds]
        except (RuntimeError, ValueError) as error:
            return str(error)

    return [attempt(*job) for job in jobs]


def outputs(*jobs):
    """For each path, feeds and choice of XNNPACK, the outputs or why there are none. They share one child."""
    outcome = Runner(MEMORY_BYTES).call("LiteRT", partial(_runs, jobs), SECONDS)
    if isinstance(outcome, sandbox.Done):
        return outcome.value
    return [outputs(job)[0] for job in jobs] if len(jobs) > 1 else [outcome.reason]


def distance(a, b, rounds):
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return np.inf
    gaps = np.abs(
        np.nan_to_num(a.astype(float), nan=-1e38).clip(-1e37, 1e37)
        - np.nan_to_num(b.astype(float), nan=-1e38).clip(-1e37, 1e37)
    )
    return np.sqrt(np.mean(gaps**2)) if rounds and gaps.size else gaps.max(initial=0)


def difference(before, after, feeds, run=None, slack=1):
    """What is wrong with the second file's results, `UNRUNNABLE`, or None."""
    model = tflite.read(before)
    steps = [value.quant.scales[0] for value in model.graphs[0].values() if value.quant and value.buffer is None]
    probes = [nudged(feed, model, seed) for seed in range(2) for feed in feeds]
    jobs = [(before, feeds + probes), *([] if run else [(after, feeds)])]
    plain, delegated, *rewritten = outputs(*((*job, xnnpack) for job in jobs for xnnpack in (False, True)))
    if isinstance(plain, str):
        return UNRUNNABLE
    for xnnpack, expected in enumerate((plain, delegated)):
        if isinstance(expected, str):
            continue
        actual = run(expected[0]) if run else rewritten[xnnpack]
        if isinstance(actual, str):
            return f"the result does not run (xnnpack={xnnpack}): {actual}"
        others = [each for each in (plain, delegated) if not isinstance(each, str)]
        for turn, results in enumerate(actual):
            for at, (got, value) in enumerate(zip(results, model.graphs[0].outputs, strict=True)):
                want = expected[turn][at]
                noise = max(distance(want, one[at], steps) for runs in others for one in runs[turn :: len(feeds)])
                size = np.abs(want[np.abs(want) < 1e30].astype(float)).max(initial=0)
                floor = 2 if value.quant else 1e-5 * slack * (size + 1) + (max(steps) + 0.01 * size if steps else 0)
                if (found := distance(want, got, steps)) > floor + 3 * noise:
                    return f"output {at} is off by {found:.3g} (xnnpack={xnnpack}, noise {noise:.3g})"
    return None


def channel_difference(before, after, feeds):
    """As `difference`, but each channel answers for itself, and the inputs count as exact, as a constant column is."""
    runs = outputs(*((path, feeds, xnnpack) for path in (before, after) for xnnpack in (False, True)))
    if failed := [run for run in runs if isinstance(run, str)]:
        return UNRUNNABLE if isinstance(runs[0], str) else f"the result does not run: {failed[0]}"
    results = np.nan_to_num(np.array(runs, float), nan=-1e38).clip(-1e37, 1e37)
    plain, delegated, *rewritten = results.reshape(len(runs), -1, results.shape[-1])
    noise = np.abs(plain - delegated).max(0)
    for xnnpack, (want, got) in enumerate(zip((plain, delegated), rewritten, strict=True)):
        allowed = 1e-5 * np.abs(want) + CHANNEL_TOLERANCE * (want.std(0) + 1) + 3 * noise
        if (wrong := np.abs(want - got) > allowed).any():
            channel = wrong.any(0).argmax()
            return f"channel {channel} is off by {np.abs(want - got)[:, channel].max():.3g} (xnnpack={xnnpack})"
    return None


def unusual_feed(model, random):
    """Inputs of other sizes, declared or not, with negative, repeated and huge integers."""
    inputs = model.graphs[0].inputs
    fixed = [
        (axis - value.rank, dim) for value in inputs for axis, dim in enumerate(value.shape) if isinstance(dim, int)
    ]
    # All change in one way: sizes that trade off against each other are not promised.
    factor, offset = RESIZINGS[random.integers(len(RESIZINGS))]
    chosen = (fixed[at] for at in random.permutation(len(fixed))[: random.integers(3)])
    resized = {(place, stored): max(factor * stored + offset, 2) for place, stored in chosen if stored + offset > 0}

    def array(value):
        shape = [
            resized.get((axis - value.rank, dim), dim) if isinstance(dim, int) else random.choice(DYNAMIC_SIZES)
            for axis, dim in enumerate(value.shape)
        ]
        if value.dtype.is_float or value.quant:
            return np.asarray(random.standard_normal(shape) * (40 if value.quant else 1)).astype(value.dtype.numpy)
        pool = [0] if not value.rank else UNUSUAL_INTEGERS[random.integers(len(UNUSUAL_INTEGERS))]
        return np.asarray(random.choice(pool, shape)).astype(value.dtype.numpy)

    return list(map(array, inputs))


def is_promised(path, feed):
    """Whether the original has defined results at these sizes, and its layers keep their channels."""
    model = tflite.read(path)
    depths = {op: op.input.shape[-1:] for op in model.ops() if op.has(Trait.LINEAR) and op.input.is_static}
    # LiteRT's plain kernel holds a SLICE to its declared shape, whatever it then reads.
    slices = {op: op.output.shape for op in model.ops() if op.kind is Kind.SLICE and op.output.is_static}
    model.assumed = {value: array.shape for value, array in zip(model.graphs[0].inputs, feed, strict=True)}
    infer(model)
    if any(op.defect for op in model.graphs[0].ops) or any(op.output.shape != shape for op, shape in slices.items()):
        return False
    return all(op.input.shape[-1:] == depth for op, depth in depths.items())


def unusual_difference(before, after, seed, count):
    random, model = np.random.default_rng(seed), tflite.read(before)
    for feed in (unusual_feed(model, random) for _ in range(count)):
        if is_promised(before, feed) and (wrong := difference(before, after, [feed])) not in (None, UNRUNNABLE):
            return f"at {[array.shape for array in feed]}, {wrong}"
    return None


def free_sizes(path):
    model = tflite.read(path)
    assume_any_sizes(model)
    return [dim if isinstance(dim, int) else dim.symbols[0].limits for shape in model.assumed.values() for dim in shape]


def verdict(seed, folder, fired=None, target="cpu", twice=True, unusual_feeds=1):
    """Every third seed is a graph on readings far from zero. With `twice`, the result must also be a fixed point."""
    before, after, again = (Path(folder, name) for name in ("before", "after", "again"))
    readings = random_readings(seed) if seed % 3 == 2 else None
    before.write_bytes(readings.model if readings else random_model(seed))
    options = OptimizeOptions(
        target=target, verify=False, **{"static": target != "cpu"} | VARIANTS[seed % len(VARIANTS)]
    )
    result = optimize(before, after, options)
    old, new = tflite.read(before), tflite.read(after)
    if fired is not None:
        fired.update(change.rule for change in result.diff.changes)
    if interface(old) != interface(new) or new.warnings != old.warnings:
        return f"the interface or the defects changed: {new.warnings}"
    if broken := [warning for warning in result.warnings if "undo each other" in warning or "failed on" in warning]:
        return broken[0]
    if before.read_bytes() == after.read_bytes():
        return SOUND
    if readings:
        wrong = channel_difference(before, after, readings.feeds)
    else:
        wrong = difference(before, after, [random_inputs(new, 0), random_inputs(new, 1, grown=True)])
        if target == "cpu" and not wrong:
            wrong = unusual_difference(before, after, seed, unusual_feeds)
    if wrong:
        return (
            wrong
            if wrong == UNRUNNABLE
            else f"{wrong}, after {sorted({change.rule for change in result.diff.changes})}"
        )
    # Where a rewrite removed what fixed a size, the rules weigh their choices anew.
    second = optimize(after, again, options) if twice and free_sizes(before) == free_sizes(after) else result
    if second.model != result.model:
        return f"optimizing again applies {sorted({change.rule for change in second.diff.changes})}"
    return SOUND


def gpu_verdict(seed, folder):
    """The report's verdict. If that is `right`, the accelerator must also be right on an input that it never saw."""
    before, after = Path(folder, "before"), Path(folder, "after")
    before.write_bytes(random_model(seed))
    report = optimize(before, after, OptimizeOptions(target="gpu", static=True)).accelerator
    if report.verdict != "right":
        # Where the interface forces a split, the accelerator may garble what it hands over. The report says so.
        return "partial" if any((fault.option or "").startswith("io=") for fault in report.ops) else report.verdict
    model = tflite.read(after)
    feed = random_inputs(model, 0)

    def on_gpu(like):
        outcome = Runner(MEMORY_BYTES).run(GPU_FLOAT32, after, [Call(feed, output_templates=like)], SECONDS)
        return "not whole" if isinstance(outcome, sandbox.Failed) or not outcome.is_whole else outcome.outputs

    wrong = difference(before, after, [feed], on_gpu, slack=GPU_SLACK)
    return f"called right, but {wrong}" if wrong else "right"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    target, totals = (sys.argv[3:] or ["cpu"])[0], Counter()
    gc.freeze()
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            found = [verdict(seed, folder, target=target, twice=seed % 4 == 0, unusual_feeds=6)]
            found += [gpu_verdict(seed, folder)] if target == "gpu" else []
        totals.update(each if len(each) < 30 else "faulty" for each in found)
        if set(found) - {SOUND, "right"}:
            print(seed, *found, sep=" | ", flush=True)
    print(dict(totals))
