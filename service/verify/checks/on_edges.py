"""What an original gives on unusual inputs. It is free to refuse them, or to hang, and then they do not count."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from service.ir.cost import multiply_adds
from service.ir.graph import Graph
from service.ir.types import Array
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Runtime
from service.verify.baseline import Baseline, reference
from service.verify.harness import Harness
from service.verify.inputs import edges, sizes
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style
from service.verify.subjects import Function, Recording, Subject


class Baselines(NamedTuple):
    binding: Baseline | None
    empty_batches: Baseline | None
    """Many of XNNPACK's kernels refuse these, so holding a network to them would undo most of its rewrites."""
    odd_numbers: list[Feed]
    """The feeds with unusual numbers that it takes, on each set of kernels that ran."""


def baselines(harness: Harness) -> Baselines:
    every, probing = edges.of(harness.inputs, harness.budget), _probing(harness)
    left = set(_fitting(probing, [edge.call for edge in every]))

    def affordable(runtime: Runtime) -> list[Call]:
        return edges.affordable([edge for edge in every if edge.call in left], harness.budget, runtime)

    def recorded(runtime: Runtime, calls: Sequence[Call]) -> dict[Runtime, Recording]:
        return _recorded(runtime, reference(probing, runtime, harness.original, affords_plain=True), calls)

    binding = recorded(PLAIN, tried := affordable(PLAIN))
    left -= set(tried) - set(binding[PLAIN].calls if binding else ())
    has_layers = any(map(multiply_adds, harness.original.model.ops()))
    empty = [call for call in affordable(XNNPACK) if call.is_empty and has_layers]
    binding |= recorded(XNNPACK, [call for call in affordable(XNNPACK) if call not in empty])
    odd_numbers = _with_odd_numbers(every, binding.values()) if binding else []
    return Baselines(_baseline(harness, binding), _baseline(harness, recorded(XNNPACK, empty)), odd_numbers)


def _with_odd_numbers(every: Sequence[edges.Edge], recordings: Collection[Recording]) -> list[Feed]:
    """The feeds that differ in more than their sizes, and whose calls are in all the recordings."""
    untaken = {edge.feed for edge in every if any(edge.call not in each.calls for each in recordings)}
    odd = dict.fromkeys(edge.feed for edge in every if edge.feed.style is not Style.NORMAL)
    return [feed for feed in odd if feed not in untaken]


def at_undeclared_sizes(harness: Harness, batch_only: bool = False) -> Baseline | None:
    """At sizes that the file does not declare, if LiteRT can resize the original all the same."""
    model, probing = harness.original.model, _probing(harness)
    wanted = [*sizes.larger_batch(model), *(() if batch_only else sizes.of_fixed_dimensions(model))]
    fitting = _fitting(probing, [edges.labelled(harness.inputs, Feed(shapes=shapes))[0] for shapes in wanted])
    subject = reference(probing, XNNPACK, harness.original, affords_plain=False)
    calls = harness.affordable(fitting, edges.SHARE_OF_BUDGET / 2, least=2)
    return _baseline(harness, _recorded(XNNPACK, subject.adapted(partial(_with_one_batch, model.graphs[0])), calls))


def _with_one_batch(graph: Graph, function: Function) -> Function:
    """An op that flattens can absorb any size into the batch, and no app wants that."""

    def run(call: Call) -> list[Array]:
        outputs = function(call)
        ends = zip(graph.inputs + graph.outputs, [*call.inputs, *outputs], strict=True)
        if len({array.shape[:1] for value, array in ends if value.shape[:1] == (1,)}) > 1:
            raise ValueError("its outputs have another batch than its inputs")
        return outputs

    return run


def _probing(harness: Harness) -> Harness:
    """A limit that the original hits here shapes no result, so it stays out of the request's record."""
    return replace(harness, runner=replace(harness.runner, record=[]))


def _fitting(harness: Harness, calls: Sequence[Call]) -> list[Call]:
    """The calls whose shapes LiteRT's own ops accept. XNNPACK also takes some that make no sense."""
    model = harness.original.model

    def load() -> Function:
        session = PLAIN.load(harness.original.path)

        def prepare(call: Call) -> list[Array]:
            session.feed(call)
            return []

        return prepare

    def reads_stray_memory(call: Call) -> bool:
        shapes = {value.id: array.shape for value, array in zip(call.input_values(model), call.inputs, strict=True)}
        return sizes.indexes_past_the_end(model, shapes)

    found = replace(harness.subject(PLAIN, harness.original), load=load).recorded_where_it_runs(calls)
    return list(filterfalse(reads_stray_memory, found.calls)) if isinstance(found, Recording) else []


def _recorded(runtime: Runtime, subject: Subject, calls: Sequence[Call]) -> dict[Runtime, Recording]:
    found = subject.recorded_where_it_runs(calls)
    return {runtime: found} if isinstance(found, Recording) else {}


def _baseline(harness: Harness, recordings: dict[Runtime, Recording]) -> Baseline | None:
    return Baseline(harness, recordings) if recordings else None
