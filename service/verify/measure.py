"""How far apart two runs' tensors are."""

from collections.abc import Sequence

import numpy as np

from service.ir.graph import Model, Value
from service.ir.kinds import Kind
from service.ir.types import Array

FLOAT_TOLERANCE = 1e-4
REROUNDED_TOLERANCE = 0.005
QUANTIZED_TOLERANCE = 0.05
# Rounding noise on a tensor that should be zero.
_NOISE = 1e-3
# Plain kernels clamp infinity to the largest float, and XNNPACK does not.
_HUGE = 1e37


def computes_quantized(model: Model) -> bool:
    """Whether activations are rounded to integers anywhere, as they also are inside hybrid kernels."""
    rounding = (op for op in model.ops() if not (op.kind is Kind.DEQUANTIZE and op.inputs and op.inputs[0].is_weight))
    return any(op.kind is Kind.FAKE_QUANT or any(map(_is_quantized, op.inputs + op.outputs)) for op in rounding)


def _is_quantized(value: Value) -> bool:
    return value.quant is not None or (value.exotic and not value.dtype.is_float)


def _finite(array: Array) -> Array:
    return np.asarray(np.abs(array) < np.float64(_HUGE))


def error(want: Array, got: Array, value: Value, quantized: bool, other_kernels: Array | None = None) -> float:
    """The relative error: of the worst element in a float model; of the norm in a quantized one, since there one
    rounding spreads; and for indices, flags and text the share that differs."""
    if want.shape != got.shape or want.dtype != got.dtype:
        return np.inf
    if np.array_equal(want, got):
        return 0.0
    if value.quant is not None:
        beyond_one_step = np.maximum(np.abs(want.astype(np.float64) - got) - 1, 0)
        size = np.linalg.norm(want.astype(np.float64) - value.quant.zero_points[0])
        return float(np.linalg.norm(beyond_one_step) / max(float(size), 1))
    if want.dtype.kind not in "fc":
        return float(np.mean(want != got))
    finite = _finite(want)
    # Where LiteRT's own kernels disagree on whether an element is finite, there is no right answer.
    settled = (
        np.ones_like(finite)
        if other_kernels is None or other_kernels.shape != want.shape
        else finite == _finite(other_kernels)
    )
    odd = ~finite & settled
    if np.any(finite[settled] != _finite(got)[settled]) or not np.array_equal(
        np.sign(want[odd]), np.sign(got[odd]), equal_nan=True
    ):
        return np.inf
    wide = np.result_type(want.dtype, np.float64)
    want, got = want[finite & settled].astype(wide), got[finite & settled].astype(wide)
    if quantized:
        return float(np.linalg.norm(want - got) / (np.linalg.norm(want) + _NOISE))
    return float(np.abs(want - got).max(initial=0) / (np.abs(want).max(initial=0) + _NOISE))


def overflows(want: Array, got: Array) -> bool:
    return want.dtype.kind == "f" and want.shape == got.shape and bool(np.any(_finite(want) & ~_finite(got)))


def noise(plain: Array, xnnpack: Array, value: Value, quantized: bool) -> float:
    """What LiteRT's own kernels differ by."""
    found = error(plain, xnnpack, value, quantized, xnnpack)
    return found if np.isfinite(found) else 0.0


def varies(arrays: Sequence[Array], value: Value) -> bool:
    """False for a tensor that is saturated, or not finite, on every input: it would hide an error."""
    if value.buffer is not None or value.known is not None or (not value.users and not value.size):
        return True
    seen = np.concatenate([array.ravel() for array in arrays])
    if seen.dtype.kind == "f":
        seen = seen[_finite(seen)]
    elif value.quant is None and seen.size <= 16 * len(arrays):
        return True
    return bool(seen.size and np.any(seen != seen[0]))
