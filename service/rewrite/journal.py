"""The record of what each rewrite did. It holds no weights, so replaced ones are freed."""

from dataclasses import dataclass, field
from typing import NamedTuple

from service.ir import text
from service.ir.graph import ABSENT, Op, Value
from service.rewrite.context import EVERYWHERE, Site
from service.rewrite.rule import Rule


class TensorNote(NamedTuple):
    id: int
    name: str
    type: str
    constant: bool
    value: str | None

    @staticmethod
    def of(value: Value) -> "TensorNote":
        contents = text.constant_text(value)
        return TensorNote(
            value.id, text.printable(value.name), text.type_text(value), value.buffer is not None, contents
        )


class OpNote(NamedTuple):
    id: int
    kind: str
    options: str
    inputs: tuple[TensorNote, ...]
    outputs: tuple[TensorNote, ...]

    @staticmethod
    def of(op: Op) -> "OpNote":
        inputs, outputs = (tuple(TensorNote.of(v) for v in side if v is not ABSENT) for side in (op.inputs, op.outputs))
        return OpNote(op.id, text.printable(op.label), text.options_text(op), inputs, outputs)


@dataclass
class Rewrite:
    rule: Rule
    graph: int = 0
    root: int = EVERYWHERE
    removed: list[OpNote] = field(default_factory=list)
    added: list[OpNote] = field(default_factory=list)
    successors: dict[int, int] = field(default_factory=dict)
    """The added op that carries on a removed one, by their ids."""
    results: list[int] = field(default_factory=list)
    """The values that the rest of the graph reads, before and after."""
    affected: list[int] = field(default_factory=list)
    """The values, and the ops whose operands, would be wrong if the rewrite were."""
    retired: list[int] = field(default_factory=list)
    """The values and ops that it took out of the graph."""
    note: str = ""

    @property
    def site(self) -> Site:
        return self.rule.name, self.root


class NearMiss(NamedTuple):
    rule: Rule
    graph: int
    op: Op
    reason: str
    option: str


@dataclass
class Journal:
    rewrites: list[Rewrite] = field(default_factory=list)
    near_misses: dict[Site, NearMiss] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
