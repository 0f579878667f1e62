"""Forms for the ranks and types that the kernels of an old release lack, and for what its delegate gets wrong."""

from service.analysis.matching import is_float, real
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kernel_gaps import rank_gap
from service.ir.kinds import Kind
from service.ir.releases import FIRST_TO_KEEP_UNPACKED, need_of, reads_in_place
from service.ir.table import Trait
from service.ir.types import DType, Quant
from service.rewrite import Outcome, RuleBuilder, lowering, safeguard
from service.rules.lower import rank

_STEPS = 64


def _is_too_new(op: Op, build: RuleBuilder) -> bool:
    return need_of(op).release > build.context.runtime


@lowering(Trait.BROADCASTS, Trait.SLICES, Kind.SOFTMAX, Kind.BATCH_MATMUL, Kind.TRANSPOSE)
def within_old_ranks(op: Op, build: RuleBuilder) -> Outcome:
    """An op of a rank that the runtime's kernel lacks works on merged axes, or else on operands that are repeated."""
    if not ((rank_gap(op) or op.kind is Kind.TRANSPOSE) and _is_too_new(op, build)):
        return None
    for merging in (rank.flat_batch, rank.in_four_dimensions, rank.axis_by_axis, rank.transpose_by_blocks):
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


@safeguard(Trait.ELEMENTWISE, Trait.MOVES, Kind.BATCH_MATMUL)
def unpack_for_old_xnnpack(op: Op, build: RuleBuilder) -> Outcome:
    """An op gets its fp16 or int8 constant as float32 where an old XNNPACK would overwrite it with another graph's."""
    packed = [value for value in op.inputs if value.is_weight and value.producer and is_float(value)]
    if not packed or not reads_in_place(op) or build.context.runtime >= FIRST_TO_KEEP_UNPACKED:
        return None
    others = (graph for graph in build.model.graphs if graph is not build.graph)
    if not any(each.unpacks_weights for graph in others for each in graph.ops):
        return None
    floats = {value: build.constant(numbers, DType.FLOAT32) for value in packed if (numbers := real(value)) is not None}
    return build.copy_op(op, [floats.get(value, value) for value in op.inputs]).outputs if floats else None
