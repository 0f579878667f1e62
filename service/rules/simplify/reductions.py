"""Reductions, and the ops that pick the largest elements."""

from service.analysis.matching import is_float
from service.analysis.windows import window_of
from service.ir import shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, rule


@rule(Trait.RESHAPES)
def keep_dims(reshape: Op, build: RuleBuilder) -> Outcome:
    """A reduction keeps or drops its axes by itself, in place of a reshape."""
    op = reshape.input.made_by(Trait.REDUCES)
    if op is None or not op.input.rank:
        return None
    others = [user for user in op.output.users if user is not reshape]
    if op.output.is_output or (others and (op.options["keep_dims"] or not all(o.has(Trait.RESHAPES) for o in others))):
        return None
    needed = [axis for axis in op.axes if op.input.shape[axis] != 1] or op.axes
    for operands, keep in ((op.inputs, True), (op.inputs, False), ([op.input, build.ints(needed)], False)):
        result = build.copy(op, operands, keep_dims=keep)
        if result.shape == reshape.output.shape != op.output.shape and (keep or not others):
            moved = {other.output: build.reshape(result, other.output.shape) for other in others}
            return {reshape.output: result, **moved}
    return None


@rule(Kind.SUM, Kind.MEAN, Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.REDUCE_PROD, Kind.REDUCE_ANY, Kind.REDUCE_ALL)
def reduction_of_one(op: Op, build: RuleBuilder) -> Outcome:
    """A reduction along axes of size 1 is a reshape."""
    if op.input.rank and op.input.same_elements(op.output) and all(op.input.shape[axis] == 1 for axis in op.axes):
        return build.reshape(op.input, op.output.shape)
    return None


@rule(Kind.ARG_MAX, Kind.ARG_MIN)
def order_survives_softmax(op: Op, build: RuleBuilder) -> Outcome:
    """ARG_MAX reads the tensor before a softmax, which keeps the order."""
    softmax = op.input.made_by(Kind.SOFTMAX, Kind.LOG_SOFTMAX)
    if softmax is None or op.axis != op.input.rank - 1:
        return None
    underflows = softmax.kind is Kind.SOFTMAX and (op.kind is Kind.ARG_MIN or softmax.options["beta"] <= 0)
    if underflows or not is_float(op.input):
        return Refusal("the softmax rounds different elements to the same number")
    return build.copy(op, [softmax.input, op.inputs[1]])


@rule(Kind.TOPK_V2)
def smaller_top_k(op: Op, build: RuleBuilder) -> Outcome:
    """A TOPK_V2 finds only as many elements as the slices after it keep."""
    last = op.input.rank - 1
    users = [(value, user) for value in op.outputs for user in value.users]
    if any(value.is_output for value in op.outputs) or not all(user.has(Trait.SLICES) for _, user in users):
        return None
    windows = {user.output: window for _, user in users if (window := window_of(user.output))}
    if not users or len(windows) < len(users) or any(w.source not in op.outputs for w in windows.values()):
        return None
    count = max(max(window.along(last)) for window in windows.values()) + 1
    if count >= shapes.numbers(op.inputs[1])[0]:
        return None
    smaller = build.copy_op(op, [op.input, build.constant(count, op.inputs[1].dtype)]).outputs
    return {
        value: build.reshape(build.slice(smaller[op.outputs.index(window.source)], window.ranges), value.shape)
        for value, window in windows.items()
    }
