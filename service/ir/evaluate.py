"""What ops compute, in numpy. Each function takes the op and its operands' contents."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from service.ir import dims, shapes
from service.ir.shapes import Unknown
from service.ir.types import Array, DType, Padding

if TYPE_CHECKING:
    from service.ir.graph import Op

Evaluate = Callable[..., Any]


def ufunc(function: Evaluate) -> Evaluate:
    return lambda op, *arrays: function(*arrays)


def reduction(function: Evaluate) -> Evaluate:
    return lambda op, x, _: function(x, axis=op.axes if x.ndim else None)


def _output_shape(op: Op) -> tuple[int, ...]:
    if not op.output.is_static:
        raise Unknown
    return dims.example(op.output.shape)


def unchanged(op: Op, x: Array, *_: Array) -> Array:
    return x


def divide(op: Op, a: Array, b: Array) -> Any:
    return a / b if op.output.dtype.is_float else np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


def cast(op: Op, x: Array) -> Array:
    target = op.output.dtype.numpy
    if x.dtype.kind == "c":
        raise Unknown
    if x.dtype.kind == "f" and target is not None and target.kind in "iu":
        limits = np.iinfo(target)
        # Out of range, C++ leaves the result to the processor.
        if not np.all((x.astype(np.float64) >= limits.min) & (x.astype(np.float64) < limits.max)):
            raise Unknown
    return x


def dequantize(op: Op, x: Array) -> Array:
    if op.input.quant is None and op.input.dtype is not DType.FLOAT16:
        raise Unknown
    return x if op.input.quant is None else op.input.quant.real(x)


def quantize(op: Op, x: Array) -> Array:
    quant, dtype = op.output.quant, op.output.dtype.numpy
    if op.input.dtype is not DType.FLOAT32 or quant is None or quant.per_axis or dtype is None:
        raise Unknown
    scaled = x / np.float32(quant.scales[0])
    # LiteRT's kernels round halves in different directions.
    if np.any(np.abs(np.abs(scaled) % 1 - 0.5) < 1e-4):
        raise Unknown
    return np.asarray(np.clip(np.round(scaled) + quant.zero_points[0], np.iinfo(dtype).min, np.iinfo(dtype).max))


def gelu(op: Op, x: Array) -> Any:
    if op.options["approximate"]:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2)))


def leaky_relu(op: Op, x: Array) -> Array:
    return np.where(x > 0, x, x * op.options["alpha"])


def softmax(op: Op, x: Array) -> Any:
    powers = np.exp((x - x.max(-1, keepdims=True)) * op.options["beta"])
    return powers / powers.sum(-1, keepdims=True)


def select(op: Op, condition: Array, yes: Array, no: Array) -> Array:
    return np.where(condition.reshape(condition.shape + (1,) * (yes.ndim - condition.ndim)), yes, no)


def transpose(op: Op, x: Array, _: Array) -> Array:
    return x.transpose(shapes.permutation(op))


def concatenation(op: Op, *arrays: Array) -> Array:
    return np.concatenate(arrays, op.axis)


def pack(op: Op, *arrays: Array) -> Array:
    return np.stack(arrays, op.axis)


def split(op: Op, *arrays: Array) -> list[Array]:
    x = arrays[op.inputs.index(op.input)]
    lengths = [dims.example(value.shape)[op.axis] if value.rank == x.ndim else 1 for value in op.outputs]
    return np.split(x, np.cumsum(lengths)[:-1], op.axis)


def sliced(op: Op, x: Array, *_: Array) -> Any:
    return x[shapes.index(op)]


def _indices(given: Array) -> Array:
    if given.dtype.kind not in "iu" or np.any(given < 0):
        raise Unknown
    return given


def gather(op: Op, x: Array, indices: Array) -> Any:
    batch = op.options["batch_dims"] + (indices.ndim if op.options["batch_dims"] < 0 else 0)
    entries = np.ndindex(x.shape[:batch])
    return np.array([np.take(x[entry], _indices(indices)[entry], op.axis - batch) for entry in entries], x.dtype)


def gather_nd(op: Op, x: Array, indices: Array) -> Any:
    return x[tuple(np.moveaxis(_indices(indices), -1, 0))]


def embedding_lookup(op: Op, indices: Array, table: Array) -> Any:
    return table[_indices(indices)]


def tile(op: Op, x: Array, _: Array) -> Array:
    return np.tile(x, shapes.numbers(op.inputs[1]))


def broadcast_to(op: Op, x: Array, _: Array) -> Array:
    return np.broadcast_to(x, _output_shape(op))


def fill(op: Op, _: Array, x: Array) -> Array:
    return np.broadcast_to(x, _output_shape(op))


def pad(op: Op, x: Array, _: Array, filler: Array | None = None) -> Array:
    zero = op.input.quant.zero_points[0] if op.input.quant else 0
    return np.pad(x, shapes.pairs(op.inputs[1], x.ndim), constant_values=zero if filler is None else filler.item())


def mirror_pad(op: Op, x: Array, _: Array) -> Array:
    widths = shapes.pairs(op.inputs[1], x.ndim)
    return np.pad(x, widths, "symmetric") if op.options["mode"] else np.pad(x, widths, "reflect")


def reverse(op: Op, x: Array, _: Array) -> Array:
    return np.flip(x, op.axes)


def arg_reduction(function: Evaluate) -> Evaluate:
    return lambda op, x, _: function(x, op.axis)


def cumsum(op: Op, x: Array, _: Array) -> Array:
    if op.options["exclusive"] or op.options["reverse"]:
        raise Unknown
    return np.cumsum(x, op.axis)


def one_hot(op: Op, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth.item()), on, off), -1, op.options["axis"])


def range_of(op: Op, start: Array, _: Array, step: Array) -> Any:
    steps = np.full(_output_shape(op), step.item(), start.dtype)
    steps[:1] = start
    return np.cumsum(steps, dtype=start.dtype)


def _taps(op: Op, letter: str, size: int, taps: int, produced: int) -> tuple[tuple[int, int], list[slice]]:
    """The padding along the axis `h` or `w`, and what each tap of the window reads from the padded input."""
    stride, dilation = op.options[f"stride_{letter}"], op.options[f"dilation_{letter}_factor"]
    span = (produced - 1) * stride
    padding = shapes.same_padding(op, letter, size, taps) if op.options["padding"] == Padding.SAME else (0, 0)
    # A vast dilation would pad a small image beyond all memory.
    if sum(padding) > 2 * size + taps:
        raise Unknown
    starts = range(0, taps * dilation, dilation)
    return padding, [slice(start, start + span + 1, stride) for start in starts]


def conv_2d(op: Op, x: Array, filters: Array, bias: Array | None = None) -> Any:
    shape, depth = _output_shape(op), filters.shape[3]
    (above, rows), (beside, columns) = (
        _taps(op, letter, x.shape[axis], filters.shape[axis], shape[axis]) for axis, letter in enumerate("hw", 1)
    )
    padded, groups = np.pad(x, [(0, 0), above, beside, (0, 0)]), x.shape[3] // depth
    products = (
        padded[:, row, column].reshape(-1, groups, depth).swapaxes(0, 1)
        @ filters[:, i, j].reshape(groups, -1, depth).mT
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
    )
    return np.swapaxes(sum(products), 0, 1).reshape(shape) + (0 if bias is None else bias)


def depthwise_conv_2d(op: Op, x: Array, filters: Array, bias: Array | None = None) -> Any:
    return conv_2d(op, x, filters.swapaxes(0, 3), bias)


def fully_connected(op: Op, x: Array, weights: Array, bias: Array | None = None) -> Any:
    return x.reshape(-1, weights.shape[1]) @ weights.T + (0 if bias is None else bias)


def batch_matmul(op: Op, a: Array, b: Array) -> Any:
    return (a.mT if op.options["adj_x"] else a) @ (b.mT if op.options["adj_y"] else b)
