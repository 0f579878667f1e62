"""Where single elements of a tensor come from, behind the ops that only move them, and through counted loops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from service.analysis.loops import Known, Loop
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.shapes import Unknown
from service.ir.table import Trait
from service.ir.types import Array


class Elements(NamedTuple):
    value: Value
    indices: Array
    """Into the flattened tensor, in any shape."""
    turn: int | None = None
    """For a tensor of the loop's body."""

    @staticmethod
    def all_of(value: Value, turn: int | None = None) -> "Elements":
        return Elements(value, np.arange(value.size).reshape(-1, *dims.example(value.shape[-1:])), turn)

    def are(self, other: "Elements") -> bool:
        return (self.value, self.turn) == (other.value, other.turn) and np.array_equal(self.indices, other.indices)

    def of_operand(self, op: Op, index: int) -> "Elements":
        """Those that an elementwise op reads for these elements of its result."""
        value = op.inputs[index]
        if value.size == op.output.size:
            return self._replace(value=value)
        places = np.arange(value.size).reshape(dims.example(value.shape))
        return Elements(value, np.broadcast_to(places, dims.example(op.output.shape)).flat[self.indices], self.turn)


@dataclass
class Tracer:
    loop: Loop | None = None
    turns: Sequence[Known] = ()
    _numbered: dict[Op, dict[int, Array]] = field(default_factory=dict)
    _moves: dict[Op, tuple[int | None, list[Array]]] = field(default_factory=dict)
    """For each op, the turn that it was last evaluated for and its flat results."""

    def origins(self, wanted: Elements) -> Iterator[tuple[Array, Elements]]:
        """For each tensor that they come from: their places among the wanted ones, and its elements, both flat."""
        pending = [(np.arange(wanted.indices.size), wanted._replace(indices=wanted.indices.ravel()))]
        while pending:
            places, elements = pending.pop()
            if (sources := self._sources(elements)) is None:
                yield places, elements
            else:
                pending += ((places[taken], each) for taken, each in sources if each.indices.size)

    def origin(self, wanted: Elements) -> Elements:
        """The elements as they are, if they come from several tensors."""
        found = list(self.origins(wanted))
        if len(found) != 1:
            return wanted
        return found[0][1]._replace(indices=found[0][1].indices.reshape(wanted.indices.shape))

    def _sources(self, elements: Elements) -> list[tuple[Array | slice, Elements]] | None:
        value, indices, turn = elements
        if self.loop and (across := self._across_turns(self.loop, elements)):
            return [(slice(None), across)]
        op = value.made_by(Trait.MOVES, Kind.DYNAMIC_UPDATE_SLICE)
        if op is None or not value.is_static or not all(each.same_elements(value) for each in op.data_inputs):
            return None
        if op.has(Trait.RESHAPES):
            return [(slice(None), Elements(op.input, indices, turn))]
        try:
            moved = self._updated(op, elements) if op.kind is Kind.DYNAMIC_UPDATE_SLICE else self._moved(op, elements)
        except (Unknown, IndexError, ValueError):
            return None
        found, start = [], 0
        for operand in op.inputs[:2] if op.kind is Kind.DYNAMIC_UPDATE_SLICE else op.data_inputs:
            taken = (start <= moved) & (moved < start + operand.size)
            found.append((taken, Elements(operand, moved[taken] - start, turn)))
            start += operand.size
        return list(found)

    def _across_turns(self, loop: Loop, elements: Elements) -> Elements | None:
        value, indices, turn = elements
        if value.producer is loop.op:
            return Elements(loop.body.outputs[loop.op.outputs.index(value)], indices, len(self.turns) - 1)
        if turn is None or value not in loop.body.inputs:
            return None
        slot = loop.body.inputs.index(value)
        if turn == 0 or loop.is_invariant(slot):
            return Elements(loop.op.inputs[slot], indices)
        return Elements(loop.body.outputs[slot], indices, turn - 1)

    def _known(self, value: Value, turn: int | None) -> Array:
        data = value.data if value.data is not None or turn is None else self.turns[turn].get(value)
        if data is None:
            raise Unknown
        return data

    def _moved(self, op: Op, elements: Elements) -> Array:
        """Each element's index among those of all the op's data operands, one after another."""
        if op.spec.evaluate is None or op.has(Trait.PADS) or not all(value.is_static for value in op.inputs):
            raise Unknown
        is_fixed = all(value.data is not None or value in op.data_inputs for value in op.inputs)
        turn = None if is_fixed else elements.turn
        if op not in self._moves or self._moves[op][0] != turn:
            if op not in self._numbered:
                self._numbered[op] = _numbered_elements(op)
            numbered = self._numbered[op]
            operands = (
                numbered[at] if at in numbered else self._known(each, turn) for at, each in enumerate(op.inputs)
            )
            results = op.spec.evaluate(op, *operands)
            self._moves[op] = turn, [np.ravel(each) for each in (results if isinstance(results, list) else [results])]
        return np.asarray(self._moves[op][1][op.outputs.index(elements.value)][elements.indices])

    def _updated(self, op: Op, elements: Elements) -> Array:
        whole, part = (dims.example(value.shape) for value in op.inputs[:2])
        start = self._known(op.inputs[2], elements.turn).clip(0, np.subtract(whole, part))
        within = np.array(np.unravel_index(elements.indices, whole)) - start[:, None]
        is_new = ((within >= 0) & (within < np.array(part)[:, None])).all(0)
        return np.where(is_new, op.input.size + np.ravel_multi_index(within, part, mode="clip"), elements.indices)


def _numbered_elements(op: Op) -> dict[int, Array]:
    """For each data operand, by its place: the numbers of its elements, counted through all of them."""
    found, start = {}, 0
    for at in range(len(op.inputs))[op.spec.data]:
        value = op.inputs[at]
        found[at] = np.arange(start, start := start + value.size).reshape(dims.example(value.shape))
    return found
