"""Chains of reshapes and transposes, as one permutation of factored axes."""

from dataclasses import dataclass
from itertools import accumulate

from service.ir import dims, shapes
from service.ir.dims import Dim, Shape
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, rule

_LONGEST_CHAIN = 8


@dataclass(frozen=True)
class Permutation:
    """View the source as `factors`, then put those in `order`. No factor is 1."""

    factors: Shape
    order: tuple[int, ...]

    @staticmethod
    def identity(shape: Shape) -> "Permutation":
        size = dims.product(shape)
        return Permutation((), ()) if size == 1 else Permutation((size,), (0,))

    def merged(self) -> "Permutation":
        """With factors that travel together made one."""
        runs: list[list[int]] = []
        for factor in self.order:
            if runs and runs[-1][-1] + 1 == factor:
                runs[-1].append(factor)
            else:
                runs.append([factor])
        in_source = sorted(runs)
        factors = tuple(dims.product(self.factors[index] for index in run) for run in in_source)
        return Permutation(factors, tuple(map(in_source.index, runs)))

    def transposed(self, shape: Shape, order: tuple[int, ...]) -> "Permutation | None":
        """After viewing the result as `shape` and transposing that. None if `shape` cuts across the factors."""
        step = Permutation(*_without_units(shape, order)).merged()
        pieces: list[list[Dim]] = [[] for _ in self.factors]
        axes: list[list[tuple[int, int]]] = []
        pending = [(index, self.factors[index]) for index in reversed(self.order)]
        for wanted in step.factors:
            axes.append([])
            while wanted != 1:
                if not pending:
                    return None
                index, size = pending.pop()
                if (rest := dims.quotient(wanted, size)) is not None:
                    wanted = rest
                elif (rest := dims.quotient(size, wanted)) is not None:
                    pending.append((index, rest))
                    size, wanted = wanted, 1
                else:
                    return None
                axes[-1].append((index, len(pieces[index])))
                pieces[index].append(size)
        if pending:
            return None
        starts = [0, *accumulate(map(len, pieces))]
        new_order = tuple(starts[index] + part for axis in step.order for index, part in axes[axis])
        return Permutation(tuple(size for parts in pieces for size in parts), new_order).merged()

    def inverse(self) -> "Permutation":
        return Permutation(tuple(self.factors[index] for index in self.order), inverted(self.order))

    def on_axes_of(self, shape: Shape) -> tuple[int, ...] | None:
        """The same movement as a transpose of `shape` itself, if its axes do not straddle factors."""
        groups: list[list[int]] = [[] for _ in self.factors]
        index, left = 0, self.factors[0]
        for axis, dim in enumerate(shape):
            if left == 1 and dim != 1:
                index += 1
                if index == len(self.factors):
                    return None
                left = self.factors[index]
            rest = dims.quotient(left, dim)
            if rest is None:
                return None
            groups[index].append(axis)
            left = rest
        return tuple(axis for index in self.order for axis in groups[index])


def inverted(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _without_units(shape: Shape, order: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    kept = [axis for axis, dim in enumerate(shape) if dim != 1]
    return tuple(shape[axis] for axis in kept), tuple(kept.index(axis) for axis in order if axis in kept)


def _with_units_placed(source: Shape, order: tuple[int, ...], target: Shape) -> tuple[int, ...]:
    """Axes of size 1 can go anywhere, so send them where `target` has them, if that gives `target`."""
    units = [axis for axis, dim in enumerate(source) if dim == 1]
    others = [axis for axis in order if source[axis] != 1]
    if len(source) != len(target) or [source[axis] for axis in others] != [dim for dim in target if dim != 1]:
        return order
    return tuple((units if dim == 1 else others).pop(0) for dim in target)


def rearranged(build: RuleBuilder, source: Value, movement: Permutation, target: Shape) -> Value:
    """At most reshape, transpose, reshape; a reshape is left out where the transpose can do without."""
    if len(movement.factors) < 2:
        return build.reshape(source, target)
    limit = max(len(movement.factors), 4)
    if source.rank <= limit and (order := movement.on_axes_of(source.shape)):
        return build.reshape(build.transpose(source, _with_units_placed(source.shape, order, target)), target)
    if len(target) <= limit and (back := movement.inverse().on_axes_of(target)):
        return build.transpose(build.reshape(source, [target[axis] for axis in back]), inverted(back))
    return build.reshape(build.transpose(build.reshape(source, movement.factors), movement.order), target)


def composed(chain: list[Op]) -> Permutation | None:
    movement: Permutation | None = Permutation.identity(chain[0].input.shape)
    for op in chain:
        if movement is not None and op.kind is Kind.TRANSPOSE:
            movement = movement.transposed(op.input.shape, shapes.permutation(op))
    return movement


def _cost(ops: list[Op]) -> tuple[int, int]:
    return sum(op.kind is Kind.TRANSPOSE for op in ops), len(ops)


def _made_since(value: Value, source: Value) -> list[Op]:
    ops = []
    while value is not source and value.producer is not None:
        ops.append(value.producer)
        value = value.producer.input
    return ops


@rule(Trait.RESHAPES, Kind.TRANSPOSE)
def movement_chain(last: Op, build: RuleBuilder) -> Outcome:
    """A chain of reshapes and transposes becomes the shortest one that moves the data the same way."""
    if 0 in last.output.shape or last.input.buffer is not None:
        return None
    chain = [last]
    while len(chain) < _LONGEST_CHAIN and (op := chain[0].input.made_by(Trait.RESHAPES, Kind.TRANSPOSE)):
        chain.insert(0, op)
    # An op with other readers stays, so only those after it are saved.
    first_saved = max((index + 1 for index, op in enumerate(chain[:-1]) if not op.output.sole_user), default=0)
    for start in range(len(chain)):
        if (movement := composed(chain[start:])) is None:
            continue
        source = chain[start].input
        result = rearranged(build, source, movement, last.output.shape)
        new, old = _cost(_made_since(result, source)), _cost(chain[max(start, first_saved) :])
        if new < old or (new == old and start < first_saved and len(movement.factors) < 2):
            return result
    return None


@rule(Kind.SQUEEZE, Kind.EXPAND_DIMS, Kind.PACK, Kind.UNPACK)
def plain_reshape(op: Op, build: RuleBuilder) -> Outcome:
    """SQUEEZE, EXPAND_DIMS, and PACK or UNPACK of a single tensor are a RESHAPE, which every back end takes."""
    if len(op.data_inputs) > 1 or len(op.outputs) > 1:
        return None
    return build.reshape(op.input, op.output.shape)
