"""What custom ops compute, in numpy, by their makers' documentation. Nothing here is shared with the rules."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from service.formats.tflite.custom_options import flex_attributes, transposed_window
from service.ir.evaluate import Evaluate, ufunc
from service.ir.graph import Op
from service.ir.types import Array


def _strided_slice(op: Op, x: Array, begins: Array, ends: Array, steps: Array) -> Any:
    masks = flex_attributes(op)

    def entry(at: int) -> Any:
        flags = {name for name, mask in masks.items() if name.endswith("_mask") and mask >> at & 1}
        if flags & {"ellipsis_mask", "new_axis_mask"}:
            return ... if "ellipsis_mask" in flags else None
        if "shrink_axis_mask" in flags:
            return begins[at]
        return slice(
            None if "begin_mask" in flags else begins[at], None if "end_mask" in flags else ends[at], steps[at]
        )

    return x[tuple(map(entry, range(len(begins))))]


def _slice(x: Array, begins: Array, sizes: Array) -> Any:
    ends = np.where(sizes < 0, x.shape, begins + sizes)
    if np.any(begins < 0) or np.any(ends > x.shape):
        raise IndexError("the slice is out of range")
    return x[tuple(map(slice, begins, ends))]


def _bias_add(op: Op, x: Array, bias: Array) -> Any:
    channels = 1 if flex_attributes(op).get("data_format") == b"NCHW" else -1
    return np.moveaxis(np.moveaxis(x, channels, -1) + bias, -1, channels)


def _band(x: Array, lower: Array, upper: Array) -> Array:
    x = x if lower < 0 else np.triu(x, -int(lower))
    return x if upper < 0 else np.tril(x, int(upper))


def _scatter(x: Array, indices: Array, updates: Array, adds: bool) -> Array:
    result = x.copy()
    for at in np.ndindex(indices.shape[:-1]):
        result[tuple(indices[at])] = updates[at] + (result[tuple(indices[at])] if adds else 0)
    return result


def _windowed(op: Op, x: Array, taps: tuple[int, ...] | str, filler: float, combine: Callable[[Array], Array]) -> Array:
    """`combine` gets the windows as [batch, *places, channels, *taps], and gives [batch, *places, channels]."""
    options = flex_attributes(op)
    channels = 1 if options.get("data_format", b"").startswith(b"NC") else x.ndim - 1
    axes = [axis for axis in range(1, x.ndim) if axis != channels]
    rates, strides = options.get("dilations") or options.get("rates") or [1] * x.ndim, options["strides"]
    sizes = [options[taps][axis] for axis in axes] if isinstance(taps, str) else taps
    reaches = [(size - 1) * rates[axis] + 1 for size, axis in zip(sizes, axes, strict=True)]
    widths = np.reshape(options.get("explicit_paddings") or [0] * 2 * x.ndim, (-1, 2))
    for axis, reach in zip(axes, reaches, strict=True) if options["padding"] == b"SAME" else ():
        spare = max(reach - (x.shape[axis] % strides[axis] or strides[axis]), 0)
        widths[axis] = spare // 2, spare - spare // 2
    padded = np.moveaxis(np.pad(x, widths, constant_values=filler), channels, -1)
    windows = sliding_window_view(padded, reaches, tuple(range(1, x.ndim - 1)))
    steps = [1, *(strides[axis] for axis in axes), 1, *(rates[axis] for axis in axes)]
    return np.moveaxis(combine(windows[tuple(slice(None, None, step) for step in steps)]), -1, channels)


def _convolution(op: Op, x: Array, filters: Array) -> Array:
    height, width, depth, _ = filters.shape
    if op.custom_name != "FlexConv2D":
        filters, depth = filters.reshape(height, width, 1, -1), 1

    def products(windows: Array) -> Array:
        groups = windows.shape[3] // depth
        pairs = zip(np.split(windows, groups, 3), np.split(filters, groups, 3), strict=True)
        return np.concatenate([np.tensordot(part, weights, ((4, 5, 3), (0, 1, 2))) for part, weights in pairs], 3)

    return _windowed(op, x, (height, width), 0, products)


def _patches(op: Op, x: Array) -> Array:
    return _windowed(op, x, "ksizes", 0, lambda windows: np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], -1))


def _transposed_convolution(op: Op, x: Array, filters: Array, bias: Array) -> Any:
    window, taps, sizes = transposed_window(op), np.array(filters.shape[1:3]), np.array(x.shape[1:3])
    reach = (sizes - 1) * window.strides + 1
    result = np.zeros((len(x), *(reach + taps - 1), len(filters)))
    for tap in np.ndindex(*taps):
        result[:, *map(slice, tap, tap + reach, window.strides)] += x @ filters[:, *tap].T
    spare = np.maximum(taps - 1 - (sizes - 1) % window.strides, 0) * window.is_same
    return result[:, *map(slice, spare // 2, spare // 2 + result.shape[1:3] - spare)] + bias


def _reserve(op: Op, _: Array, count: Array) -> Array:
    return np.zeros((int(count), *(size if isinstance(size, int) else 1 for size in op.output.shape[1:])))


def _set_item(held: Array, index: Array, item: Array) -> Array:
    items = [np.broadcast_to(each, item.shape) for each in held]
    items[int(index)] = item
    return np.stack(items)


_WITHOUT_OPTIONS: dict[str, Evaluate] = {
    "FlexAdd": np.add,
    "FlexAddV2": np.add,
    "FlexSub": np.subtract,
    "FlexMul": np.multiply,
    "FlexRealDiv": np.divide,
    "FlexMaximum": np.maximum,
    "FlexMinimum": np.minimum,
    "FlexClipByValue": lambda x, low, high: np.maximum(np.minimum(x, high), low),
    "FlexErf": np.vectorize(math.erf, otypes=[float]),
    "FlexSoftsign": lambda x: x / (1 + np.abs(x)),
    "FlexSoftplus": lambda x: np.logaddexp(x, 0),
    "FlexSelu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "FlexTranspose": np.transpose,
    "FlexSlice": _slice,
    "FlexPad": np.pad,
    "FlexConcatV2": lambda *operands: np.concatenate(operands[:-1], int(operands[-1])),
    "FlexRoll": lambda x, shifts, axes: np.roll(x, shifts.tolist(), axes.tolist()),
    "FlexMatrixBandPart": _band,
    "FlexTensorScatterAdd": lambda *operands: _scatter(*operands, adds=True),  # type: ignore[misc]
    "FlexTensorScatterUpdate": lambda *operands: _scatter(*operands, adds=False),  # type: ignore[misc]
    "FlexTensorListFromTensor": lambda x, _: x,
    "FlexTensorListStack": lambda held, _: held,
    "FlexTensorListSetItem": _set_item,
    "FlexTensorListGetItem": lambda held, index, _: held[index],
    "FlexTensorListLength": len,
}
DEFINITIONS: dict[str, Evaluate] = {name: ufunc(function) for name, function in _WITHOUT_OPTIONS.items()} | {
    "FlexBiasAdd": _bias_add,
    "FlexStridedSlice": _strided_slice,
    "FlexConv2D": _convolution,
    "FlexDepthwiseConv2dNative": _convolution,
    "FlexMaxPool3D": lambda op, x: _windowed(op, x, "ksize", -np.inf, lambda windows: windows.max((-3, -2, -1))),
    "FlexAvgPool3D": lambda op, x: _windowed(op, x, "ksize", np.nan, lambda windows: np.nanmean(windows, (-3, -2, -1))),
    "FlexExtractImagePatches": _patches,
    "FlexTensorListReserve": _reserve,
    "Convolution2DTransposeBias": _transposed_convolution,
}
"""By the op's name. A tensor list is an array with its items along the first axis."""
