"""Defects that make a model's own results undefined on LiteRT."""

from dataclasses import replace

from service.analysis import linear_layers
from service.analysis.matching import is_float
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.types import DType, Quant
from service.rewrite import Outcome, RuleBuilder, repair


@repair(Kind.DEPTHWISE_CONV_2D, Kind.CONV_2D)
def scale_for_each_channel(op: Op, build: RuleBuilder) -> Outcome:
    """A hybrid depthwise or grouped convolution with one scale gets it for each channel, since LiteRT reads as many."""
    weights = op.inputs[1]
    if not is_float(op.input) or weights.dtype is not DType.INT8 or weights.quant is None or weights.buffer is None:
        return None
    reads_each_channel = op.kind is Kind.DEPTHWISE_CONV_2D or linear_layers.is_grouped(op)
    count = linear_layers.channels(op)
    if not reads_each_channel or len(weights.quant.scales) >= count:
        return None
    quant = Quant.of(weights.quant.scales * count, weights.quant.zero_points, linear_layers.channel_axis(op))
    return build.copy(op, [op.input, replace(build.sharing(weights, weights.shape), quant=quant), *op.inputs[2:]])
