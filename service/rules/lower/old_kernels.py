"""Forms for the ranks and types that the kernels of an old release lack."""

from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kernel_gaps import rank_gap
from service.ir.kinds import Kind
from service.ir.releases import need_of
from service.ir.table import Trait
from service.ir.types import DType, Quant
from service.rewrite import Outcome, RuleBuilder, lowering
from service.rules.lower import rank

_STEPS = 64


def _is_too_new(op: Op, build: RuleBuilder) -> bool:
    return need_of(op).release > build.context.runtime


@lowering(Trait.BROADCASTS, Trait.SLICES, Kind.SOFTMAX, Kind.BATCH_MATMUL)
def within_old_ranks(op: Op, build: RuleBuilder) -> Outcome:
    """An op of a rank that the runtime's kernel lacks works on merged axes, or else on operands that are repeated."""
    if not (rank_gap(op) and _is_too_new(op, build)):
        return None
    for merging in (rank.flat_batch, rank.in_four_dimensions, rank.axis_by_axis):
        assert merging.on_op is not None
        if op.kind in merging.roots and (merged := merging.on_op(op, build)) is not None:
            return merged
    shape = dims.static(op.output.shape)
    if shape is None or not op.has(Trait.BROADCASTS):
        return None
    whole = [v if v.shape == shape else build.op(Kind.BROADCAST_TO, v, build.ints(shape)) for v in op.inputs]
    return build.copy(op, whole)


@lowering(Kind.SUM)
def sum_by_mean(op: Op, build: RuleBuilder) -> Outcome:
    """A quantized SUM that the runtime's kernel lacks is a MEAN in finer steps, times the count."""
    result, quant = op.output, op.output.quant
    if quant is None or quant.per_axis or not _is_too_new(op, build):
        return None
    count = dims.product(op.input.shape[axis] for axis in op.axes)
    if not isinstance(count, int) or not count or result.dtype not in (DType.INT8, DType.UINT8, DType.INT16):
        return None
    finer = Value(result.dtype, quant=Quant.of(quant.scales[0] / count, quant.zero_points[0]))
    mean = build.op(Kind.MEAN, *op.inputs, like=finer, **op.options)
    return build.op(Kind.MUL, mean, build.constant(_STEPS, result.dtype, Quant.of(count / _STEPS)), like=result)
