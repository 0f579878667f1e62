"""Chains of reshapes and transposes: finding them, and what they cost."""

from collections.abc import Sequence
from typing import NamedTuple

from service.analysis.permutations import Permutation, Plan
from service.ir import dims, shapes
from service.ir.builder import Builder
from service.ir.dims import Shape
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait

LONGEST = 8
# Costs are in bytes moved. A reshape moves none, and is charged for being an op.
RESHAPE_COST = 512
IMPOSSIBLE = 1 << 60


def is_movement(op: Op) -> bool:
    return op.plain and (op.kind is Kind.TRANSPOSE or op.has(Trait.RESHAPES)) and 0 not in op.output.shape


def before(value: Value) -> list[Op]:
    """The movement that ends in `value`, first op first."""
    chain: list[Op] = []
    while len(chain) < LONGEST and (op := value.producer) and is_movement(op):
        chain.insert(0, op)
        value = op.input
    return chain


def onward(first: Op) -> list[Op]:
    """`first`, and the movement that alone reads its result."""
    chain = [first]
    while len(chain) < LONGEST and (op := chain[-1].output.sole_user) and is_movement(op):
        if op.input is not chain[-1].output:
            break
        chain.append(op)
    return chain


def private_part(chain: list[Op]) -> list[Op]:
    """The ops that go when nothing reads the chain's end any more."""
    return chain[max((index + 1 for index, op in enumerate(chain[:-1]) if not op.output.sole_user), default=0) :]


def composed(chain: Sequence[Op], start: Permutation) -> Permutation | None:
    movement: Permutation | None = start
    for op in chain:
        if movement is not None and op.kind is Kind.TRANSPOSE:
            movement = movement.transposed(op.input.shape, shapes.permutation(op))
    return movement


def repeated(build: Builder, chain: Sequence[Op], value: Value) -> Value:
    """The same movement of another tensor."""
    for op in chain:
        value = build.copy(op, [value, *op.inputs[1:]], like=value)
    return value


def _transpose_cost(value: Value) -> int:
    return 3 * RESHAPE_COST + value.nbytes


def cost(chain: Sequence[Op]) -> int:
    return sum(_transpose_cost(op.output) if op.kind is Kind.TRANSPOSE else RESHAPE_COST for op in chain)


def plan_cost(plan: Plan, value: Value) -> int:
    reshapes = plan.reshapes
    if any(sum(isinstance(dim, dims.Dynamic) for dim in shape) > 1 for shape in reshapes):
        return IMPOSSIBLE
    return RESHAPE_COST * len(reshapes) + (_transpose_cost(value) if plan.order else 0)


class Route(NamedTuple):
    """A way to some tensor: carry out `plan` on `start`."""

    cost: int
    start: Value
    plan: Plan

    def take(self, build: Builder) -> Value:
        return self.plan.carry_out(build, self.start)


def cheapest(value: Value, order: tuple[int, ...], target: Shape) -> Route:
    """The way to `value`, transposed by `order` and viewed as `target`, from it or from what it was moved from."""
    chain = before(value)
    routes = []
    for index, start in enumerate([*(op.input for op in chain), value]):
        movement = composed(chain[index:], Permutation.identity(start.shape))
        if movement is not None and order:
            movement = movement.transposed(shapes.padded(value.shape, len(order)), order)
        if movement is not None:
            plan = Plan.of(start.shape, movement, target)
            routes.append(Route(0 if value.is_weight else plan_cost(plan, value), start, plan))
    return min(routes, key=lambda route: route.cost)


def saved_by(route: Route, value: Value) -> int:
    """What the movement into `value` costs that goes when its only reader takes `route`."""
    chain = private_part(before(value))
    return cost(chain[next((index + 1 for index, op in enumerate(chain) if op.output is route.start), 0) :])
