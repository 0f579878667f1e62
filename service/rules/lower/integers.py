"""int64 arithmetic in 32 bits."""

from service.analysis.bounds import bounds, type_limits, within
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering

_INT32 = Value(DType.INT32)
_WRAPPING = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.SUM, Trait.MOVES)
_PICKS = (Kind.ARG_MAX, Kind.ARG_MIN)


def _is_wide(value: Value) -> bool:
    return value.dtype is DType.INT64 and value.quant is None


def _fits(value: Value) -> bool:
    return within(bounds(value), type_limits(DType.INT32))


def _narrowed(build: RuleBuilder, value: Value) -> Value:
    if value.data is not None:
        return build.constant(value.data.astype("int32"))
    cast = value.made_by(Kind.CAST)
    source = cast.input if cast is not None and not cast.input.dtype.is_float else value
    return source if source.dtype is DType.INT32 else build.op(Kind.CAST, source, like=_INT32)


def _in_int32(build: RuleBuilder, op: Op) -> Value:
    narrow = {value: _narrowed(build, value) for value in op.inputs if _is_wide(value)}
    changes = {"output_type": int(DType.INT32)} if op.kind in _PICKS else {}
    like = _INT32 if _is_wide(op.output) else None
    return build.copy(op, [narrow.get(value, value) for value in op.inputs], like, **changes)


@lowering(Trait.ELEMENTWISE, Trait.MOVES, Trait.REDUCES, Kind.ONE_HOT, Kind.CUMSUM, Kind.SELECT, *_PICKS)
def narrow_integers(op: Op, build: RuleBuilder) -> Outcome:
    """An op on int64 tensors works in int32, if they provably fit or are indices."""
    if op.kind is Kind.CAST or len(op.outputs) > 1 or not any(map(_is_wide, (*op.inputs, op.output))):
        return None
    # An index that does not fit is out of range, and fails either way.
    numbers = op.data_inputs if op.has(Trait.MOVES) else op.inputs
    if not all(_fits(value) for value in (*numbers, op.output) if _is_wide(value)):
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
