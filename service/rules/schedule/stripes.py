"""A smaller arena for a microcontroller, at the price of computing some rows twice."""

from collections.abc import Sequence

from service.analysis import stripes
from service.analysis.stripes import Stage, Striped
from service.ir import shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, lowering


def setting_for(stage: Stage) -> str:
    return ":".join(map(str, stage))


@lowering(Trait.PURE, only_plain=False)
def compute_in_stripes(op: Op, build: RuleBuilder) -> Outcome:
    """With `arena`, the ops with the largest tensors run on one stripe of rows after another, with the same results."""
    if not build.context.setting:
        return None
    stage, order = Stage(*map(int, build.context.setting.split(":"))), build.graph.schedule()
    ops: list[Striped] = []
    for each in stripes.backward(order[: order.index(op) + 1], stage.axis, stage.stripes):
        ops.insert(0, each)
        if each.op.output.id == stage.first:
            return build.concatenate([_stripe(build, ops, turn) for turn in range(stage.stripes)], stage.axis)
    return None


def _stripe(build: RuleBuilder, ops: Sequence[Striped], turn: int) -> Value:
    pieces: dict[Value, tuple[Value, int]] = {}

    def rows_of(value: Value, axis: int, rows: range) -> Value:
        piece, start = pieces.get(value, (value, 0))
        return build.slice(piece, {axis: range(rows.start - start, rows.stop - start)})

    for op, axis, cut, _, read, made in ops:
        operands = [rows_of(value, cut[at], read[turn]) if at in cut else value for at, value in enumerate(op.inputs)]
        pieces[op.output] = _on_rows(build, op, operands, axis, read[turn], made[turn]), made[turn].start
    return rows_of(ops[-1].op.output, ops[-1].axis, ops[-1].wanted[turn])


def _on_rows(build: RuleBuilder, op: Op, operands: list[Value], axis: int, read: range, made: range) -> Value:
    if op.has(Trait.RESHAPES):
        return build.reshape(operands[0], shapes.spliced(op.output.shape, axis, len(made)))
    if op.kind in (Kind.PAD, Kind.PADV2):
        widths = list(shapes.pairs(op.inputs[1], op.input.rank))
        above = read.start + widths[axis][0] - made.start
        widths[axis] = above, len(made) - len(read) - above
        if not any(map(any, widths)):
            return operands[0]
        operands[1] = build.ints(widths)
    result = build.copy(op, operands)
    assert result.producer is not None
    # A copy keeps its op's place in the order, and each stripe must be done before the next begins.
    result.producer.position = -1
    return result
