"""Functions that converters spell out, back into one op."""

from service.analysis import pointwise
from service.analysis.bounds import bounds, type_limits, within
from service.analysis.matching import LEAST_NORM, either_order, is_float, squared, uniform
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule


@rule(Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.MAXIMUM, Kind.MINIMUM, Kind.SELECT, Kind.SELECT_V2)
def known_function(op: Op, build: RuleBuilder) -> Outcome:
    """Elementwise ops that compute GELU, HARD_SWISH, LEAKY_RELU, PRELU, ELU, LOGISTIC or ABS become that op."""
    for source, ops in pointwise.expressions(op):
        if found := pointwise.recognized(build, source, ops):
            return found
    return None


def _reduced_from(value: Value, kind: Kind) -> Value | None:
    """The tensor that a reduction of this kind turns into `value`, along the last axis alone."""
    op = value.made_by(kind)
    if op is None or not op.input.rank:
        return None
    last = op.input.rank - 1
    along_last = last in op.axes and all(axis == last or op.input.shape[axis] == 1 for axis in op.axes)
    aligned = value.shape == (*op.input.shape[:-1], 1) or (value.is_static and value.size == 1 and value.rank <= last)
    return op.input if along_last and aligned else None


def _less_its_maximum(value: Value) -> Value | None:
    op = value.made_by(Kind.SUB)
    if op is None or op.activation or _reduced_from(op.inputs[1], Kind.REDUCE_MAX) is not op.input:
        return None
    return op.input


@rule(Kind.DIV)
def softmax(op: Op, build: RuleBuilder) -> Outcome:
    """Exponentials, shifted by the maximum and divided by their sum, are a SOFTMAX."""
    powers = op.input.made_by(Kind.EXP)
    if powers is None or op.activation or not is_float(op.output):
        return None
    if _reduced_from(op.inputs[1], Kind.SUM) is not op.input:
        return None
    source = _less_its_maximum(powers.input)
    if source is None:
        return Refusal("the maximum is not subtracted first, so it overflows where SOFTMAX does not")
    return build.op(Kind.SOFTMAX, source, beta=1.0)


@rule(Kind.SUB)
def log_softmax(op: Op, build: RuleBuilder) -> Outcome:
    """A tensor, shifted by its maximum, less the logarithm of the sum of its exponentials, is a LOG_SOFTMAX."""
    logarithm = op.inputs[1].made_by(Kind.LOG)
    summed = _reduced_from(logarithm.input, Kind.SUM) if logarithm else None
    powers = summed.made_by(Kind.EXP) if summed else None
    if powers is None or powers.input is not op.input or op.activation or not is_float(op.output):
        return None
    source = _less_its_maximum(op.input)
    return None if source is None else build.op(Kind.LOG_SOFTMAX, source)


@rule(Kind.SOFTMAX, Kind.LOG_SOFTMAX)
def softmax_shifts_itself(op: Op, build: RuleBuilder) -> Outcome:
    """Subtracting the maximum before a softmax is left to the softmax."""
    source = _less_its_maximum(op.input) if is_float(op.input) else None
    return None if source is None else build.copy(op, [source])


def _floored(value: Value) -> tuple[Value, float]:
    """`value` as the larger of a tensor and a number."""
    op = value.made_by(Kind.MAXIMUM)
    for source, other in either_order(op) if op else ():
        if (floor := uniform(other)) is not None and source.shape == value.shape:
            return source, floor
    return value, 0


@rule(Kind.MUL, Kind.DIV)
def l2_normalization(op: Op, build: RuleBuilder) -> Outcome:
    """A tensor divided by its length along the last axis is an L2_NORMALIZATION."""
    for source, divisor in either_order(op) if is_float(op.output) and not op.activation else ():
        norm, floor = _floored(divisor) if op.kind is Kind.DIV else (divisor, 0)
        root = norm.made_by(Kind.SQRT if op.kind is Kind.DIV else Kind.RSQRT)
        if root is None or source.shape != op.output.shape:
            continue
        total, squared_floor = _floored(root.input)
        squares = _reduced_from(total, Kind.SUM)
        if squares is None or squared(squares) is not source:
            continue
        if abs(max(floor, max(squared_floor, 0) ** 0.5) / LEAST_NORM - 1) > 1e-4:
            return Refusal(f"L2_NORMALIZATION keeps the length above {LEAST_NORM}, so short vectors would change")
        return build.op(Kind.L2_NORMALIZATION, source)
    return None


@rule(Kind.CAST)
def one_hot(op: Op, build: RuleBuilder) -> Outcome:
    """Comparing indices with 0, 1, 2 and so on, or making a ONE_HOT, and casting that is one ONE_HOT."""
    source = op.input.made_by(Kind.EQUAL, Kind.ONE_HOT)
    if source is None or op.output.dtype.label not in ("float32", "int32", "int64") or op.output.quant:
        return None
    if source.kind is Kind.ONE_HOT:
        choices = [value.data if value.same_elements(op.input) else None for value in source.data_inputs]
        if op.input.dtype.is_float or op.input.quant or any(choice is None for choice in choices):
            return None
        cast = [
            build.constant(choice.astype(op.input.dtype.numpy), op.output.dtype)
            for choice in choices
            if choice is not None
        ]
        return build.copy(source, [*source.inputs[:2], *cast], op.output)
    for indices, steps in either_order(source) if op.input.sole_user else ():
        data, reshape = steps.data, indices.made_only_for_its_user_by(Trait.RESHAPES)
        if data is None or reshape is None or indices.dtype.label not in ("int32", "int64") or not data.ndim:
            continue
        places = op.output.shape[:-1]
        if data.ravel().tolist() == list(range(data.shape[-1])) and indices.shape == (*places, 1):
            if not within(bounds(indices), type_limits(DType.INT32)):
                return Refusal("ONE_HOT reads only the low 32 bits of an index")
            on, off = (build.constant(number, op.output.dtype) for number in (1, 0))
            return build.op(Kind.ONE_HOT, build.reshape(reshape.input, places), build.ints(data.size), on, off, axis=-1)
    return None
