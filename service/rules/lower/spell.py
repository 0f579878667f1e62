"""Functions spelled out in simpler ops, for back ends and runtimes that lack them or run them slowly."""

import math
from functools import reduce

from service.analysis import linear_layers
from service.analysis.matching import LEAST_NORM, activated, is_float, uniform
from service.analysis.whole_numbers import flags
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Activation, DType
from service.ir.versions import lowest_version
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering

# logit(Phi(x)) / x as a polynomial in x squared, highest power first: a least-squares fit that gives GELU within 1e-6.
_FITTED_TO = 5.5
_LOGIT_OF_NORMAL = (
    3.6621808e-09,
    -2.6974242e-07,
    7.9938332e-06,
    -0.00011096272,
    -6.4335326e-05,
    0.072665332,
    1.5957701,
)
SHORT_ROW = 8
_HIGHEST_POWER = 16
_FLOAT = Value(DType.FLOAT32)
_IN_FLOAT = (
    *(Kind.HARD_SWISH, Kind.GELU, Kind.ABS, Kind.RSQRT, Kind.SQRT, Kind.EXP, Kind.LOG, Kind.SOFTMAX),
    *(Kind.SQUARED_DIFFERENCE, Kind.ADD, Kind.SUB, Kind.MUL, Kind.BATCH_MATMUL),
    *(Kind.LOG_SOFTMAX, Kind.L2_NORMALIZATION, Kind.RELU_0_TO_1, Kind.PRELU),
)


@lowering(Trait.PURE)
def lowest_op_version(op: Op, build: RuleBuilder) -> Outcome:
    """An op that asks for a newer version than it uses asks for the lowest that serves."""
    if op.graphs or lowest_version(op) >= op.version:
        return None
    return build.several(op.kind, op.inputs, op.outputs, dict(op.options)).outputs


@lowering(Kind.RELU_0_TO_1, Kind.RELU_N1_TO_1)
def spell_clamp(op: Op, build: RuleBuilder) -> Outcome:
    """RELU_0_TO_1 and RELU_N1_TO_1 become a RELU or a MAXIMUM, and a MINIMUM."""
    if not is_float(op.input):
        return None
    from_zero = op.kind is Kind.RELU_0_TO_1
    raised = build.op(Kind.RELU, op.input) if from_zero else build.op(Kind.MAXIMUM, op.input, build.number(-1))
    return build.op(Kind.MINIMUM, raised, build.number(1))


@lowering(Kind.HARD_SWISH)
def spell_hard_swish(op: Op, build: RuleBuilder) -> Outcome:
    """HARD_SWISH becomes an addition and two multiplications."""
    if not is_float(op.input):
        return None
    gate = build.op(Kind.ADD, op.input, build.number(3), fused_activation_function=Activation.RELU6)
    return build.op(Kind.MUL, op.input, build.op(Kind.MUL, gate, build.number(1 / 6)))


def logit_of_normal(build: RuleBuilder, x: Value, approximate: bool = False) -> Value:
    """The tensor whose LOGISTIC is the normal distribution function of `x`, or GELU's usual approximation of it."""
    slope = 2 * math.sqrt(2 / math.pi)
    coefficients = (slope * 0.044715, slope) if approximate else _LOGIT_OF_NORMAL
    square = build.op(Kind.SQUARE, x)
    if not approximate:
        square = build.op(Kind.MINIMUM, square, build.number(_FITTED_TO**2))
    factor = build.number(coefficients[0])
    for coefficient in coefficients[1:]:
        factor = build.op(Kind.ADD, build.op(Kind.MUL, square, factor), build.number(coefficient))
    return build.op(Kind.MUL, x, factor)


@lowering(Kind.GELU)
def spell_gelu(op: Op, build: RuleBuilder) -> Outcome:
    """GELU becomes a polynomial and a LOGISTIC."""
    x = op.input
    if not is_float(x):
        return None
    return build.op(Kind.MUL, x, build.op(Kind.LOGISTIC, logit_of_normal(build, x, op.options["approximate"])))


@lowering(Kind.SOFTMAX, Kind.LOG_SOFTMAX)
def spell_softmax(op: Op, build: RuleBuilder) -> Outcome:
    """A softmax becomes exponentials and sums, across the rows if they are short."""
    x, beta = op.input, op.options["beta"] if op.kind is Kind.SOFTMAX else 1
    if not is_float(x) or not x.rank or beta <= 0:
        return None
    if beta != 1:
        if beta > 1 or math.frexp(beta)[0] != 0.5:
            # The product rounds or overflows, so what the logits have in common must go first.
            x = build.op(Kind.SUB, x, build.reduce(Kind.REDUCE_MAX, x, [x.rank - 1]))
        return build.copy(op, [build.op(Kind.MUL, x, build.number(beta))], beta=1.0)
    depth = x.shape[-1]
    across = isinstance(depth, int) and depth <= SHORT_ROW < x.size // max(depth, 1)
    if across:
        x = build.transpose(build.reshape(x, (dims.product(x.shape[:-1]), depth)), (1, 0))
    axes = [0 if across else x.rank - 1]
    shifted = build.op(Kind.SUB, x, build.reduce(Kind.REDUCE_MAX, x, axes))
    powers = build.op(Kind.EXP, shifted)
    total = build.reduce(Kind.SUM, powers, axes)
    if op.kind is Kind.SOFTMAX:
        result = build.op(Kind.DIV, powers, total)
    else:
        result = build.op(Kind.SUB, shifted, build.op(Kind.LOG, total))
    return build.reshape(build.transpose(result, (1, 0)), op.output.shape) if across else result


@lowering(*_IN_FLOAT)
def compute_in_float(op: Op, build: RuleBuilder) -> Outcome:
    """An 8-bit op that has only a slow kernel, or none, is computed in float and quantized again."""
    tensors = (*op.inputs, op.output)
    if not all(v.quant and not v.quant.per_axis and v.dtype in (DType.INT8, DType.UINT8) for v in tensors):
        return None
    if op.kind is Kind.BATCH_MATMUL and op.inputs[1].is_weight:
        return Refusal("its weights would be unpacked to four times their size")
    floats = {value: build.op(Kind.DEQUANTIZE, value, like=_FLOAT) for value in op.inputs}
    operands = [floats[value] for value in op.inputs]
    if op.kind is Kind.RSQRT:
        result = build.op(Kind.DIV, build.number(1), build.op(Kind.SQRT, *operands))
    else:
        result = build.op(op.kind, *operands, like=_FLOAT, **op.options)
    return build.op(Kind.QUANTIZE, result, like=op.output)


@lowering(Kind.TRANSPOSE_CONV)
def separate_activation(op: Op, build: RuleBuilder) -> Outcome:
    """A fused activation becomes an op of its own."""
    if not op.activation or not is_float(op.output):
        return None
    return activated(build, build.copy(op, fused_activation_function=0), op.activation)


@lowering(Kind.FULLY_CONNECTED)
def plain_fully_connected(op: Op, build: RuleBuilder) -> Outcome:
    """A FULLY_CONNECTED takes the form that the first releases had: a bias, and a matrix for its result."""
    if linear_layers.bias_operand(op) is not None and not op.options["keep_num_dims"]:
        return None
    operands = linear_layers.operands_with(
        build, op, op.inputs[1], None if linear_layers.bias_operand(op) else linear_layers.real_bias(op)
    )
    return build.reshape(build.copy(op, operands, keep_num_dims=False), op.output.shape)


@lowering(Kind.L2_NORMALIZATION)
def spell_l2_normalization(op: Op, build: RuleBuilder) -> Outcome:
    """L2_NORMALIZATION becomes a division by the root of a sum of squares."""
    x = op.input
    if not is_float(x) or not x.rank:
        return None
    length = build.op(Kind.SQRT, build.reduce(Kind.SUM, build.op(Kind.SQUARE, x), [x.rank - 1]))
    return build.op(Kind.DIV, x, build.op(Kind.MAXIMUM, length, build.number(LEAST_NORM)))


@lowering(Kind.LEAKY_RELU, Kind.PRELU)
def spell_slope(op: Op, build: RuleBuilder) -> Outcome:
    """LEAKY_RELU and PRELU become the positive part plus a multiple of the negative part."""
    x = op.input
    if not is_float(x):
        return None
    slope = op.optional(1) or build.number(op.options["alpha"])
    return build.op(
        Kind.ADD, build.op(Kind.RELU, x), build.op(Kind.MUL, build.op(Kind.MINIMUM, x, build.number(0)), slope)
    )


@lowering(Kind.POW)
def spell_power(op: Op, build: RuleBuilder) -> Outcome:
    """A whole power becomes multiplications, and a power of a positive number an exponential."""
    base, exponent = map(uniform, op.inputs)
    if not is_float(op.output):
        return None
    if base is not None and base > 0:
        scaled = build.op(Kind.MUL, op.inputs[1], build.number(math.log(base)))
        return build.op(Kind.EXP, scaled) if scaled.shape == op.output.shape else None
    if not exponent or exponent % 1 or abs(exponent) > _HIGHEST_POWER or op.input.shape != op.output.shape:
        return None
    power = op.input
    for bit in f"{abs(int(exponent)):b}"[1:]:
        power = build.op(Kind.SQUARE, power)
        power = build.op(Kind.MUL, power, op.input) if bit == "1" else power
    return power if exponent > 0 else build.op(Kind.DIV, build.number(1), power)


@lowering(Kind.ARG_MIN)
def spell_arg_min(op: Op, build: RuleBuilder) -> Outcome:
    """ARG_MIN becomes the ARG_MAX of the negated tensor."""
    x = build.op(Kind.DEQUANTIZE, op.input, like=_FLOAT) if op.input.quant else op.input
    if not is_float(x):
        return Refusal("the lowest integer has no negative")
    return build.op(Kind.ARG_MAX, build.op(Kind.NEG, x), op.inputs[1], like=op.output, **op.options)


@lowering(Kind.ADD_N)
def spell_add_n(op: Op, build: RuleBuilder) -> Outcome:
    """ADD_N becomes a chain of ADD ops."""
    return reduce(lambda total, term: build.op(Kind.ADD, total, term), op.inputs)


@lowering(Kind.CUMSUM)
def spell_cumsum(op: Op, build: RuleBuilder) -> Outcome:
    """A reversed or exclusive CUMSUM becomes a plain one, of a reversed or shifted tensor."""
    x, axis, size = op.input, op.axis, op.input.shape[op.axis]
    if not (op.options["reverse"] or op.options["exclusive"]) or not isinstance(size, int):
        return None
    turn = {axis: range(size - 1, -1, -1)} if op.options["reverse"] else {}
    x = build.slice(x, turn)
    if op.options["exclusive"]:
        x = build.slice(build.pad(x, [(int(each == axis), 0) for each in range(x.rank)]), {axis: range(size)})
    return build.slice(build.op(Kind.CUMSUM, x, build.ints(axis)), turn)


@lowering(Kind.CEIL, Kind.ROUND)
def spell_rounding(op: Op, build: RuleBuilder) -> Outcome:
    """CEIL and ROUND become FLOOR and arithmetic. Halves still go to the even neighbour."""
    x = op.input
    if not is_float(x):
        return None
    if op.kind is Kind.CEIL:
        return build.op(Kind.NEG, build.op(Kind.FLOOR, build.op(Kind.NEG, x)))

    def flag(kind: Kind, value: Value) -> Value:
        return flags(build, build.op(kind, value, build.number(0.5), like=Value(DType.BOOL)))

    def fraction(value: Value) -> Value:
        return build.op(Kind.SUB, value, build.op(Kind.FLOOR, value))

    below = build.op(Kind.FLOOR, x)
    rest, is_odd = (
        build.op(Kind.SUB, x, below),
        flag(Kind.EQUAL, fraction(build.op(Kind.MUL, below, build.number(0.5)))),
    )
    step = build.op(Kind.MAXIMUM, flag(Kind.GREATER, rest), build.op(Kind.MUL, flag(Kind.EQUAL, rest), is_odd))
    return build.op(Kind.ADD, below, step)
