"""Where a model's numbers leave the range of fp16."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from service.analysis.bounds import LARGEST_FP16
from service.analysis.matching import uniform
from service.ir.graph import Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.runtimes import protocol
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.sandbox import Done
from service.verify import backend, regions
from service.verify.harness import Harness

_BATCH_BYTES = 128 << 20
_LOOK_AHEAD = 20
_PASS_ON = (Kind.ADD, Kind.SUB, Kind.REDUCE_MAX, Kind.SELECT, Kind.SELECT_V2)


def _extremes(path: Path, calls: Sequence[Call]) -> list[tuple[float, float]]:
    session = XNNPACK.load(path)
    runs = [protocol.run(session, call) for call in calls]
    finite = ([array[np.isfinite(array)] for array in arrays] for arrays in zip(*runs, strict=True))
    return [(min(a.min(initial=0) for a in arrays), max(a.max(initial=0) for a in arrays)) for arrays in finite]


def _is_a_mask(value: Value, depth: int = _LOOK_AHEAD) -> bool:
    """Whether minus infinity would serve as well: it only reaches a softmax or a maximum."""

    def ends_well(op: Op) -> bool:
        if op.kind in (Kind.SOFTMAX, Kind.MAX_POOL_2D, Kind.MAXIMUM, Kind.EQUAL):
            return True
        grows = op.kind is Kind.MUL and value is op.input and (uniform(op.inputs[1]) or 0) > 0
        passes_on = grows or op.has(Trait.MOVES) or op.kind in _PASS_ON
        return passes_on and depth > 0 and all(_is_a_mask(result, depth - 1) for result in op.outputs)

    return not value.is_output and all(map(ends_well, value.users))


def overflows(harness: Harness, model: Model) -> dict[Op, str]:
    """The ops that first read or make a number that fp16 cannot hold, on the CPU, each with that number in words."""
    return {
        op: f"it reaches {number:.3g}, and fp16 ends at {LARGEST_FP16:.0f}"
        for graph in model.entries()
        for op, number in _overflows_in(harness, graph).items()
    }


def _overflows_in(harness: Harness, graph: Graph) -> dict[Op, float]:
    calls = harness.inputs.calls(regions.region(graph, graph.outputs, None), backend.realistic_feeds(harness))
    floats = [value for value in graph.values() if value.dtype is DType.FLOAT32]
    spans = {
        value: (float(kept.min(initial=0)), float(kept.max(initial=0)))
        for value in floats
        if (data := value.data) is not None
        for kept in [data[np.isfinite(data)]]
    }
    computed = [value for value in floats if value.producer and not value.is_weight]
    for batch in regions.batches(computed, lambda value: value.nbytes * len(calls), _BATCH_BYTES):
        exposed = harness.write(regions.region(graph, batch, None))
        outcome = harness.runner.call(XNNPACK.name, partial(_extremes, exposed.path, calls), harness.seconds_for(calls))
        spans |= dict(zip(batch, outcome.value, strict=True)) if isinstance(outcome, Done) else {}
    large = {
        value: float(max(low, high, key=abs))
        for value, (low, high) in spans.items()
        if high > LARGEST_FP16 or (low < -LARGEST_FP16 and not _is_a_mask(value))
    }
    found = {}
    for op in graph.schedule():
        sources = [value for value in op.inputs if value in large] or [value for value in op.outputs if value in large]
        if sources and not any(value.producer not in (None, op) for value in sources):
            found[op] = large[sources[0]]
    return found
