"""How many wrong rewrites the checks see: `python -m benchmarks.mutations cpu|gpu|accelerator FOLDER...`.

For `cpu` and `gpu`, a wrong rewrite is planted ahead of that target's own, and the check should drop it or call it
unchecked. For `accelerator`, only the GPU gets the wrong model, as if its driver miscomputed an op, and the verdict
should not be `right`. Whether a mutant changes an output is decided here, on inputs that the checks do not use.
`cpu` also gets the faults that show only on edges, such as an empty selection or a long recording.
"""

import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from api_schemas import OptimizeOptions
from benchmarks.common import MEMORY_BYTES, harness_for, models_in
from benchmarks.mutants import KINDS
from service import sandbox, targets
from service.formats import tflite
from service.ir.builder import Builder, CannotBuild
from service.optimize import optimize
from service.rewrite import Context, Rule, driver
from service.runtimes.gpu import GPU_FLOAT32
from service.targets.gpu.backend import Accelerator
from service.verify.backend import State
from tests import graphs
from tests.edge_faults import FAULTS

SEED, MUTANTS_OF_EACH_KIND = 11, 30
LIMITS = sandbox.Limits(20, MEMORY_BYTES)
# Each pair is the mean and the spread of one run's float inputs.
DRAWS = [(0, 1), (0, 0.3), (0.5, 0.25), (0, 3), (0, 0.02), (120, 60)]
# How far a float must move, and a quantized number. The accelerator rounds in its own way, so it needs more.
CHANGE = {"cpu": (1e-3, 2), "gpu": (1e-3, 2), "accelerator": (1e-2, 8)}
ENDINGS = [
    lambda g, y: y,
    lambda g, y: g.mul(y, 1e-7),
    lambda g, y: g.add(y, 3.0),
    lambda g, y: g.square(y),
    lambda g, y: g.logistic(y),
]


def outputs(path):
    """The main graph's outputs for each draw, and the step of each output."""
    interpreter, random, runs = Interpreter(model_path=str(path), num_threads=1), np.random.default_rng(SEED), []
    interpreter.allocate_tensors()
    for mean, spread in DRAWS:
        for detail in interpreter.get_input_details():
            dtype, shape = np.dtype(detail["dtype"]), detail["shape"]
            if dtype.kind == "f":
                numbers = random.normal(mean, spread, shape)
            else:
                low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if detail["quantization"][0] else (0, 1)
                numbers = random.integers(low, high, shape, endpoint=True)
            interpreter.set_tensor(detail["index"], np.asarray(numbers).astype(dtype))
        interpreter.invoke()
        details = interpreter.get_output_details()
        runs += [(interpreter.get_tensor(each["index"]), bool(each["quantization"][0])) for each in details]
    return runs


def changes_an_output(clean, mutant, target):
    """Whether an element moves by a share of its output's mean magnitude plus its own, or by several steps."""
    runs = [sandbox.run(partial(outputs, path), LIMITS) for path in (clean, mutant)]
    if any(isinstance(run, sandbox.Failed) for run in runs):
        return False
    share, steps = CHANGE[target]
    for (want, is_quantized), (got, _) in zip(*(run.value for run in runs), strict=True):
        want, got = (np.nan_to_num(array.astype(float), posinf=1e38, neginf=-1e38) for array in (want, got))
        sizes = np.abs(want) + np.abs(want).mean()
        if np.any(np.abs(want - got) > (steps if is_quantized else share * sizes + 1e-6)):
            return True
    return False


def planted(kind, site):
    """The mutation as a rule that fires on one op."""

    def on_op(op, build):
        return kind(op, build, np.random.default_rng([SEED, op.id])) if op.id == site.id else None

    return Rule("planted", "planted", "A wrong rewrite.", frozenset([site.kind]), on_op)


def sites(kind, model):
    found = []
    for op in (op for op in model.graphs[0].schedule() if op.plain and not op.graphs and not op.output.is_weight):
        with suppress(CannotBuild):
            wrong = kind(op, Builder(), np.random.default_rng([SEED, op.id]))
            found += [op] if wrong is not None and wrong.shape == op.output.shape else []
    return found


def in_the_pipeline(name, clean, rule, folder):
    target = targets.TARGETS[name]
    with (
        mock.patch.dict(targets.TARGETS, {name: replace(target, pipeline=[[rule], *target.pipeline])}),
        mock.patch.dict(targets.RULES, planted=rule),
    ):
        result = optimize(clean, folder / "result.tflite", OptimizeOptions(target=name))
    kept = [change for change in result.diff.changes if change.rule == rule.name]
    return "caught" if not kept else "missed" if kept[0].checked else "unchecked"


@dataclass(frozen=True)
class Miscomputing:
    """The GPU accelerator, which runs another model than the one that it is given."""

    mutant: Path
    name = GPU_FLOAT32.name

    def load(self, path):
        return GPU_FLOAT32.load(self.mutant)


def in_the_driver(clean, mutant, folder):
    harness = harness_for(clean, folder)
    answer = Accelerator(in_float32=Miscomputing(mutant)).ask(harness, harness.original)
    return "caught" if answer.is_broken else "unchecked" if answer.doubt or answer.state is State.UNASKED else "missed"


def hosts(target, places, folder):
    """The models to plant in: those that run, and for `accelerator` their results that the accelerator gets right."""
    for path in models_in(places):
        if isinstance(sandbox.run(partial(outputs, path), LIMITS), sandbox.Failed):
            continue
        if target != "accelerator":
            yield path
        elif optimize(path, folder / path.name, OptimizeOptions(target="gpu")).accelerator.verdict == "right":
            yield folder / path.name


def on_edges(target, folder):
    """The outcomes of the faults that show only on unusual inputs, each in a small graph with several endings."""
    counts, clean, mutant = Counter(), folder / "clean", folder / "mutant"
    for (name, fault), ending in product(FAULTS.items(), ENDINGS):
        g = graphs.GraphMaker()
        clean.write_bytes(g.file(ending(g, fault.graph(g))))
        rule = fault.planted(model := tflite.read(clean))
        driver.run(model, [[rule]], Context())
        tflite.write(model, mutant)
        want, got = (graphs.run(path.read_bytes(), [fault.witness]) for path in (clean, mutant))
        is_same = not isinstance(got, sandbox.Failed) and np.allclose(got, want, rtol=1e-3, atol=0)
        counts[outcome := "no change" if is_same else in_the_pipeline(target, clean, rule, folder)] += 1
        if outcome == "missed":
            print(f"  missed: {name}", flush=True)
    print(f"{'on edges':28}{dict(sorted(counts.items()))}", flush=True)
    return counts


def main(target, places, folder):
    models = {path: tflite.read(path) for path in hosts(target, places, folder)}
    random, mutant, totals = np.random.default_rng(SEED), folder / "mutant", Counter()
    for kind in KINDS:
        choices = [(path, found) for path, model in models.items() if (found := sites(kind, model))]
        counts = Counter()
        for _ in range(MUTANTS_OF_EACH_KIND if choices else 0):
            clean, found = choices[random.integers(len(choices))]
            rule, model = planted(kind, site := found[random.integers(len(found))]), tflite.read(clean)
            is_planted = bool(driver.run(model, [[rule]], Context()).rewrites)
            tflite.write(model, mutant)
            if not (is_planted and changes_an_output(clean, mutant, target)):
                counts["no change"] += 1
                continue
            is_driver = target == "accelerator"
            outcome = (
                in_the_driver(clean, mutant, folder) if is_driver else in_the_pipeline(target, clean, rule, folder)
            )
            counts[outcome] += 1
            if outcome == "missed":
                print(f"  missed: {kind.__name__} at {site} of {clean.stem}", flush=True)
        print(f"{kind.__name__:28}{dict(sorted(counts.items()))}", flush=True)
        totals += counts
    if target == "cpu":
        totals += on_edges(target, folder)
    changing = totals.total() - totals["no change"]
    print(f"{dict(totals)}: {1 - totals['missed'] / changing:.1%} of {changing} are caught or reported as unchecked")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch))
