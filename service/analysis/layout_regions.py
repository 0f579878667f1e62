"""A connected set of ops that could all work in one view, and what moving any of them there would cost."""

from collections import deque
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import NamedTuple

from service.analysis import chains
from service.analysis.chains import IMPOSSIBLE, RESHAPE_COST, Route
from service.analysis.min_cut import Choice
from service.analysis.permutations import Permutation, Plan, inverted
from service.analysis.views import Recipe, View, recipe
from service.ir import shapes
from service.ir.builder import Builder
from service.ir.dims import Shape
from service.ir.graph import Op, Value
from service.ir.table import Trait

# Larger regions are settled a part at a time, which keeps the time linear.
_LARGEST = 300


class _Exit(NamedTuple):
    """Movement that starts from a tensor of the region, and what it would be from the tensor in the view."""

    chain: list[Op]
    plan: Plan


class Region:
    def __init__(self, view: View, seeds: Iterable[Op]) -> None:
        self.view = view
        self.recipes: dict[Op, Recipe] = {}
        self._readers: dict[Value, list[Op]] = {}
        pending, seen = deque(seeds), set()
        while pending and len(self.recipes) < _LARGEST:
            op = pending.popleft()
            if op in seen:
                continue
            seen.add(op)
            found = recipe(op, view)
            # Movement between two ops of the region would be charged from both ends.
            if found is None or any(other in self.recipes for other in _linked_by_movement(op, found)):
                continue
            self.recipes[op] = found
            for value in dict.fromkeys(found.operands):
                if not value.is_weight:
                    self._readers.setdefault(value, []).append(op)
                    if len(self._readers[value]) == 1:
                        pending.extend(filter(None, [value.producer, *value.users]))
            if found.final_shape is None:
                pending.extend(user for value in op.outputs for user in value.users)

    def _viewed(self, value: Value) -> Shape:
        shape = self.view.shape(value.shape)
        assert shape is not None
        return shape

    def _is_inside(self, value: Value) -> bool:
        return value.producer in self.recipes and self.recipes[value.producer].final_shape is None

    def _way_in(self, value: Value) -> Route:
        target = self._viewed(value)
        route = chains.cheapest(value, self.view.order, target)
        if value.rank < self.view.rank and value.rank <= len(target) and value.size == 1 and value.is_static:
            return Route(0, value, Plan(value.shape, value.shape, (), value.shape))
        for user in value.users if route.cost else ():
            order = shapes.permutation(user) if chains.is_movement(user) and not user.has(Trait.RESHAPES) else ()
            if (
                chains.is_movement(user)
                and user.input is value
                and (order, user.output.shape) == (self.view.order, target)
            ):
                return Route(0, user.output, Plan(target, target, (), target))
        return route

    def _way_out(self, value: Value, chain: list[Op]) -> Plan | None:
        viewed = self._viewed(value)
        movement: Permutation | None = Permutation.identity(viewed)
        if movement is not None and self.view.order:
            movement = movement.transposed(viewed, inverted(self.view.order))
        movement = movement and chains.composed(chain, movement)
        return None if movement is None else Plan.of(viewed, movement, (chain[-1].output if chain else value).shape)

    def _exits(self, value: Value) -> list[_Exit]:
        onward = [chains.onward(user) for user in value.users if chains.is_movement(user) and user.input is value]
        return [_Exit(chain, plan) for chain in onward if (plan := self._way_out(value, chain))]

    def _needed_as_it_is(self, value: Value, readers: Iterable[Op], exits: list[_Exit]) -> bool:
        served = {op for op in readers if self.recipes[op].operands.count(value) == op.inputs.count(value)}
        served.update(each.chain[0] for each in exits)
        return value.is_output or not served.issuperset(value.users)

    def worth_moving(self) -> list[Op]:
        choice = Choice()
        for value, readers in self._readers.items():
            if not self._is_inside(value):
                self._charge_entry(choice, value, readers)
        for op, found in self.recipes.items():
            if found.final_shape is None:
                for value in op.outputs:
                    self._charge_result(choice, op, value)
            elif found.final_shape != op.output.shape:
                reshape = Plan(found.final_shape, op.output.shape, (), op.output.shape)
                choice.charge_if_any_moves([op], chains.plan_cost(reshape, op.output))
        moved = choice.best()
        return [op for op in self.recipes if op in moved]

    def _charge_entry(self, choice: Choice, value: Value, readers: list[Op]) -> None:
        route = self._way_in(value)
        choice.charge_if_any_moves(readers, route.cost)
        if self._needed_as_it_is(value, readers, []):
            return
        if self._reduces_to(value):
            choice.charge_if_any_stays(readers, RESHAPE_COST)
        if route.start not in (user.output for user in value.users):
            choice.charge_if_any_stays(readers, chains.saved_by(route, value))

    def _reduces_to(self, value: Value) -> bool:
        """Whether a reduction that drops axes makes the value, and could make its view by keeping them."""
        return value.producer not in self.recipes and not self.view.order and self._viewed(value) == kept_shape(value)

    def _charge_result(self, choice: Choice, op: Op, value: Value) -> None:
        exits, readers = self._exits(value), self._readers.get(value, [])
        for chain, plan in exits:
            choice.charge_if_any_stays([op], chains.cost(chain))
            choice.charge_if_any_moves([op], chains.plan_cost(plan, value))
        # One conversion serves all who need the tensor in the other form.
        back = self._way_out(value, [])
        conversion = max(self._way_in(value).cost, IMPOSSIBLE if back is None else chains.plan_cost(back, value))
        choice.charge_if_any_moves([op, *readers], conversion)
        if not self._needed_as_it_is(value, readers, exits):
            choice.charge_if_any_stays([op, *readers], conversion)

    def rebuilt(self, build: Builder, moved: list[Op]) -> dict[Value, Value]:
        moving = set(moved)
        in_view: dict[Value, Value] = {}
        replacements: dict[Value, Value] = {}
        for op in _producers_first(moved):
            found = self.recipes[op]
            for value in found.operands:
                if value not in in_view:
                    in_view[value] = self._way_in(value).take(build)
            results = found.make(build, [in_view[value] for value in found.operands])
            if found.final_shape is not None:
                replacements[op.output] = build.reshape(results[0], op.output.shape)
                continue
            for value, result in zip(op.outputs, results, strict=True):
                in_view[value] = result = build.reshape(result, self._viewed(value))
                exits = self._exits(value)
                replacements |= {chain[-1].output: plan.carry_out(build, result) for chain, plan in exits}
                readers = [reader for reader in self._readers.get(value, []) if reader in moving]
                if self._needed_as_it_is(value, readers, exits) and (back := self._way_out(value, [])):
                    replacements[value] = back.carry_out(build, result)
        return replacements


def kept_shape(value: Value) -> Shape | None:
    """The shape that a reduction's result would have if it kept its axes."""
    op = value.made_by(Trait.REDUCES)
    if op is None or op.inputs[1].contents is None or not op.input.rank:
        return None
    return tuple(1 if axis in op.axes else dim for axis, dim in enumerate(op.input.shape))


def _linked_by_movement(op: Op, found: Recipe) -> Iterator[Op | None]:
    for value in found.operands:
        if chain := chains.before(value):
            yield chain[0].input.producer
    pending = [user for value in op.outputs for user in value.users if chains.is_movement(user)]
    while pending:
        for user in pending.pop().output.users:
            yield user
            if chains.is_movement(user):
                pending.append(user)


def _producers_first(ops: list[Op]) -> Iterator[Op]:
    members = set(ops)
    needs = {op: [value.producer for value in op.inputs if value.producer in members] for op in ops}
    return (op for op in TopologicalSorter(needs).static_order() if op is not None)
