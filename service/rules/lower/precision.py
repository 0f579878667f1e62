"""The same arithmetic in forms whose numbers stay inside the range of fp16."""

import math

from service.analysis.bounds import LARGEST_FP16
from service.analysis.matching import either_order, is_float, real, squared, uniform
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, RuleBuilder, rule
from service.rules.lower.rank import along

_STEP = 2.0**15
# The least and the largest number that a row is divided by. fp16 holds the reciprocals of both.
_SCALES = (2.0**-13, 2.0**14)
_MOST_TERMS = 256
_LOOK_BACK = 16


def _terms(total: Op) -> int | None:
    count = dims.product(total.input.shape[axis] for axis in total.axes)
    return count if isinstance(count, int) and count > 1 and is_float(total.input) else None


def _factor(op: Op | None, value: Value) -> float | None:
    """The one number that the op multiplies the value by."""
    if op is None or not op.plain or op.kind not in (Kind.MUL, Kind.DIV):
        return None
    number = next((uniform(second) for first, second in either_order(op) if first is value), None)
    return number if not number or op.kind is Kind.MUL else 1 / number


def _after_reshapes(value: Value) -> Value:
    while (reshape := value.sole_user) and reshape.plain and reshape.has(Trait.RESHAPES):
        value = reshape.output
    return value


@rule(Kind.SUM)
def sum_as_mean(op: Op, build: RuleBuilder) -> Outcome:
    """A SUM that is scaled down afterwards is a MEAN, which does not overflow on the way."""
    count, total = _terms(op), _after_reshapes(op.output)
    scaling = total.sole_user
    factor = _factor(scaling, total)
    if count is None or scaling is None or not factor or abs(factor) >= 1 or scaling.output.shape != total.shape:
        return None
    mean = build.reshape(build.op(Kind.MEAN, *op.inputs, **op.options), total.shape)
    scaled = build.op(Kind.MUL, mean, build.number(factor * count), fused_activation_function=scaling.activation)
    return {scaling.output: scaled}


def large_factor(op: Op) -> float | None:
    """The finite number that a MUL multiplies by, if fp16 does not have it."""
    numbers = (
        (uniform(value) for value in op.inputs) if op.kind is Kind.MUL and op.plain and is_float(op.output) else ()
    )
    return next((number for number in numbers if number and LARGEST_FP16 < abs(number) < math.inf), None)


@rule(Kind.MUL)
def factor_in_steps(op: Op, build: RuleBuilder) -> Outcome:
    """A factor beyond 65,504, such as a mask's, is applied in steps. In fp16 it is infinite, and zero times it NaN."""
    factor = large_factor(op)
    value = next((each for each in op.inputs if not each.is_weight), None)
    if factor is None or value is None or value.shape != op.output.shape:
        return None
    steps = math.floor(math.log(abs(factor), _STEP))
    for number in (factor / _STEP**steps, *[_STEP] * (steps - 1)):
        value = build.op(Kind.MUL, value, build.number(number))
    return build.copy(op, [value, build.number(_STEP)])


@rule(Kind.SUM)
def mean_before_a_layer(op: Op, build: RuleBuilder) -> Outcome:
    """A layer that reads a SUM reads the MEAN, and takes the count into its weights."""
    count, layer = _terms(op), _after_reshapes(op.output).sole_user
    if count is None or layer is None or not layer.has(Trait.LINEAR):
        return None
    return build.op(Kind.MUL, build.op(Kind.MEAN, *op.inputs, **op.options), build.number(count))


@rule(Kind.MEAN)
def mean_in_steps(op: Op, build: RuleBuilder) -> Outcome:
    """A MEAN of many elements is a mean of means, since a long sum in fp16 stops growing."""
    count, shape = _terms(op), dims.static(op.input.shape)
    if count is None or count <= _MOST_TERMS or shape is None:
        return None
    axis = max(op.axes, key=shape.__getitem__)
    group = max(size for size in range(1, _MOST_TERMS + 1) if not shape[axis] % size)
    if group == 1:
        return None
    grouped = (1, math.prod(shape[:axis]) * shape[axis] // group, group, math.prod(shape[axis + 1 :]))
    means = build.reduce(Kind.MEAN, build.reshape(op.input, grouped), [2])
    return build.copy(op, [build.reshape(means, shapes.spliced(shape, axis, shape[axis] // group)), op.inputs[1]])


def _sum_of_squares(root: Op) -> tuple[Op, list[Op]] | None:
    """The reduction behind a root, and the reshapes, factors and epsilons on the way from it."""
    value, steps = root.input, list[Op]()
    while step := value.made_by(Trait.RESHAPES, Kind.ADD, Kind.MAXIMUM, Kind.MUL):
        value = step.input
        number = 0 if step.has(Trait.RESHAPES) else uniform(step.inputs[1])
        if number is None or number < 0 or step.activation or value.size != step.output.size:
            return None
        steps.insert(0, step)
    total = value.made_by(Kind.MEAN, Kind.SUM)
    return (total, steps) if total and _terms(total) else None


@rule(Kind.RSQRT, Kind.SQRT)
def rescaled_norm(op: Op, build: RuleBuilder) -> Outcome:
    """A norm divides each row by its largest element before it squares it, and makes up for that after the root."""
    found = _sum_of_squares(op)
    if found is None:
        return None
    total, steps = found
    difference = total.input.made_by(Kind.SQUARED_DIFFERENCE)
    x = build.op(Kind.SUB, *difference.inputs) if difference else squared(total.input)
    if x is None or ((division := x.made_by(Kind.DIV)) and division.inputs[1].made_by(Kind.MINIMUM)):
        return None
    margins = {step: math.sqrt(uniform(step.inputs[1]) or 0) for step in steps if step.kind in (Kind.ADD, Kind.MAXIMUM)}
    largest = build.reduce(Kind.REDUCE_MAX, build.op(Kind.ABS, x), total.axes)
    raised = build.op(Kind.MAXIMUM, largest, build.number(max([_SCALES[0], *margins.values()])))
    scale = build.op(Kind.MINIMUM, raised, build.number(_SCALES[1]))
    value = build.copy(total, [build.op(Kind.SQUARE, build.op(Kind.DIV, x, scale)), total.inputs[1]])
    for step in steps:
        operands = step.inputs[1:]
        if step in margins:
            margin = build.op(Kind.DIV, build.number(margins[step]), build.reshape(scale, step.output.shape))
            operands = (build.op(Kind.SQUARE, margin),)
        value = build.copy(step, [value, *operands])
    undo = Kind.MUL if op.kind is Kind.SQRT else Kind.DIV
    return build.op(undo, build.copy(op, [value]), build.reshape(scale, value.shape))


def _is_masked(value: Value) -> bool:
    """Whether a finite number that fp16 does not have is added to it or selected for it."""
    layer = {value}
    for _ in range(_LOOK_BACK):
        lows = (numbers.min(initial=0) for each in layer if (numbers := real(each)) is not None)
        makers = [
            op for each in layer if (op := each.made_by(Trait.MOVES, Kind.ADD, Kind.MUL, Kind.SELECT, Kind.SELECT_V2))
        ]
        if any(-math.inf < low < -LARGEST_FP16 for low in lows) or any(_factor(op, op.input) == _STEP for op in makers):
            return True
        layer = {operand for op in makers for operand in op.data_inputs}
    return False


@rule(Kind.SOFTMAX)
def softmax_of_masked_rows(op: Op, build: RuleBuilder) -> Outcome:
    """A softmax after a mask gets each row less its largest element. In fp16 a row that is all masked would be NaN."""
    if not is_float(op.input) or not op.input.rank or op.options["beta"] <= 0 or not _is_masked(op.input):
        return None

    def lowered(rows: Value, axis: int) -> Value:
        largest = build.reduce(Kind.REDUCE_MAX, rows, [axis])
        is_largest = build.op(Kind.EQUAL, rows, largest, like=Value(DType.BOOL))
        return build.op(Kind.SELECT_V2, is_largest, build.number(0), build.op(Kind.SUB, rows, largest))

    return build.copy(op, [along(build, op.input, op.input.rank - 1, lowered)])
