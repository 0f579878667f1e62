"""Ops in terms of others, for devices with a short list of kernels."""

import math
from typing import Any

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import is_float
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType, Padding, Quant
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering
from service.rules.lower.kernels import as_pointwise_convolution
from service.rules.lower.rank import transposed

_FLOAT, _INT32 = Value(DType.FLOAT32), Value(DType.INT32)
_BYTES = (DType.INT8, DType.UINT8)


@lowering(Kind.SQUARED_DIFFERENCE)
def expand_squared_difference(op: Op, build: RuleBuilder) -> Outcome:
    """SQUARED_DIFFERENCE becomes a SUB and a MUL."""
    if op.output.quant is not None:
        return Refusal("the difference would need a scale of its own")
    difference = build.op(Kind.SUB, *op.inputs)
    return build.op(Kind.MUL, difference, difference)


@lowering(Kind.MEAN)
def mean_as_pool(op: Op, build: RuleBuilder) -> Outcome:
    """A MEAN of neighbouring axes becomes an AVERAGE_POOL_2D, requantized if its scale differs."""
    x, axes, shape = op.input, sorted(op.axes), dims.static(op.input.shape)
    if shape is None or not axes or not (is_float(x) or (x.quant and x.dtype in _BYTES)):
        return None
    if axes[-1] - axes[0] >= len(axes):
        return Refusal("other axes lie between those that it averages")
    before, (*rows, width), after = shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]
    image = build.reshape(x, (math.prod(before), math.prod(rows), width, math.prod(after)))
    # A pool rounds to its operand's steps, which a result with finer ones would show.
    if x.quant and op.output.quant and op.output.quant.scales[0] < x.quant.scales[0] / 2:
        image = build.op(Kind.DEQUANTIZE, image, like=_FLOAT)
    window: dict[str, Any] = {"filter_height": math.prod(rows), "filter_width": width, "stride_h": 1, "stride_w": 1}
    pooled = build.op(Kind.AVERAGE_POOL_2D, image, padding=Padding.VALID, **window)
    if not pooled.same_elements(op.output):
        pooled = build.op(Kind.QUANTIZE, pooled, like=op.output)
    return build.reshape(pooled, op.output.shape)


def _negated(build: RuleBuilder, value: Value) -> Value | None:
    if value.quant is None:
        if value.data is not None:
            return build.constant(-value.data)
        return build.op(Kind.MUL, value, build.constant(-1, value.dtype))
    if value.dtype not in _BYTES or value.dtype.numpy is None or value.quant.per_axis:
        return None
    # Mirroring the steps and the zero point in the middle of the type's range loses nothing.
    ends = int(np.iinfo(value.dtype.numpy).min) + int(np.iinfo(value.dtype.numpy).max)
    mirrored = Quant.of(value.quant.scales, ends - value.quant.zero_points[0])
    if value.data is not None:
        return build.constant(~value.data, quant=mirrored)
    minus_one = build.constant(0, value.dtype, Quant.of(1 / 64, 64))
    return build.op(Kind.MUL, value, minus_one, like=Value(value.dtype, quant=mirrored))


@lowering(Kind.SUB)
def sub_as_add(op: Op, build: RuleBuilder) -> Outcome:
    """SUB becomes an ADD of the negated operand."""
    negated = _negated(build, op.inputs[1])
    if negated is None:
        return Refusal("the lowest 16-bit step has no negative")
    return build.op(Kind.ADD, op.inputs[0], negated, like=op.output, fused_activation_function=op.activation)


@lowering(Kind.FULLY_CONNECTED)
def fully_connected_as_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """A FULLY_CONNECTED becomes a 1x1 CONV_2D between reshapes."""
    weights = op.inputs[1]
    if weights.data is None or op.options["weights_format"] or (weights.quant and is_float(op.input)):
        return None
    return as_pointwise_convolution(op, build)


@lowering(Trait.LINEAR)
def explicit_bias(op: Op, build: RuleBuilder) -> Outcome:
    """A convolution or FULLY_CONNECTED without a bias gets one of zeros."""
    if linear_layers.bias_operand(op) is not None:
        return None
    return build.copy(op, linear_layers.operands_with(build, op, op.inputs[1], linear_layers.real_bias(op)))


@lowering(Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH)
def depth_by_transpose(op: Op, build: RuleBuilder) -> Outcome:
    """DEPTH_TO_SPACE and SPACE_TO_DEPTH become a transpose between reshapes."""
    to_space, block = op.kind is Kind.DEPTH_TO_SPACE, op.options["block_size"]
    deep = dims.static((op.input if to_space else op.output).shape)
    if deep is None:
        return None
    rows, width, row_part = deep[0] * deep[1], deep[2], deep[3] // block
    viewed = (rows, width, block, row_part) if to_space else (rows, block, width, row_part)
    return transposed(build, op.input, viewed, (0, 2, 1, 3), op.output.shape)


@lowering(Trait.ELEMENTWISE)
def lookup_table(op: Op, build: RuleBuilder) -> Outcome:
    """An int8 function that has no kernel is looked up in a table of its 256 results."""
    source, result = op.input.quant, op.output.quant
    if len(op.inputs) > 1 or op.spec.evaluate is None or op.kind in (Kind.CAST, Kind.QUANTIZE):
        return None
    if not source or not result or source.per_axis or {op.input.dtype, op.output.dtype} != {DType.INT8}:
        return None
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(op.spec.evaluate(op, source.real(np.arange(-128, 128))) / result.scales[0])
    table = build.constant(np.clip(np.round(steps) + result.zero_points[0], -128, 127), DType.INT8, result)
    places = build.op(Kind.ADD, build.op(Kind.CAST, op.input, like=_INT32), build.ints(128))
    return build.op(Kind.GATHER, table, places, axis=0)


@lowering(Kind.RESIZE_BILINEAR)
def bilinear_by_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """A bilinear enlargement by a whole factor repeats each pixel, and a depthwise convolution smooths that."""
    x, old, new = op.input, dims.static(op.input.shape), dims.static(op.output.shape)
    if old is None or new is None or 0 in old or not op.options["half_pixel_centers"] or not x.same_elements(op.output):
        return None
    factor, depth = new[1] // old[1], old[3]
    if factor not in (2, 4, 8) or new[1:3] != (old[1] * factor, old[2] * factor):
        return Refusal("it does not enlarge both axes by 2, 4 or 8")
    if x.dtype not in (DType.FLOAT32, DType.INT8):
        return None
    image = build.op(Kind.RESIZE_NEAREST_NEIGHBOR, x, op.inputs[1])
    for axis in (1, 2):
        edges = range(factor // 2), range(new[axis] - factor // 2, new[axis])
        before, after = (build.slice(image, {axis: edge}) for edge in edges)
        image = build.concatenate([before, image, after], axis)
    side, unit = [1, *[2] * (factor - 1), 1], 1 / (2 * factor) ** 2
    taps = np.tile(np.outer(side, side)[None, :, :, None], depth)
    if x.quant is None:
        constants = build.constant(taps * unit, x.dtype), build.constant(np.zeros(depth), x.dtype)
    else:
        scales = np.full(depth, unit)
        bias = build.constant(np.zeros(depth), DType.INT32, Quant.of(scales * x.quant.scales[0]))
        constants = build.constant(taps, x.dtype, Quant.of(scales, 0, 3)), bias
    steps: dict[str, Any] = dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1)
    return build.op(Kind.DEPTHWISE_CONV_2D, image, *constants, padding=Padding.VALID, depth_multiplier=1, **steps)
