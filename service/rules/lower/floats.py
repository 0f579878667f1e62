"""Logic and integer arithmetic in floats, for back ends that compute with nothing else."""

import numpy as np

from service.analysis.bounds import bounds, within
from service.analysis.matching import is_float
from service.analysis.whole_numbers import EXACT_IN_FP16, as_float, flags, from_float, is_small, matches
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering, rule
from service.rules.lower.rank import RANK

_FLOAT, _BOOL = Value(DType.FLOAT32), Value(DType.BOOL)
_SELECTS = (Kind.SELECT, Kind.SELECT_V2)
_ON_ZEROS_AND_ONES = {
    Kind.LOGICAL_AND: Kind.MINIMUM,
    Kind.LOGICAL_OR: Kind.MAXIMUM,
    Kind.REDUCE_ALL: Kind.REDUCE_MIN,
    Kind.REDUCE_ANY: Kind.REDUCE_MAX,
}
_EXACT = (
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.ABS, Kind.MAXIMUM, Kind.MINIMUM, Kind.SUM, Kind.CUMSUM),
    *(Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.RESHAPE, Kind.TRANSPOSE, Kind.CONCATENATION, Kind.SLICE, Kind.TILE),
    *(Kind.STRIDED_SLICE, Kind.GATHER, Kind.PAD, *_SELECTS),
)
_INTEGERS = (DType.INT32, DType.INT64)
_TOO_LARGE = Refusal("its numbers may be larger than those that fp16 holds exactly")


@lowering(Kind.LOGICAL_NOT, *_ON_ZEROS_AND_ONES)
def logic_in_float(op: Op, build: RuleBuilder) -> Outcome:
    """AND, OR and NOT become a minimum, a maximum and a difference of zeros and ones."""
    operands = [as_float(build, value) if value in op.data_inputs else value for value in op.inputs]
    if op.kind is Kind.LOGICAL_NOT:
        return from_float(build, build.op(Kind.SUB, build.number(1), *operands), op.output)
    if not op.input.size:
        return None
    return from_float(build, build.op(_ON_ZEROS_AND_ONES[op.kind], *operands, **op.options), op.output)


@lowering(*_EXACT)
def integers_in_float(op: Op, build: RuleBuilder) -> Outcome:
    """An op on booleans, or on integers that provably stay within 2,048, works on floats."""
    if op.output.dtype not in (DType.BOOL, *_INTEGERS) or op.output.quant:
        return None
    if not all(map(is_small, (*op.data_inputs, op.output))) or (op.kind is Kind.PAD and op.optional(2)):
        return _TOO_LARGE
    floats = {value: as_float(build, value) for value in op.data_inputs}
    operands = list(op.inputs)
    operands[op.spec.data] = [floats[value] for value in op.data_inputs]
    result = from_float(build, build.copy(op, operands, _FLOAT), op.output)
    # A rejected comparison would be given another shape, and this reshape would follow it again.
    test = result.made_by(Kind.GREATER)
    return None if op.kind is Kind.RESHAPE and test and build.context.rejects(test) else result


def _compares_alike_in_float(a: Value, b: Value) -> bool:
    """Rounding keeps the order of any integer and one that lies strictly inside the exact range."""
    inside = (EXACT_IN_FP16[0] + 1, EXACT_IN_FP16[1] - 1)
    return within(bounds(a), inside) or within(bounds(b), inside)


@lowering(Trait.COMPARES, Kind.CAST)
def compare_in_float(op: Op, build: RuleBuilder) -> Outcome:
    """A comparison of integers, or a cast to booleans, compares floats."""
    if op.output.dtype is not DType.BOOL or op.input.quant:
        return None
    if op.kind is Kind.CAST:
        return build.op(Kind.NOT_EQUAL, as_float(build, op.input), build.number(0), like=op.output)
    if op.input.dtype not in (DType.BOOL, *_INTEGERS):
        return None
    if not _compares_alike_in_float(*op.inputs):
        return _TOO_LARGE
    return build.copy(op, [as_float(build, value) for value in op.inputs])


@lowering(Kind.CAST)
def cast_through_float(op: Op, build: RuleBuilder) -> Outcome:
    """A cast of booleans or small integers to int32 goes by way of floats."""
    if op.output.dtype is not DType.INT32 or op.output.quant or not is_small(op.input):
        return None
    return from_float(build, as_float(build, op.input), op.output)


@rule(Kind.CAST)
def float_round_trip(op: Op, build: RuleBuilder) -> Outcome:
    """Whole floats that become booleans or small integers, and floats again, stay as they are."""
    if not is_float(op.output) or is_float(op.input) or not is_small(op.input):
        return None
    numbers = as_float(build, op.input)
    return numbers if numbers.id >= 0 else None


@lowering(Kind.CAST)
def cast_by_selection(op: Op, build: RuleBuilder) -> Outcome:
    """A cast of booleans to floats selects between 1 and 0."""
    is_of_booleans = op.input.dtype is DType.BOOL and is_float(op.output)
    return flags(build, op.input) if is_of_booleans else None


@lowering(Kind.SELECT_V2)
def computed_condition(op: Op, build: RuleBuilder) -> Outcome:
    """A constant condition comes from comparing zeros and ones with thresholds that all of them pass, or none.

    A product with a mask would be shorter, but would let an infinity or a NaN through from the other choice.
    """
    condition = op.inputs[0].data
    source = next((each for each in op.data_inputs if not each.is_weight and each.shape == op.output.shape), None)
    if condition is None or source is None or not is_float(source) or source.size < 2:
        return None
    # GPUs read a constant that varies along its first axis correctly only at rank 4.
    rank = max(source.rank, RANK)
    choices = {each: build.reshape(each, shapes.padded(each.shape, rank)) for each in op.data_inputs if each.size > 1}
    zeros_and_ones = flags(build, build.op(Kind.GREATER, choices[source], build.number(0), like=_BOOL))
    thresholds = build.constant(np.where(np.array(condition, ndmin=rank), -1, 2), DType.FLOAT32)
    computed = build.op(Kind.GREATER, zeros_and_ones, thresholds, like=_BOOL)
    chosen = build.copy(op, [computed, *(choices.get(each, each) for each in op.data_inputs)])
    return build.reshape(chosen, op.output.shape)


@lowering(Kind.ONE_HOT)
def one_hot_by_comparison(op: Op, build: RuleBuilder) -> Outcome:
    """ONE_HOT compares each index with all that it could be."""
    places, _, on, off = op.inputs
    shape = dims.static(op.output.shape)
    if shape is None or not is_float(op.output) or op.options["axis"] not in (-1, places.rank):
        return None
    if shape[-1] > EXACT_IN_FP16[1]:
        return _TOO_LARGE
    return build.reshape(build.op(Kind.SELECT_V2, matches(build, places, shape[-1]), on, off), shape)


@lowering(Trait.COMPARES)
def comparison_for_each_reader(op: Op, build: RuleBuilder) -> Outcome:
    """A comparison that several casts and selections read is made once for each of them."""
    readers = list(op.output.users)
    if op.output.is_output or not all(each.plain and each.kind in (Kind.CAST, *_SELECTS) for each in readers):
        return None
    return {
        each.output: build.copy(each, [build.copy(op), *each.inputs[1:]])
        for each in readers[1:2]
        if op.output not in each.inputs[1:]
    } or None


@lowering(Kind.ARG_MAX)
def arg_max_by_comparison(op: Op, build: RuleBuilder) -> Outcome:
    """ARG_MAX becomes the least of the indices at which the maximum stands."""
    x, shape = op.input, dims.static(op.input.shape)
    if not is_float(x) or not shape or op.output.dtype is not DType.INT32:
        return None
    count = shape[op.axis]
    if count > EXACT_IN_FP16[1]:
        return _TOO_LARGE
    is_less = build.op(Kind.LESS, x, build.reduce(Kind.REDUCE_MAX, x, [op.axis]), like=_BOOL)
    # A mask of the others lifts their indices above every real one. fp16 may round those, but never down that far.
    lifted = build.op(Kind.SELECT_V2, is_less, build.number(EXACT_IN_FP16[1]), build.number(0))
    indices = np.arange(count).reshape([-1 if axis == op.axis else 1 for axis in range(x.rank)])
    first = build.reduce(Kind.REDUCE_MIN, build.op(Kind.ADD, lifted, build.constant(indices, DType.FLOAT32)), [op.axis])
    return from_float(build, build.reshape(first, op.output.shape), op.output)
