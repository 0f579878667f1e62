"""Where a model's time goes under XNNPACK: `python -m benchmarks.profile MODEL...`.

The wheel has no profiler, so each op of the main graph is timed as a model of its own. A * marks what XNNPACK refuses.
"""

import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.common import models_in
from service import sandbox
from service.formats import tflite
from service.ir.form import form
from service.ir.text import op_text
from service.runtimes.litert import XNNPACK
from service.verify import regions
from service.verify.inputs.feeds import Feed, Inputs
from service.verify.inputs.seeded import Style

SHOWN = 6


def timed(model, path):
    tflite.write(model, path)
    session = XNNPACK.load(path)
    session.feed(Inputs(model).calls(model, [Feed(Style.POSITIVE)])[0])
    best, deadline = 1e9, time.perf_counter() + 0.01
    for turn in range(200):
        started = time.perf_counter()
        session.invoke()
        best = min(best, time.perf_counter() - started)
        if turn and started > deadline:
            break
    return best * 1e6, sum(op["op_name"] == "DELEGATE" for op in session.interpreter._get_ops_details())


def op_times(model, folder):
    """For each op that computes, its microseconds, its mark and itself. Ops of one form are timed once."""
    times, rows = {}, []
    for op in model.graphs[0].schedule():
        if not op.ordered and not op.graphs and not op.output.is_weight:
            if form(op) not in times:
                cuts = {each.id for each in op.inputs if each.producer and not each.is_weight and each.known is None}
                times[form(op)] = timed(regions.region(model.graphs[0], op.outputs, cuts), folder / str(op.id))
            took, delegated = times[form(op)]
            rows.append((took, "" if delegated else "*", op))
    return rows


def profile(source, folder):
    model = tflite.read(source)
    whole, partitions = timed(model, folder / "whole")
    rows = op_times(model, folder)
    by_kind, counts = Counter(), Counter()
    for took, mark, op in rows:
        by_kind[mark + op.kind.name] += took
        counts[mark + op.kind.name] += 1
    shares = [f"{kind} x{counts[kind]} {took:.0f}" for kind, took in by_kind.most_common()]
    slowest = [f"{took:8.0f} {mark}{op_text(op)}" for took, mark, op in sorted(rows, key=lambda row: -row[0])[:SHOWN]]
    return "\n".join([f"{source.stem}: {whole:.0f} µs in {partitions} partitions", ", ".join(shares), *slowest])


if __name__ == "__main__":
    for source in models_in(sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            outcome = sandbox.run(partial(profile, source, Path(folder)), sandbox.Limits(120, 4 << 30))
        print(outcome.value if isinstance(outcome, sandbox.Done) else f"{source.stem}: {outcome.reason}")
