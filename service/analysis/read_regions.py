"""The ops before a tensor that could compute only the part of it that is read, and which of them should."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from service.analysis.chains import IMPOSSIBLE
from service.analysis.dependence import Places, narrowed, operand_places
from service.analysis.min_cut import Choice
from service.analysis.selections import Place, Selection
from service.ir import cost
from service.ir.builder import CannotBuild, new_ops
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import RuleBuilder

# Costs are in bytes moved. Running an op at all takes about as long as moving this many.
OP_COST = 4096
_MULTIPLY_ADDS_PER_BYTE = 2
# XNNPACK takes neither a GATHER nor a slice with steps, so each one ends a partition.
_SCATTERED_FACTOR = 4
# Larger regions are settled a part at a time, which keeps the time linear.
_LARGEST = 300


class _Part(NamedTuple):
    """The selected part of one tensor."""

    value: Value
    place: Place


class _Step(NamedTuple):
    """Where the selected axis lies in an op's results, and in its operands."""

    place: Place
    operands: Places


def _work(op: Op) -> int:
    moved = max(op.input.nbytes * op.has(Trait.REDUCES), sum(value.nbytes for value in op.outputs))
    return 0 if op.has(Trait.RESHAPES) else moved + cost.multiply_adds(op) // _MULTIPLY_ADDS_PER_BYTE


class ReadRegion:
    """It grows from `end`, of which `readers` need only a selection, to each op whose every reader needs that too."""

    def __init__(
        self, build: RuleBuilder, end: Value, axis: int, selection: Selection, readers: Collection[Op]
    ) -> None:
        self._build, self._selection = build, selection
        self._end, self._end_readers = _Part(end, Place(axis)), readers
        self._steps: dict[Op, _Step] = {}
        self._readers: dict[_Part, list[Op]] = {}
        pending = [end.producer]
        while pending and len(self._steps) < _LARGEST:
            op = pending.pop()
            place = None if op is None or op in self._steps else self._place_read(op)
            if op is None or place is None or (operands := operand_places(op, selection, place)) is None:
                continue
            self._steps[op] = _Step(place, operands)
            for part in dict.fromkeys(_Part(op.inputs[index], at) for index, at in operands.items()):
                self._readers.setdefault(part, []).append(op)
                pending.append(part.value.producer)

    def _place_read(self, op: Op) -> Place | None:
        """The one place where all who read the op's results select from them, if there is one."""
        places: set[Place | None] = set()
        for value in op.outputs:
            if value.is_output:
                return None
            for user in value.users:
                if value is self._end.value and user in self._end_readers and user.inputs.count(value) == 1:
                    places.add(self._end.place)
                elif user in self._steps:
                    operands = self._steps[user].operands
                    places.update(operands.get(index) for index, each in enumerate(user.inputs) if each is value)
                else:
                    return None
        return places.pop() if len(places) == 1 else None

    def _cost_of_taking(self, part: _Part) -> int:
        if self._selection.is_taken_ahead(part.value):
            return 0
        try:
            added = new_ops([self._selection.take(self._build, *part)])
        except CannotBuild:
            return IMPOSSIBLE
        rejects = self._build.context.rejects
        if any(op.output.rank > op.spec.max_rank for op in added) or (
            any(map(rejects, added)) and not any(map(rejects, self._end_readers))
        ):
            return IMPOSSIBLE
        return self._cost_of_selecting(part.value) + OP_COST * (len(added) - 1)

    def _cost_of_selecting(self, value: Value) -> int:
        factor = 1 if self._selection.is_contiguous else _SCATTERED_FACTOR
        return factor * OP_COST + self._selection.selected_part(value.nbytes)

    def worth_narrowing(self, ops_after: int) -> list[Op]:
        """The ops that should compute only the selection, producers first, by a minimum cut.

        `ops_after` is how many ops it takes to make what the readers make, from the selection.
        """
        last = self._end.value.producer
        if last is None or last not in self._steps:
            return []
        choice = Choice()
        choice.charge_if_any_moves([last], OP_COST * max(ops_after - (len(self._end_readers) - 1), 0))
        choice.charge_if_any_stays([last], self._cost_of_selecting(self._end.value))
        for op in self._steps:
            choice.charge_if_any_stays([op], self._selection.other_part(_work(op)))
        for part, readers in self._readers.items():
            taking = self._cost_of_taking(part)
            choice.charge_if_any_moves(readers, taking)
            if part.value.producer in self._steps:
                # The tensor is sliced only if its readers move and its producer does not.
                choice.charge_if_any_stays([part.value.producer], taking)
                choice.moves_only_with(part.value.producer, readers)
        moved = choice.best()
        ops = [op for op in reversed(self._steps) if op in moved]
        # Where nothing but reshapes would move, other rules place the slice, and this one would undo them.
        working = [op for op in ops if _work(op)]
        if not isinstance(self._selection.size, int):
            # Savings on a dynamic axis are guessed, so two selections could each seem better first, for ever.
            working = [op for op in working if not op.has(Trait.SLICES) and op.kind is not Kind.GATHER]
        return ops if working else []

    def selected(self, ops: Sequence[Op]) -> Value:
        """The selected part of the region's end, with `ops` computing no more than that needs."""
        made: dict[_Part, Value] = {}
        for op in ops:
            place, places = self._steps[op]
            operands = list(op.inputs)
            for index, at in places.items():
                if (part := _Part(operands[index], at)) not in made:
                    made[part] = self._selection.take(self._build, *part)
                operands[index] = made[part]
            results = narrowed(self._build, op, place, places, operands)
            made |= {_Part(old, place): new for old, new in zip(op.outputs, results, strict=True)}
        return made[self._end]
