"""Random ONNX models for the cpu, compared with ONNX Runtime: `python -m tests.onnx.differential FIRST COUNT`."""

import gc
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from api_schemas import OptimizeOptions
from service import sandbox
from service.errors import CannotConvert
from service.optimize import optimize
from service.runtimes import protocol
from service.runtimes.litert import PLAIN, XNNPACK, warm_up
from service.runtimes.protocol import Call
from tests.graphs import MEMORY_BYTES
from tests.onnx.models import imported, session_for
from tests.onnx.random_models import random_case

RIGHT, REFUSED, NO_REFERENCE = "right", "refused", "ONNX Runtime fails"
_BATCH = 50
_LIMITS = sandbox.Limits(600, MEMORY_BYTES)


def _mismatch(want, got, tolerance):
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return f"is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if want.dtype != np.float32:
        return None if np.array_equal(want, got) else f"differs in {np.sum(want != got)} of {want.size} places"
    # LiteRT's plain kernels clamp infinity to the largest float.
    want, got = (each.clip(-1e37, 1e37) for each in (want, got))
    allowed = tolerance + 2e-4 * np.abs(want[np.abs(want) < 1e37]).max(initial=1)
    error = np.abs(want - got).max(initial=0)
    return None if error <= allowed else f"is off by {error:.3g}"


def _fault(path, case, expected):
    """One interpreter takes all feeds in turn, as it would in an app."""
    for runtime in (PLAIN, XNNPACK):
        session = None
        for feed, wanted in zip(case.feeds, expected, strict=True):
            where = f"on {runtime.name}, for inputs of {[each.shape for each in feed]}"
            print(f"{path.stem} {where}", flush=True)
            try:
                session = session or runtime.load(path)
                found = protocol.run(session, Call(feed))
            except (RuntimeError, ValueError) as error:
                return f"the {path.stem} fails {where}: {' '.join(str(error).split())}"
            for at, (want, got) in enumerate(zip(wanted, found, strict=True)):
                if wrong := _mismatch(want, got, case.tolerance):
                    return f"output {at} of the {path.stem} {wrong} {where}"
    return None


def _verdict(seed, most_steps):
    print(NO_REFERENCE, flush=True)
    case = random_case(seed, most_steps)
    try:
        reference = session_for(case.model)
        names = [each.name for each in reference.get_inputs()]
        expected = [reference.run(None, dict(zip(names, feed, strict=True))) for feed in case.feeds]
    except Exception:
        return NO_REFERENCE
    print("converting", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        translation, result = Path(folder, "translation.tflite"), Path(folder, "result.tflite")
        try:
            translation.write_bytes(imported(case.model))
        except CannotConvert as error:
            return f"{REFUSED}: {str(error).partition(': ')[2]}"
        if fault := _fault(translation, case, expected):
            return f"{fault}, after {case.steps}"
        report = optimize(translation, result, OptimizeOptions(verify=False))
        if fault := _fault(result, case, expected):
            return f"{fault}, after {case.steps} and {sorted({change.rule for change in report.diff.changes})}"
    return RIGHT


def verdicts(seeds, most_steps=None):
    """By seed. They share one child unless it dies, and its log then says in which stage."""
    warm_up()
    outcome = sandbox.run(lambda: {seed: _verdict(seed, most_steps) for seed in seeds}, _LIMITS)
    if isinstance(outcome, sandbox.Done):
        return outcome.value
    if len(seeds) > 1:
        return {seed: verdicts([seed], most_steps)[seed] for seed in seeds}
    stages = (NO_REFERENCE, "converting", "translation", "result")
    stage = [line for line in outcome.log.splitlines() if line.startswith(stages)][-1]
    is_excused = stage == NO_REFERENCE and "crashed" in outcome.reason
    return {seeds[0]: NO_REFERENCE if is_excused else f"{outcome.reason}, at: {stage}"}


def is_fault(verdict):
    return not verdict.startswith((RIGHT, REFUSED, NO_REFERENCE))


def _shortest_fault(seed, verdict):
    """The verdict on the shortest beginning of the model that has a fault."""
    found = (verdicts([seed], count)[seed] for count in range(1, 8))
    return next(filter(is_fault, found), f"only after other models, {verdict}")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    totals = Counter()
    gc.freeze()
    for start in range(first, first + count, _BATCH):
        for seed, verdict in verdicts(range(start, min(start + _BATCH, first + count))).items():
            totals["faulty" if is_fault(verdict) else verdict.partition(":")[0]] += 1
            if is_fault(verdict):
                print(f"seed {seed}: {_shortest_fault(seed, verdict)}", flush=True)
        print(f"after {totals.total():,} graphs: {dict(totals)}", flush=True)
    sys.exit(totals["faulty"] > 0)
