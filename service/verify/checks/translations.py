"""Checking a rewrite against the op's definition, where LiteRT cannot run the original: a custom op, or a defect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from service.ir.builder import Builder
from service.ir.graph import ABSENT, Graph, Model, Op, Value
from service.ir.types import Array
from service.rewrite.journal import Rewrite
from service.runtimes.litert import PLAIN
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import regions
from service.verify.checks.definitions import DEFINITIONS
from service.verify.compare import compare
from service.verify.comparison import Check, Comparison
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Subject

_FEEDS = (Feed(Style.NORMAL), Feed(Style.WIDE, grown=True))


def check(harness: Harness, before: Model, rewrites: Sequence[Rewrite], band: Band) -> Check:
    """Check the rewrites in turn, up to the first wrong one. The harness's original is the translated model.

    Its tensors have the ids that they had in `before`.
    """
    after = harness.original.model
    old = {op.id: (graph.id, op) for graph in before.graphs for op in graph.ops}
    gone = old.keys() - {op.id for op in after.ops()} - {note.id for each in rewrites for note in each.removed}
    comparisons: list[Comparison] = []
    checked: list[bool] = []
    for rewrite in rewrites:
        # The rule for tensor lists changes the whole model at once, and names no ops.
        groups = (
            [[note.id for note in rewrite.removed if note.id in old]]
            if rewrite.removed
            else [[n] for n in sorted(gone)]
        )
        found = [
            _compared(harness, after.graphs[old[group[0]][0]], [old[number][1] for number in group], band)
            for group in groups
        ]
        is_seen = all(each and each.seen for each in found)
        if not rewrite.removed:
            found.append(_failure_to_run(harness))
            is_seen = is_seen and not after.custom_ops()
        for comparison in filter(None, found):
            comparisons.append(comparison)
            if comparison.mismatch:
                return Check(band.tolerance, comparisons, rewrites_checked=checked)
        checked.append(is_seen)
    return Check(band.tolerance, comparisons, rewrites_checked=checked)


def _failure_to_run(harness: Harness) -> Comparison | None:
    file, reason = harness.original, feeds.why_not_fed(harness.original.model)
    if file.model.custom_ops():
        return None
    for style in () if reason else (Style.NORMAL, Style.ONES):
        failure = harness.subject(PLAIN, file).failure_on(harness.inputs.calls(file.model, [Feed(style)]))
        if failure is None:
            return None
        reason = failure.reason
    return Comparison(failure=f"the model with builtin ops does not run: {reason}")


def _compared(harness: Harness, graph: Graph, removed: Sequence[Op], band: Band) -> Comparison | None:
    """Run what stands in `graph` for the `removed` ops. None if it could not be compared."""
    present = {value.id: value for value in graph.values()}
    results = [value for op in removed for value in op.outputs if value.id in present]
    operands = {present.get(value.id, value) for op in removed for value in op.inputs if value.producer not in removed}
    fed = [value for value in operands if not value.is_weight and feeds.can_feed(value)]
    outputs = [present[value.id] for value in results]
    if not outputs or not feeds.can_feed_all(fed):
        return None
    region = harness.write(regions.region(graph, outputs, {value.id for value in fed if value.producer}))
    taken = region.model.graphs[0].inputs
    ids = [value.id for value in fed]

    def by_definition(call: Call) -> list[Array]:
        return _defined(results, outputs, dict(zip(ids, call.inputs, strict=True)))

    name = next((op.custom_name for op in removed if op.custom_name), "")
    if name:
        definition = Subject("numpy", lambda: by_definition, harness.runner, harness.seconds)
    else:
        in_float = harness.write(_with_real_weights(removed[0]))
        definition = harness.subject(PLAIN, in_float).adapted(regions.given(ids, in_float.model.graphs[0].inputs))
    calls = [Call([harness.inputs.array(value, feed) for value in fed]) for feed in _FEEDS]
    defined = definition.recorded_where_it_runs(calls)
    if isinstance(defined, Failed):
        return None
    builtin = harness.subject(PLAIN, region).adapted(regions.given(ids, taken))
    evidence = compare(defined, builtin, defined.calls, Differences.at_outputs(region.model, band))
    found = Comparison(subgraph=graph.id, custom_op=name).adding(evidence, "its builtin form does not run")
    return None if found.hit_limit else found


def _with_real_weights(op: Op) -> Model:
    """The op alone, with the numbers that its quantized constants stand for."""

    def operand(value: Value) -> Value:
        if value.quant is None or value.data is None:
            return value if value.buffer or value is ABSENT else replace(value, producer=None, users={})
        return Builder().constant(value.quant.real(value.data).astype(np.float32))

    alone = replace(op, inputs=tuple(map(operand, op.inputs)))
    inputs = [value for value in alone.inputs if value.buffer is None and value is not ABSENT]
    return Model([Graph(inputs=inputs, outputs=list(op.outputs), ops={alone: None})], edited=True)


def _defined(results: list[Value], like: list[Value], given: Mapping[int, Array]) -> list[Array]:
    types = {value.id: value for value in like}

    def computed(value: Value) -> Array | None:
        """None stands for an operand that the builtin form has no use for, such as a list's element shape."""
        op = value.producer
        if value.id in given or op is None:
            return given.get(value.id, value.data)
        evaluate = DEFINITIONS.get(op.custom_name) or op.spec.evaluate
        operands = list(map(computed, op.inputs))
        if evaluate is None or (operands[0] is None and not op.custom_name):
            return None
        return np.asarray(evaluate(replace(op, outputs=(types.get(value.id, value),)), *operands))

    with np.errstate(all="ignore"):
        return [np.asarray(computed(value), new.dtype.numpy) for value, new in zip(results, like, strict=True)]
