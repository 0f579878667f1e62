"""Where a model's time goes.

XNNPACK runs many ops as one, and names none of them. So each distinct op is timed as a graph of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

from service.engine.alternatives import Alike, alike_ops
from service.formats.tflite import ModelFile
from service.ir.graph import ABSENT, Graph, Model, Op, Signature, reachable
from service.ir.kinds import Kind
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from service.runtimes.timing import seconds_of
from service.sandbox import Done
from service.verify import regions
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.inputs.feeds import Feed

_MOST_FORMS, _LEAST_SHARE = 64, 0.001
_RUNS = 3


def layer_times(harness: Harness, model: Model) -> dict[Op, float]:
    """The seconds of the main graph's ops, but for the cheapest. Empty if they cannot be run."""
    main = model.graphs[0]
    alike = [each for each in alike_ops(model, _can_run_alone, _LEAST_SHARE) if each.graph is main][:_MOST_FORMS]
    graphs = [_alone(each) for each in alike]
    signatures = [
        Signature(
            str(turn),
            graph,
            *([(str(at), value) for at, value in enumerate(side)] for side in (graph.inputs, graph.outputs)),
        )
        for turn, graph in enumerate(graphs)
    ]
    if not graphs or feeds.why_not_fed(layers := Model(reachable(graphs), signatures, edited=True)):
        return {}
    file = ModelFile.temporary(layers, harness.scratch)
    calls = feeds.Inputs(model).calls(layers, [Feed()], by_signature=True)
    # A runner of its own, since a limit that this hits shapes no result.
    ran = Runner(harness.runner.memory_bytes).call(XNNPACK.name, lambda: _seconds(file, calls), harness.seconds)
    times = zip(alike, ran.value, strict=True) if isinstance(ran, Done) else ()
    return {op: seconds for each, seconds in times if seconds for op in each.ops}


def _can_run_alone(op: Op) -> bool:
    return not op.unpacks_weights and all(value.known is None for value in op.outputs)


def _alone(alike: Alike) -> Graph:
    op = alike.ops[0]
    # A computed size comes from a tensor's shape, which needs nothing of how that tensor is made.
    measured = (each.input for each in alike.graph.ops if each.kind is Kind.SHAPE)
    fed = {
        value.id
        for value in (*op.inputs, *measured)
        if value is not ABSENT and value.producer and not value.is_weight and value.known is None
    }
    return replace(regions.region(alike.graph, op.outputs, fed).graphs[0], name="")


def _seconds(file: ModelFile, calls: Sequence[Call]) -> list[float | None]:
    """None for an op that refuses made-up operands."""
    session = XNNPACK.load(file.path)

    def best(call: Call) -> float | None:
        try:
            return min(seconds_of(session, call) for _ in range(_RUNS))
        except (RuntimeError, ValueError):
            return None

    return list(map(best, calls))
