"""A fault in LiteRT's memory planner, which a rewritten graph must not run into.

Some kernels write their result over an operand that nothing else reads, and a reshape shares its operand's memory.
The planner counts the readers of the first and the last tensor in such a chain, and overlooks those in between.
"""

from collections.abc import Iterator

from service.analysis.loops import upstream
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.rewrite import Outcome, RuleBuilder, safeguard

_OVERWRITE = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.SOFTMAX, Kind.DYNAMIC_UPDATE_SLICE)
_NEVER_OVERWRITTEN_BITS = 32


def _is_in_the_arena(value: Value) -> bool:
    return value.producer is not None


def _is_view(op: Op) -> bool:
    """Whether its result lies in its operand's memory, unchanged."""
    keeps_bytes = op.has(Trait.RESHAPES) or op.kind is Kind.BITCAST
    return keeps_bytes and not op.defect and _is_in_the_arena(op.input) and not op.output.is_output


def _may_overwrite(op: Op, operand: Value) -> bool:
    """The planner asks for equal bytes. Shapes do not tell: an app may resize an operand until it has as many."""
    if op.kind not in _OVERWRITE or op.output.is_output or not _is_in_the_arena(operand):
        return False
    if op.kind is Kind.DYNAMIC_UPDATE_SLICE and operand is not op.input:
        return False
    is_too_small = operand.ranked and not operand.rank and operand.dtype.bits <= _NEVER_OVERWRITTEN_BITS
    return operand.sole_user is op and op.inputs.count(operand) == 1 and not is_too_small


def _readers(value: Value) -> Iterator[Op]:
    """The ops that read its memory, directly or through views."""
    for user in value.users:
        yield from _readers(user.output) if _is_view(user) and user.input is value else [user]


def _overlooked_readers(value: Value) -> set[Op]:
    """The readers of all the tensors that `value` is a view of, but for the first in that memory."""
    earliest = value
    while (maker := value.producer) is not None and _is_view(maker):
        earliest, value = value, maker.input
    if maker is not None and any(_may_overwrite(maker, operand) for operand in maker.inputs):
        earliest = value
    return set(_readers(earliest))


def _is_still_needed(value: Value, op: Op) -> bool:
    """Whether another op may read the value's memory after `op`. A delegate keeps only the order that data demands."""
    others = _overlooked_readers(value) - {op}
    return bool(others) and not others <= {each.producer for each in upstream(op.inputs)}


def _copy_of(build: RuleBuilder, value: Value) -> Value:
    """The same elements, in memory of their own."""
    if not value.rank:
        return build.op(Kind.MAXIMUM, value, value)
    if value.rank > TABLE[Kind.STRIDED_SLICE].max_rank:
        return build.op(Kind.CONCATENATION, value, axis=0)
    if not value.is_static:
        return build.strided_slice(value, {})
    return build.op(Kind.SLICE, value, build.ints([0] * value.rank), build.ints([-1] * value.rank))


def is_protective_copy(op: Op) -> bool:
    user = op.output.sole_user
    if op.has(Trait.RESHAPES) or user is None or user.kind not in _OVERWRITE or op.input.sole_user is not op:
        return False
    return _is_still_needed(op.input, user)


def overwrites_too_early(op: Op) -> list[Value]:
    """The operands that the op may overwrite while another op still needs them."""
    return [value for value in op.inputs if _may_overwrite(op, value) and _is_still_needed(value, op)]


@safeguard(*_OVERWRITE)
def copy_before_overwrite(op: Op, build: RuleBuilder) -> Outcome:
    """An op gets a copy of a reshaped tensor where LiteRT's plain kernels would overwrite it too early."""
    for value in overwrites_too_early(op):
        return build.copy(op, [_copy_of(build, value) if operand is value else operand for operand in op.inputs])
    return None
