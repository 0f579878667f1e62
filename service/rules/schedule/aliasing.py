"""A fault in LiteRT's memory planner, which a rewritten graph must not run into.

Some kernels write their result over an operand that nothing else reads, and a reshape shares its operand's memory.
The planner counts the readers of the first and the last tensor in such a chain, and overlooks those in between.
"""

from collections.abc import Iterator

from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.rewrite import Outcome, RuleBuilder, safeguard

_OVERWRITE = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.SOFTMAX, Kind.DYNAMIC_UPDATE_SLICE)


def _takes_over(op: Op, operand: Value) -> bool:
    if op.kind not in _OVERWRITE or op.output.is_output or operand.producer is None or not operand.rank:
        return False
    return operand.sole_user is op and op.inputs.count(operand) == 1 and operand.shape == op.output.shape


def _overlooked(value: Value) -> Value | None:
    """The tensor that `value` is a reshape of, if that has other readers and lies in an earlier tensor's memory."""
    while reshape := value.made_by(Trait.RESHAPES):
        value = reshape.input
        if len(value.users) > 1:
            maker = value.producer
            shares = maker is not None and not value.is_output and any(_takes_over(maker, x) for x in maker.inputs)
            return value if shares else None
    return None


def _readers(value: Value) -> Iterator[Op]:
    for user in value.users:
        yield user
        if user.has(Trait.RESHAPES):
            yield from _readers(user.output)


def _copy_of(build: RuleBuilder, value: Value) -> Value:
    """The same elements, in memory of their own."""
    if value.rank > TABLE[Kind.SLICE].max_rank:
        return build.op(Kind.CONCATENATION, value, axis=0)
    return build.op(Kind.SLICE, value, build.ints([0] * value.rank), build.ints([-1] * value.rank))


def is_protective_copy(op: Op) -> bool:
    reader = op.output.sole_user
    return (
        not op.has(Trait.RESHAPES) and reader is not None and reader.kind in _OVERWRITE and bool(_overlooked(op.input))
    )


@safeguard(*_OVERWRITE)
def copy_before_overwrite(op: Op, build: RuleBuilder) -> Outcome:
    """An op gets a copy of a reshaped tensor where LiteRT's plain kernels would overwrite it too early."""
    for value in op.inputs:
        if not _takes_over(op, value) or (shared := _overlooked(value)) is None:
            continue
        if copy_before_overwrite not in build.memo:
            build.memo[copy_before_overwrite] = {each: turn for turn, each in enumerate(build.graph.schedule())}
        turns = build.memo[copy_before_overwrite]
        if any(turns.get(reader, len(turns)) > turns.get(op, -1) for reader in _readers(shared)):
            return build.copy(op, [_copy_of(build, value) if operand is value else operand for operand in op.inputs])
    return None
