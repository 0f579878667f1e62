"""Layer and group norms, as converters spell them."""

from collections.abc import Iterator

from service.analysis.matching import before_reshapes, either_order, is_float, squared, uniform
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, rule


def _factors(value: Value) -> Iterator[tuple[Value, Value]]:
    product = value.made_only_for_its_user_by(Kind.MUL)
    if product is not None and not product.activation:
        yield from either_order(product)


def _subtractions(op: Op) -> Iterator[tuple[Value, Value, Value | None, Value]]:
    """`op` as `first + (offset - taken)`, with the operand that holds the bracket, maybe in another shape."""
    for first, second in either_order(op):
        inner = before_reshapes(second)
        if op.kind is Kind.SUB:
            yield first, inner, None, second
        elif (difference := inner.made_only_for_its_user_by(Kind.SUB)) and not difference.activation:
            offset, taken = difference.inputs
            if uniform(offset) == 0 and taken.shape == inner.shape:
                yield first, taken, None, second
            elif inner is second and offset.is_weight:
                yield first, taken, offset, second


@rule(Kind.ADD, Kind.SUB)
def centre_then_scale(op: Op, build: RuleBuilder) -> Outcome:
    """A norm that scales a tensor and its mean apart subtracts the mean first, and scales once."""
    for scaled, taken, offset, operand in _subtractions(op) if is_float(op.output) else ():
        for source, scale in _factors(scaled):
            for same_scale, mean in _factors(taken):
                if not before_reshapes(mean).made_by(Kind.MEAN) or source.shape != op.output.shape:
                    continue
                if scale is not same_scale or operand.made_by(Trait.RESHAPES):
                    alike = mean.shape == same_scale.shape and scale.shape == operand.shape
                    if not alike or before_reshapes(scale) is not before_reshapes(same_scale):
                        continue
                    mean = build.reshape(mean, scale.shape)
                centred = build.op(Kind.SUB, source, mean)
                if offset is None:
                    return build.op(Kind.MUL, centred, scale, fused_activation_function=op.activation)
                return build.op(
                    Kind.ADD, build.op(Kind.MUL, centred, scale), offset, fused_activation_function=op.activation
                )
    return None


def _mean_of(value: Value | None) -> Op | None:
    op = value.made_by(Kind.MEAN) if value else None
    return op if op is not None and op.options["keep_dims"] else None


@rule(Kind.SUB)
def mean_of_centred(op: Op, build: RuleBuilder) -> Outcome:
    """A variance takes no second mean of a tensor whose mean is already subtracted: that is zero."""
    variance, second = _mean_of(op.inputs[0]), _mean_of(squared(op.inputs[1]))
    difference = second.input.made_by(Kind.SUB) if second else None
    if variance is None or second is None or difference is None or difference.activation or not is_float(op.output):
        return None
    first, squares = _mean_of(difference.inputs[1]), variance.input.made_by(Kind.SQUARED_DIFFERENCE)
    if first is None or first.input is not difference.input or not first.axes == second.axes == variance.axes:
        return None
    if squared(variance.input) is not second.input and (squares is None or squares.inputs != difference.inputs):
        return None
    return build.op(Kind.SUB, variance.output, build.number(0), **op.options) if op.activation else variance.output


@rule(Kind.MUL)
def gain_last(op: Op, build: RuleBuilder) -> Outcome:
    """A norm's gain is applied last, where the next layer can take it, and not spread over a full tensor first."""
    for source, both in either_order(op) if is_float(op.output) else ():
        for scale, gain in _factors(both) if both.shape == source.shape and not source.is_weight else ():
            if gain.is_weight and scale.made_by(Kind.RSQRT) and scale.shape != both.shape:
                return build.copy(op, [build.op(Kind.MUL, source, scale), gain])
    return None
