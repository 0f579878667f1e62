"""The `@rule` decorator. A rule's name and docstring are what the diff and /v1/rules show."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from service.ir.builder import Builder
from service.ir.graph import ABSENT, Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.rewrite.context import Context


@dataclass(frozen=True)
class Refusal:
    """The pattern was there, and rewriting it would be wrong or a loss."""

    reason: str
    option: str = ""
    """The option that would allow it, such as `unroll=true`."""


Outcome = Value | Sequence[Value] | Mapping[Value, Value] | Refusal | None
"""What stands in for the root's output, for each of its outputs, or for any values; or why not; or no match."""


class RuleBuilder(Builder):
    def __init__(self, model: Model, graph: Graph, context: Context) -> None:
        self.model = model
        self.graph = graph
        self.context = context
        self.memo: dict[Any, Any] = {}
        """Scratch space that lasts for one sweep over the graph."""

    def slice(self, value: Value, ranges: dict[int, range]) -> Value:
        """LiteRT holds a SLICE to its declared shape, so a tensor that an app may resize gets a STRIDED_SLICE."""
        return super().slice(value, ranges) if value.is_static else self.cropped(value, ranges)


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    family: str
    sentence: str
    roots: frozenset[Kind] = frozenset()
    on_op: Callable[[Op, RuleBuilder], Outcome] | None = None
    on_model: Callable[[Model], str | None] | None = None
    only_plain: bool = True
    lowers: bool = False
    guards_results: bool = False
    """Results depend on it, so no objection about speed, size or devices stops it."""
    repairs: bool = False
    """It gives defined results to an op that had none, so the original is no reference for it. Nothing stops it."""
    is_alternative: bool = False
    """On a CPU, only tuning applies it."""
    settings: tuple[str, ...] = ("",)
    """Its variants, of which `Context.setting` names one."""
    is_ignored_by_litert: bool = False
    """Only the target's own runtime reads what it writes, so only a run on that runtime can check it."""
    custom_names: frozenset[str] = frozenset()
    """The custom ops that it replaces."""

    def starts_from(self, op: Op) -> bool:
        """Whether it may be tried on this op, which is of one of its kinds."""
        if self.custom_names:
            return op.custom_name in self.custom_names and len(op.outputs) == 1 and ABSENT not in op.inputs
        return not op.ordered and (op.plain or not self.only_plain)


def _described(function: Callable[..., Any]) -> tuple[str, str, str]:
    sentence = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
    return function.__name__, function.__module__.rpartition(".")[2], sentence


def rule(*roots: Kind | Trait, only_plain: bool = True) -> Callable[[Callable[[Op, RuleBuilder], Outcome]], Rule]:
    """A rewrite that starts from an op of one of these kinds, or with one of these traits."""
    kinds = frozenset(kind for kind, spec in TABLE.items() if kind in roots or not spec.traits.isdisjoint(roots))
    return lambda function: Rule(*_described(function), kinds, on_op=function, only_plain=only_plain)


def lowering(*roots: Kind | Trait, only_plain: bool = True) -> Callable[[Callable[[Op, RuleBuilder], Outcome]], Rule]:
    """Another form of an op, tried only where the target rejects the op or the runtime is too old for it."""
    return lambda function: replace(rule(*roots, only_plain=only_plain)(function), lowers=True)


def alternative(
    *roots: Kind, settings: tuple[str, ...] = ("",)
) -> Callable[[Callable[[Op, RuleBuilder], Outcome]], Rule]:
    """Another form of an op that is faster on some processors and shapes, so that only timing can choose it."""
    return lambda function: replace(lowering(*roots)(function), is_alternative=True, settings=settings)


def translation(*custom_names: str) -> Callable[[Callable[[Op, RuleBuilder], Outcome]], Rule]:
    """Builtin ops in place of a custom op with one of these names, which must have no effects."""
    return lambda function: Rule(
        *_described(function), frozenset([Kind.CUSTOM]), function, custom_names=frozenset(custom_names)
    )


def safeguard(*roots: Kind | Trait) -> Callable[[Callable[[Op, RuleBuilder], Outcome]], Rule]:
    return lambda function: replace(rule(*roots)(function), guards_results=True)


def repair(*roots: Kind) -> Callable[[Callable[[Op, RuleBuilder], Outcome]], Rule]:
    """What the file's author meant, in place of an op whose results on LiteRT are undefined."""
    return lambda function: replace(rule(*roots)(function), repairs=True)


def model_rule(function: Callable[[Model], str | None]) -> Rule:
    """A change to how the model is stored or ordered, which replaces no op. It returns what it did, if anything."""
    return Rule(*_described(function), on_model=function)


def ignored_by_litert(made: Rule) -> Rule:
    return replace(made, is_ignored_by_litert=True)
