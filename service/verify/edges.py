"""Inputs that a sampler seldom makes up: odd sizes, negative and repeated integers, each branch, empty selections.

A model is free to refuse them, or even to hang on them. They count only where the original gives an answer.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from service.ir.cost import multiply_adds
from service.ir.graph import Model
from service.ir.kinds import Kind
from service.ir.types import Array
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Runtime
from service.verify import budget, sizes
from service.verify.baseline import Baseline, reference
from service.verify.budget import Work
from service.verify.feeds import Feed, Inputs
from service.verify.harness import Harness
from service.verify.seeded import Style
from service.verify.subjects import Function, Recording

# Of the budget: for all edges on one runtime, and for a single large input.
_SHARE, _LARGE_SHARE = 1 / 8, 1 / 40
_DECIDE = {
    *(Kind.IF, Kind.WHILE, Kind.STABLEHLO_WHILE, Kind.STABLEHLO_CASE),
    *(Kind.WHERE, Kind.UNIQUE, Kind.NON_MAX_SUPPRESSION_V4, Kind.NON_MAX_SUPPRESSION_V5),
}
_WORDS = {
    Style.NORMAL: "inputs",
    Style.SIGNED: "integers of both signs in inputs",
    Style.REPEATED: "integers that are all 0 in inputs",
    Style.ZEROS: "zeros in inputs",
    Style.NEGATIVE: "negative numbers in inputs",
    Style.ONES: "ones in inputs",
}


class Edge(NamedTuple):
    call: Call
    work: Work


def of(inputs: Inputs, whole_budget: float, by_signature: bool = False) -> list[Edge]:
    """The edges of the inputs' model, the most telling first."""
    model = inputs.original
    sized = sizes.of_dynamic_dimensions(model, _LARGE_SHARE * whole_budget)
    first = sized[0] if sized else sizes.Sizing({}, Work.of(model.ops()))
    styles = [feed.style for feed in inputs.suited_feeds([Style.SIGNED, Style.NEGATIVE, Style.REPEATED])]
    if _decides(model):
        styles += [Style.ZEROS, Style.NEGATIVE, Style.ONES]
    feeds = [(Feed(shapes=shapes), work) for shapes, work in sized]
    feeds[1:1] = [(Feed(style, shapes=first.shapes), first.work) for style in dict.fromkeys(styles)]
    return [Edge(call, work) for feed, work in feeds for call in labelled(inputs, feed, by_signature)]


def _decides(model: Model) -> bool:
    """Whether the numbers in its inputs choose which ops run, or on how many elements."""
    return any(op.kind in _DECIDE for op in model.ops())


def labelled(inputs: Inputs, feed: Feed, by_signature: bool = False) -> list[Call]:
    calls = inputs.calls(inputs.original, [feed], by_signature)
    shapes = (", ".join(f"[{','.join(map(str, array.shape))}]" for array in call.inputs) for call in calls)
    return [replace(call, label=f"{_WORDS[feed.style]} of {text}") for call, text in zip(calls, shapes, strict=True)]


def affordable(edges: Iterable[Edge], whole_budget: float, runtime: Runtime) -> list[Call]:
    """The calls that the budget pays for, on a model and on what it is compared with. XNNPACK gets one at least."""
    allowance = _SHARE * whole_budget
    calls: list[Call] = []
    for call, work in edges:
        cost = 2 * (work.plain if runtime is PLAIN else work.fast)
        if cost <= allowance or not (calls or runtime is PLAIN):
            allowance -= cost
            calls.append(call)
    return calls


def of_undeclared_sizes(harness: Harness, batch_only: bool = False) -> Baseline | None:
    """What the original gives at sizes that its file does not declare, if LiteRT can resize it all the same."""
    model = harness.original.model
    main = model.graphs[0]

    def with_whole_batch(function: Function) -> Function:
        """An op that flattens can absorb any size into the batch, and no app wants that."""

        def run(call: Call) -> list[Array]:
            outputs = function(call)
            batches = (
                array.shape[:1]
                for value, array in zip(main.inputs + main.outputs, [*call.inputs, *outputs], strict=True)
                if value.shape[:1] == (1,)
            )
            if len(set(batches)) > 1:
                raise ValueError("its outputs have another batch than its inputs")
            return outputs

        return run

    wanted = [*sizes.larger_batch(model), *(() if batch_only else sizes.of_fixed_dimensions(model))]
    calls = [labelled(harness.inputs, Feed(shapes=shapes))[0] for shapes in wanted]
    probing = _probing(harness)
    subject = reference(probing, XNNPACK, harness.original, affords_plain=False).adapted(with_whole_batch)
    fitting = _fitting(probing, calls)
    found = subject.recorded_where_it_runs(
        fitting[: budget.affordable(fitting, _SHARE * harness.budget, 2 * harness.work.fast, least=2)]
    )
    return Baseline(harness, {XNNPACK: found}) if isinstance(found, Recording) else None


def baselines(harness: Harness) -> tuple[Baseline | None, Baseline | None]:
    """What the original gives for the edges that it takes: those that bind a result, and those that do not.

    Many of XNNPACK's kernels refuse an empty batch, so holding a network to that would undo most of its rewrites.
    """
    edges = of(harness.inputs, harness.budget)
    has_layers = any(map(multiply_adds, harness.original.model.ops()))
    probing = _probing(harness)
    left = set(_fitting(probing, [edge.call for edge in edges]))

    def recorded(runtime: Runtime, twin: Runtime, calls: Sequence[Call]) -> dict[Runtime, Recording]:
        found = probing.subject(runtime, harness.original, [twin]).recorded_where_it_runs(calls) if calls else None
        return {runtime: found} if isinstance(found, Recording) else {}

    on_plain = affordable([edge for edge in edges if edge.call in left], harness.budget, PLAIN)
    binding = recorded(PLAIN, XNNPACK, on_plain)
    left -= set(on_plain).difference(*(each.calls for each in binding.values()))
    on_xnnpack = affordable([edge for edge in edges if edge.call in left], harness.budget, XNNPACK)
    optional = [call for call in on_xnnpack if call.is_empty and has_layers]
    binding |= recorded(XNNPACK, PLAIN, [call for call in on_xnnpack if call not in optional])
    first, second = (
        Baseline(harness, each) if each else None for each in (binding, recorded(XNNPACK, PLAIN, optional))
    )
    return first, second


def _probing(harness: Harness) -> Harness:
    """A limit that the original hits on an edge shapes no result, so it stays out of the request's record."""
    return replace(harness, runner=replace(harness.runner, record=[]))


def _fitting(harness: Harness, calls: Sequence[Call]) -> Sequence[Call]:
    """The calls whose shapes LiteRT's own ops accept. XNNPACK also takes some that make no sense."""

    if not calls:
        return []

    def load() -> Function:
        session = PLAIN.load(harness.original.path)

        def prepare(call: Call) -> list[Array]:
            session.feed(call)
            return []

        return prepare

    found = replace(harness.subject(PLAIN, harness.original), load=load).recorded_where_it_runs(calls)
    return found.calls if isinstance(found, Recording) else []
