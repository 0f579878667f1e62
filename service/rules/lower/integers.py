"""int64 arithmetic in 32 bits."""

from service.analysis.bounds import bounds, type_limits, within
from service.analysis.matching import is_float, uniform
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering, rule

_INT32 = Value(DType.INT32)
_LOOK_BACK = 6
# Below this, float32 rounds no quotient of whole numbers up to the next whole number.
_EXACT_DIVISION = 2**22
_COPYING = (Trait.MOVES, Kind.SELECT, Kind.SELECT_V2)
_WRAPPING = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.SUM, Kind.CUMSUM, *_COPYING)
_PICKS = (Kind.ARG_MAX, Kind.ARG_MIN)


def _is_wide(value: Value) -> bool:
    return value.dtype is DType.INT64 and value.quant is None


def _fits(value: Value) -> bool:
    return within(bounds(value), type_limits(DType.INT32))


def _narrowed(build: RuleBuilder, value: Value) -> Value:
    if value.data is not None:
        return build.constant(value.data.astype("int32"))
    cast = value.made_by(Kind.CAST)
    source = cast.input if cast is not None and (not cast.input.dtype.is_float or _fits(value)) else value
    return source if source.dtype is DType.INT32 else build.op(Kind.CAST, source, like=_INT32)


def narrowed_index(build: RuleBuilder, value: Value, depth: int = _LOOK_BACK) -> Value:
    """An index that does not fit is out of range and fails either way, so even a float may be cast to int32 at once."""
    if cast := value.made_by(Kind.CAST):
        return cast.input if cast.input.dtype is DType.INT32 else build.op(Kind.CAST, cast.input, like=_INT32)
    maker = value.made_by(*_COPYING) if depth else None
    if maker is None or len(maker.outputs) > 1:
        return _narrowed(build, value)
    narrow = {each: narrowed_index(build, each, depth - 1) for each in maker.inputs if _is_wide(each)}
    return build.copy(maker, [narrow.get(each, each) for each in maker.inputs], _INT32)


def _in_int32(build: RuleBuilder, op: Op) -> Value:
    narrow = {
        value: (_narrowed if value in _numbers(op) else narrowed_index)(build, value)
        for value in op.inputs
        if _is_wide(value)
    }
    changes = {"output_type": int(DType.INT32)} if op.kind in _PICKS else {}
    like = _INT32 if _is_wide(op.output) else None
    return build.copy(op, [narrow.get(value, value) for value in op.inputs], like, **changes)


def _numbers(op: Op) -> tuple[Value, ...]:
    """The operands other than indices."""
    return op.data_inputs if op.has(Trait.MOVES) else op.inputs


@lowering(Trait.ELEMENTWISE, Trait.MOVES, Trait.REDUCES, Kind.ONE_HOT, Kind.CUMSUM, Kind.SELECT, *_PICKS)
def narrow_integers(op: Op, build: RuleBuilder) -> Outcome:
    """An op on int64 tensors works in int32, if they provably fit or are indices."""
    if op.kind is Kind.CAST or len(op.outputs) > 1 or not any(map(_is_wide, (*op.inputs, op.output))):
        return None
    if not all(_fits(value) for value in (*_numbers(op), op.output) if _is_wide(value)):
        return Refusal("its numbers may not fit 32 bits")
    result = _in_int32(build, op)
    return build.op(Kind.CAST, result, like=op.output) if _is_wide(op.output) else result


@lowering(Kind.CAST)
def narrow_first(op: Op, build: RuleBuilder) -> Outcome:
    """Sums, products and copies that are cut to int32 afterwards are made in int32, which gives the same bits."""
    maker = op.input.made_by(*_WRAPPING)
    if maker is None or not _is_wide(op.input) or op.output.dtype is not DType.INT32:
        return None
    return None if maker.activation or len(maker.outputs) > 1 else _in_int32(build, maker)


@lowering(Kind.CAST)
def cast_past_int64(op: Op, build: RuleBuilder) -> Outcome:
    """A cast to int64 and on to another type goes through int32, if the numbers provably fit."""
    if not (_is_wide(op.input) and op.input.made_by(Kind.CAST) and _fits(op.input)):
        return None
    narrow = _narrowed(build, op.input)
    return narrow if op.output.dtype is DType.INT32 else build.copy(op, [narrow])


@rule(Kind.CAST, Kind.FLOOR)
def whole_division(op: Op, build: RuleBuilder) -> Outcome:
    """Indices that are divided as floats and rounded down are divided as integers, since fp16 would round them."""
    division = op.input.made_by(Kind.DIV) if is_float(op.input) else None
    cast = division.input.made_by(Kind.CAST) if division and not division.activation else None
    if division is None or cast is None or op.output.dtype not in (DType.INT32, DType.INT64, DType.FLOAT32):
        return None
    indices, divisor = cast.input, uniform(division.inputs[1])
    if indices.dtype not in (DType.INT32, DType.INT64) or indices.shape != op.output.shape or divisor is None:
        return None
    if (op.kind is Kind.CAST and is_float(op.output)) or divisor % 1 or not 1 <= divisor < _EXACT_DIVISION:
        return None
    if not within(bounds(indices), (0, _EXACT_DIVISION)):
        return Refusal("its numbers may be negative, or so large that the float quotient is rounded")
    quotient = build.op(
        Kind.FLOOR_DIV, _narrowed(build, indices) if _is_wide(indices) else indices, build.ints(divisor)
    )
    return quotient if op.output.dtype is DType.INT32 else build.op(Kind.CAST, quotient, like=op.output)
