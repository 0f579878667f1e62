"""Identities of arithmetic that hold for NaN, infinity and broadcasting too."""

import numpy as np

from service.analysis import rounding
from service.analysis.affine import AFFINE_KINDS, Affine, affine_of, emit
from service.analysis.bounds import bounds
from service.analysis.matching import activated, either_order, feeds_a_step, filler, is_float, squared, uniform
from service.ir import shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_NEUTRAL = {
    Kind.ADD: 0,
    Kind.SUB: 0,
    Kind.MUL: 1,
    Kind.DIV: 1,
    Kind.POW: 1,
    Kind.MAXIMUM: -np.inf,
    Kind.MINIMUM: np.inf,
    Kind.LOGICAL_AND: 1,
    Kind.LOGICAL_OR: 0,
}
_LONGEST_CHAIN = 4
# Beyond these, a constant is there to round or to overflow, as in (x + 12582912) - 12582912.
_LARGEST_CANCELLED = 64
_LARGEST_DETOUR = 2.0**24


@rule(*_NEUTRAL)
def neutral_operand(op: Op, build: RuleBuilder) -> Outcome:
    """Adding 0, multiplying by 1 and the like are left out."""
    for source, other in either_order(op):
        if filler(other) != _NEUTRAL[op.kind] or not source.same_elements(op.output):
            continue
        if shapes.padded(source.shape, op.output.rank) != op.output.shape:
            return Refusal("the op also broadcasts its operand")
        if not op.activation or is_float(source):
            return build.reshape(activated(build, source, op.activation), op.output.shape)
    return None


@rule(*AFFINE_KINDS)
def constant_chain(op: Op, build: RuleBuilder) -> Outcome:
    """A run of additions and multiplications by constants becomes one of each at most."""
    total = affine_of(op) if is_float(op.output) else None
    if total is None:
        return None
    steps = [total]
    while len(steps) < _LONGEST_CHAIN and (earlier := total.source.made_only_for_its_user_by(*AFFINE_KINDS)):
        step = None if earlier.activation else affine_of(earlier)
        if step is None or np.broadcast(*total.parts, *step.parts).size > max(total.size, step.size):
            return None
        steps.append(total)
        total = total.after(step)
        if total.ops >= len(steps) or shapes.padded(total.source.shape, op.output.rank) != op.output.shape:
            continue
        if feeds_a_step(op.output):
            return Refusal("the result is rounded or compared, so its last digit counts")
        if any(_is_detour(each, total) for each in (step, *steps)):
            return Refusal("the constants cancel, and rounding on the way is part of the result")
        rounding.require_small(rounding.cancelling(total), rounding.LARGEST_OFFSET, op.output)
        return build.reshape(emit(build, total, op.activation), op.output.shape)
    return None


def _is_detour(step: Affine, total: Affine) -> bool:
    scale = np.abs(step.scale[step.scale != 0])
    cancelled = np.any(np.abs(step.shift) > _LARGEST_CANCELLED * np.maximum(np.abs(total.shift), np.abs(total.scale)))
    return bool(cancelled or np.any(scale > _LARGEST_DETOUR) or np.any(scale < 1 / _LARGEST_DETOUR))


def _negated(value: Value) -> Value | None:
    op = value.made_by(*AFFINE_KINDS) if is_float(value) else None
    affine = affine_of(op) if op is not None and not op.activation else None
    if affine is None or affine.source.shape != value.shape or affine.shift.any() or np.any(affine.scale != -1):
        return None
    return affine.source


@rule(Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG)
def absorb_negation(op: Op, build: RuleBuilder) -> Outcome:
    """A negation goes into the addition or subtraction next to it."""
    source = _negated(op.output)
    if source and (difference := source.made_only_for_its_user_by(Kind.SUB)) and not difference.activation:
        return build.copy(difference, difference.inputs[::-1])
    for first, second in either_order(op) if op.kind in (Kind.ADD, Kind.SUB) else ():
        if second.sole_user and (source := _negated(second)):
            opposite = Kind.SUB if op.kind is Kind.ADD else Kind.ADD
            return build.op(opposite, first, source, fused_activation_function=op.activation)
    return None


@rule(Kind.POW)
def small_power(op: Op, build: RuleBuilder) -> Outcome:
    """POW with the exponent 2, 3, -1 or 0.5 becomes multiplications, a division or a root, which are far faster."""
    base, exponent = op.input, uniform(op.inputs[1])
    if not is_float(base) or base.shape != op.output.shape:
        return None
    if exponent in (2, 3):
        square = build.op(Kind.SQUARE, base)
        return square if exponent == 2 else build.op(Kind.MUL, square, base)
    if exponent == 0.5:
        return build.op(Kind.SQRT, base) if bounds(base)[0] >= 0 else Refusal("the two differ at minus infinity")
    return build.op(Kind.DIV, build.number(1), base) if exponent == -1 else None


@rule(Kind.SQUARE, Kind.MUL)
def square_ignores_sign(op: Op, build: RuleBuilder) -> Outcome:
    """An ABS or a negation before squaring is left out."""
    source = squared(op.output) if is_float(op.output) else None
    signless = source.made_by(Kind.ABS, Kind.NEG) if source else None
    return None if signless is None else build.op(Kind.SQUARE, signless.input)


@rule(Kind.SQUARE, Kind.MUL)
def squared_difference(op: Op, build: RuleBuilder) -> Outcome:
    """The square of a difference is a SQUARED_DIFFERENCE."""
    source = squared(op.output) if is_float(op.output) else None
    difference = source.made_only_for_its_user_by(Kind.SUB) if source else None
    if difference is None or difference.activation:
        return None
    return build.op(Kind.SQUARED_DIFFERENCE, *difference.inputs)


@rule(Kind.SQUARED_DIFFERENCE)
def reuse_difference(op: Op, build: RuleBuilder) -> Outcome:
    """A SQUARED_DIFFERENCE squares the difference that the graph computes anyway."""
    for other in min(op.inputs, key=lambda value: len(value.users)).users if is_float(op.output) else ():
        is_twin = other.kind is Kind.SUB and other.plain and set(other.inputs) == set(op.inputs)
        if is_twin and not other.activation and (other.output.users or other.output.is_output):
            return build.op(Kind.SQUARE, other.output)
    return None


@rule(Kind.DIV)
def reciprocal_root(op: Op, build: RuleBuilder) -> Outcome:
    """One divided by a square root is an RSQRT."""
    root = op.inputs[1].made_only_for_its_user_by(Kind.SQRT)
    if root is None or uniform(op.inputs[0]) != 1 or not is_float(op.output):
        return None
    if op.activation or root.output.shape != op.output.shape:
        return None
    if bounds(root.input)[0] <= 0:
        return Refusal("the operand may be zero or less, where RSQRT's kernels answer otherwise")
    return build.op(Kind.RSQRT, root.input)


def _holds_all(wide: DType, narrow: DType) -> bool:
    if wide.numpy is None or narrow.numpy is None or wide.numpy.kind == "c":
        return False
    # numpy calls int64 to float64 safe, though it rounds.
    return np.can_cast(narrow.numpy, wide.numpy) and wide.bits + (not wide.is_float) > narrow.bits


@rule(Kind.CAST)
def cast_chain(op: Op, build: RuleBuilder) -> Outcome:
    """A cast to a type that holds every value, and from there to another, is one cast or none."""
    first = op.input.made_by(Kind.CAST)
    if first is None or any(value.quant for value in (first.input, op.input, op.output)):
        return None
    if not _holds_all(op.input.dtype, first.input.dtype):
        return Refusal(f"{op.input.dtype.label} does not hold every {first.input.dtype.label}")
    if first.input.dtype is op.output.dtype:
        return first.input
    usual = {DType.FLOAT32, DType.INT32, DType.INT64, DType.UINT8, DType.BOOL}
    if op.input.sole_user and {first.input.dtype, op.output.dtype} <= usual:
        return build.op(Kind.CAST, first.input, like=op.output)
    return None


@rule(Trait.BROADCASTS)
def one_number_for_many(op: Op, build: RuleBuilder) -> Outcome:
    """A large constant that holds one number throughout is stored as that number, which the op broadcasts."""
    for index, value in enumerate(op.inputs):
        data = value.data
        if data is None or data.nbytes <= 256 or op.kind is Kind.PRELU or uniform(value) is None:
            continue
        operands = list(op.inputs)
        operands[index] = build.constant(data.flat[0], quant=value.quant)
        if shapes.broadcast(*(operand.shape for operand in operands)) == op.output.shape:
            return build.copy(op, operands)
    return None
