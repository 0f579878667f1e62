"""Inputs that a sampler seldom makes up: odd sizes, signed and repeated integers, each branch, empty selections."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from service.ir.graph import Model
from service.ir.kinds import Kind
from service.runtimes.litert import PLAIN
from service.runtimes.protocol import Call, Runtime
from service.verify.budget import Work
from service.verify.inputs import sizes
from service.verify.inputs.feeds import Feed, Inputs
from service.verify.inputs.seeded import Style

SHARE_OF_BUDGET = 1 / 8
"""For all edges on one runtime."""
_LARGE_SHARE = SHARE_OF_BUDGET / 5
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
    feed: Feed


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
    return [Edge(call, work, feed) for feed, work in feeds for call in labelled(inputs, feed, by_signature)]


def _decides(model: Model) -> bool:
    """Whether the numbers in its inputs choose which ops run, or on how many elements."""
    return any(op.kind in _DECIDE for op in model.ops())


def labelled(inputs: Inputs, feed: Feed, by_signature: bool = False) -> list[Call]:
    calls = inputs.calls(inputs.original, [feed], by_signature)
    shapes = (", ".join(f"[{','.join(map(str, array.shape))}]" for array in call.inputs) for call in calls)
    return [replace(call, label=f"{_WORDS[feed.style]} of {text}") for call, text in zip(calls, shapes, strict=True)]


def affordable(edges: Iterable[Edge], whole_budget: float, runtime: Runtime) -> list[Call]:
    """The calls that the budget pays for, on a model and on what it is compared with. XNNPACK gets one at least."""
    allowance = SHARE_OF_BUDGET * whole_budget
    calls: list[Call] = []
    for call, work, _ in edges:
        cost = 2 * (work.plain if runtime is PLAIN else work.fast)
        if cost <= allowance or not (calls or runtime is PLAIN):
            allowance -= cost
            calls.append(call)
    return calls
