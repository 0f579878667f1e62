"""Winograd's convolutions, in builtin ops that XNNPACK takes. Whether they pay depends on the processor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from service.analysis import linear_layers
from service.analysis.affine import finite
from service.analysis.matching import is_float
from service.analysis.minimal_filtering import Filtering, minimal_filtering
from service.ir import dims, shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import Activation, Array, DType, Padding
from service.rewrite import Outcome, Refusal, RuleBuilder, alternative
from service.rules.lower.copies import MOST_JOINED

_ROWS, _COLUMNS = 1, 2
_PLAIN_WINDOW = {
    "padding": Padding.VALID,
    "stride_h": 1,
    "stride_w": 1,
    "dilation_h_factor": 1,
    "dilation_w_factor": 1,
}
# With fewer channels, the transforms cost more than all the products.
_LEAST_CHANNELS = 16


class _Tiling(NamedTuple):
    """How one spatial axis is cut into tiles."""

    filtering: Filtering | None
    """None where a tile is one output, and the axis is left to the convolutions."""
    outputs: int
    stride: int
    tiles: int
    padding: tuple[int, int]


@alternative(Kind.CONV_2D, settings=("2x1", "4x1", "6x1", "1x2", "1x4", "1x6", "2x2", "4x2", "4x4"))
def winograd_convolution(op: Op, build: RuleBuilder) -> Outcome:
    """A convolution computes its outputs in tiles, from fewer products and more sums, by Winograd's method."""
    weights, shape = op.inputs[1].data, dims.static(op.input.shape[1:])
    if weights is None or shape is None or not (is_float(op.input) and is_float(op.inputs[1])):
        return None
    tile = tuple(map(int, build.context.setting.split("x")))
    if weights.shape[3] != shape[2] or op.options["dilation_h_factor"] * op.options["dilation_w_factor"] != 1:
        return None
    if min(weights.shape[0], weights.shape[3]) < _LEAST_CHANNELS:
        return Refusal("it has too few channels to pay for the transforms")
    # Tiles along the rows are contiguous in memory, so columns alone are only for a filter of one row.
    if tile[0] == 1 and weights.shape[_ROWS] > 1:
        return None
    rows, columns = (_tiling(op, axis, outputs) for axis, outputs in zip((_ROWS, _COLUMNS), tile, strict=True))
    padded = build.pad(op.input, [(0, 0), rows.padding, columns.padding, (0, 0)])
    bias = linear_layers.real_bias(op)
    if rows.filtering is None:
        tiled = _along_columns(build, padded, weights, bias, columns, rows.stride, op.activation)
    else:
        filters = np.einsum("ph,khwc->pkwc", rows.filtering.filters, weights)[:, :, None]
        terms = zip(_gathered(build, padded, rows, _ROWS, 1), filters, _biases(rows.filtering, bias), strict=True)
        products = [_along_columns(build, *term, columns, 1, Activation.NONE) for term in terms]
        lines = _combined(build, products, rows.filtering.combine, op.activation)
        line_shape = (rows.tiles, 1, columns.tiles * columns.outputs * len(weights))
        tiled = _joined(build, [_each_image_as(build, line, line_shape) for line in lines])
    covered = _each_image_as(build, tiled, (rows.tiles * rows.outputs, columns.tiles * columns.outputs, len(weights)))
    wanted = dims.example(op.output.shape)
    return build.cropped(covered, {axis: range(wanted[axis]) for axis in (_ROWS, _COLUMNS)})


def _each_image_as(build: RuleBuilder, images: Value, shape: tuple[int, ...]) -> Value:
    """The RESHAPE leaves the batch open, so that an app can still resize it."""
    return images if images.shape[1:] == shape else build.op(Kind.RESHAPE, images, build.ints([-1, *shape]))


def _along_columns(
    build: RuleBuilder, source: Value, filters: Array, bias: Array, columns: _Tiling, row_stride: int, activation: int
) -> Value:
    """The convolution of padded rows with filters of one row. Each tile's outputs lie along the channels."""
    if columns.filtering is None:
        options: dict[str, Any] = dict(_PLAIN_WINDOW, stride_w=columns.stride, fused_activation_function=activation)
        return build.op(Kind.CONV_2D, source, _floats(build, filters), _floats(build, bias), **options)
    matrices = np.einsum("pw,kwc->pkc", columns.filtering.filters, filters[:, 0])
    terms = zip(
        _gathered(build, source, columns, _COLUMNS, row_stride), matrices, _biases(columns.filtering, bias), strict=True
    )
    products = [
        build.op(Kind.FULLY_CONNECTED, inputs, _floats(build, matrix), _floats(build, own), keep_num_dims=True)
        for inputs, matrix, own in terms
    ]
    return _joined(build, _combined(build, products, columns.filtering.combine, activation))


def _floats(build: RuleBuilder, numbers: Array) -> Value:
    return build.constant(finite(numbers), DType.FLOAT32)


def _biases(filtering: Filtering, bias: Array) -> list[Array]:
    """The bias goes into the product that every output takes exactly once."""
    carrier = np.flatnonzero((filtering.combine == 1).all(0))[0]
    return [bias * (index == carrier) for index in range(filtering.products)]


def _joined(build: RuleBuilder, values: list[Value]) -> Value:
    """XNNPACK joins only a few tensors at once."""
    while len(values) > MOST_JOINED:
        values = [build.concatenate(values[:2], 3), *values[2:]]
    return build.concatenate(values, 3)


def _tiling(op: Op, axis: int, outputs: int) -> _Tiling:
    size, taps, count = (dims.example(value.shape)[axis] for value in (op.input, op.inputs[1], op.output))
    letter = "h" if axis == _ROWS else "w"
    stride = op.options[f"stride_{letter}"]
    filtering = minimal_filtering(outputs, taps, stride) if outputs > 1 else None
    if outputs > 1 and (filtering is None or outputs > count):
        raise CannotBuild("tiles of that size save no products here")
    tiles = -(-count // outputs)
    before = shapes.same_padding(op, letter, size, taps)[0] if op.options["padding"] == Padding.SAME else 0
    after = max((tiles * outputs - 1) * stride + taps - size - before, 0)
    return _Tiling(filtering, outputs, stride, tiles, (before, after))


def _gathered(build: RuleBuilder, source: Value, tiling: _Tiling, axis: int, other_stride: int) -> list[Value]:
    """Each product's input, for all tiles at once. A strided depthwise convolution makes it in one pass."""
    assert tiling.filtering is not None
    channels, step = dims.example(source.shape)[3], tiling.outputs * tiling.stride
    strides = (step, other_stride) if axis == _ROWS else (other_stride, step)
    options: dict[str, Any] = dict(_PLAIN_WINDOW, stride_h=strides[0], stride_w=strides[1], depth_multiplier=1)
    zeros = _floats(build, np.zeros(channels))
    kernels = (np.expand_dims(np.repeat(row[:, None], channels, 1), (0, 3 - axis)) for row in tiling.filtering.gather)
    return [build.op(Kind.DEPTHWISE_CONV_2D, source, _floats(build, each), zeros, **options) for each in kernels]


def _combined(build: RuleBuilder, products: Sequence[Value], matrix: Array, activation: int) -> list[Value]:
    """The sum of the products that each row of the matrix describes, in few passes over them."""
    terms, matrix = list(products), matrix.copy()
    for first in range(len(terms) - 1) if len(matrix) > 2 else ():
        pair = matrix[:, first : first + 2]
        # The products at opposite points come as their sum in even rows, and as their difference in odd ones.
        if pair.all() and np.array_equal(*np.abs(pair.T)):
            terms[first : first + 2] = (build.op(kind, *terms[first : first + 2]) for kind in (Kind.ADD, Kind.SUB))
            pair[:] = pair @ [[0.5, 0.5], [0.5, -0.5]]
    return [_weighted_sum(build, terms, row, activation) for row in matrix]


def _weighted_sum(build: RuleBuilder, terms: Sequence[Value], factors: Array, activation: int) -> Value:
    (first_factor, first), *others = ((factor, term) for factor, term in zip(factors, terms, strict=True) if factor)
    total = first if first_factor == 1 else build.op(Kind.MUL, first, build.number(first_factor))
    for turn, (factor, term) in enumerate(others, 1):
        scaled = term if abs(factor) == 1 else build.op(Kind.MUL, term, build.number(abs(factor)))
        last = activation if turn == len(others) else Activation.NONE
        total = build.op(Kind.ADD if factor > 0 else Kind.SUB, total, scaled, fused_activation_function=last)
    return total
