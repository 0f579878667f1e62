"""How far apart two runs' tensors are.

An error is relative to the numbers around it: those of its own channel, in its own part of the tensor. So large
numbers elsewhere, such as boxes beside scores or the entries of a mask, do not hide it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from service.ir.graph import Graph, Model, Op, Value, reachable
from service.ir.kinds import Kind
from service.ir.types import Array
from service.verify.metrics import parts

_FLOAT_TOLERANCE = 1e-4
_REROUNDED_TOLERANCE = 0.005
QUANTIZED_TOLERANCE = 0.05
# Rounding noise on numbers that should be zero. A part that has never been as large has its own size for noise.
_NOISE = 1e-3
# Kernels may flush numbers far below this to zero.
_FAINTEST = 1e-30
# Plain kernels clamp infinity to the largest float, and XNNPACK does not.
_HUGE = 1e37
# Fewer elements say little about how large a channel's numbers usually are.
_FULL_CHANNEL = 16
# A quantized channel counts as at least this share of its part's size, and as at least this many steps.
_QUANTIZED_FLOOR, _LEAST_STEPS = 0.5, 16
# Numbers above 2**12 are sentinels if the next smaller ones are at least 2**7 times smaller.
_SENTINEL_EXPONENT, _SENTINEL_GAP = 12, 7


@dataclass(frozen=True)
class Band:
    """How errors are measured, and how large they may be."""

    tolerance: float
    quantized: bool
    floor: float = 0.01
    """A float channel counts as at least this share of its part, since it may be a small difference of large terms."""

    @staticmethod
    def usual(quantized: bool, tolerance: float | None = None, rerounds: bool = False) -> "Band":
        """The band of the check on the CPU. `tolerance` is the caller's, and `rerounds` the option `reround`."""
        usual = QUANTIZED_TOLERANCE if quantized else _REROUNDED_TOLERANCE if rerounds else _FLOAT_TOLERANCE
        return Band(usual if tolerance is None else tolerance, quantized)


def computes_quantized(model: Model) -> bool:
    """Whether activations are rounded to integers anywhere, as they also are inside hybrid kernels."""
    return any(map(_rounds, model.ops()))


def rounded_since(graph: Graph, cuts: Collection[int]) -> set[int]:
    """The tensors that have been rounded to integers on their way from the nearest cuts, by id."""
    rounded: set[int] = set()
    for op in graph.schedule():
        inherits = any(value.id in rounded and value.id not in cuts for value in op.inputs)
        if inherits or _rounds(op) or (op.graphs and computes_quantized(Model(reachable(op.graphs)))):
            rounded.update(value.id for value in op.outputs)
    return rounded


def _rounds(op: Op) -> bool:
    if op.kind is Kind.DEQUANTIZE and op.inputs and op.inputs[0].is_weight:
        return False
    return op.kind is Kind.FAKE_QUANT or any(map(_is_quantized, op.inputs + op.outputs))


def _is_quantized(value: Value) -> bool:
    return value.quant is not None or (value.exotic and not value.dtype.is_float)


def finite_mask(array: Array) -> Array:
    return np.asarray(np.abs(array) < np.float64(_HUGE))


@dataclass(frozen=True)
class Gauge:
    """It measures the arrays of one tensor."""

    value: Value
    band: Band
    magnitudes: dict[int | None, float] = field(default_factory=dict)
    """The largest that each part has been so far, followed only while it is faint."""

    def error(self, want: Array, got: Array, other_kernels: Array | None = None) -> float:
        """The relative error of the worst element or, since in a quantized model one rounding spreads, of the worst
        channel's norm. For indices, flags and text it is the share of elements that differ."""
        # Text comes as objects from some runtimes, and as bytes from others.
        want = want.astype(got.dtype) if want.dtype == object else want
        if want.shape != got.shape or want.dtype != got.dtype:
            return np.inf
        floors = self._noise_floors(want) if want.dtype.kind in "fc" else {}
        if np.array_equal(want, got):
            return 0.0
        if quant := self.value.quant:
            beyond_one_step = np.maximum(np.abs(want.astype(np.float32) - got) - 1, 0)
            sizes = np.abs(want.astype(np.float32) - quant.zero_points[0])
            return max(_by_norm(beyond_one_step, sizes, part, None) for _, part in self._masks(want))
        if want.dtype.kind not in "fc":
            return float(np.mean(want != got))
        comparable = _comparable(want, got, other_kernels)
        if comparable is None:
            return np.inf
        if not comparable.all():
            want, got = np.where(comparable, want, 0), np.where(comparable, got, 0)
        wide = np.result_type(want.dtype, np.float32)
        gaps, sizes = np.abs(want.astype(wide, copy=False) - got), np.abs(want.astype(wide, copy=False))
        if self.band.quantized:
            return max(_by_norm(gaps, sizes, part, floors[label]) for label, part in self._masks(want))
        return max(_by_element(gaps, sizes, part, self.band.floor, floors[label]) for label, part in self._masks(want))

    def noise(self, want: Array, twin: Array) -> float:
        """What two right ways to compute the tensor differ by."""
        found = self.error(want, twin, twin)
        return found if np.isfinite(found) else 0.0

    def parts(self, array: Array) -> list[Array | None]:
        """A mask for each part that is not a constant, or None alone for a tensor of one part."""
        return [mask for label, mask in self._masks(array) if label != parts.CONSTANT]

    def _noise_floors(self, array: Array) -> dict[int | None, float]:
        floors = {}
        for label, mask in self._masks(array):
            if (largest := self.magnitudes.get(label, 0.0)) < _NOISE:
                inside = finite_mask(array) if mask is None else finite_mask(array) & mask
                self.magnitudes[label] = largest = float(np.abs(array).max(initial=largest, where=inside))
            floors[label] = min(largest, _NOISE) if largest > _FAINTEST else _NOISE
        return floors

    @cached_property
    def _labels(self) -> Array | None:
        found = parts.of(self.value)
        return found.labels if found else None

    def _masks(self, array: Array) -> list[tuple[int | None, Array | None]]:
        labels = self._labels
        if (
            labels is None
            or labels.ndim != array.ndim
            or any(n not in (1, m) for n, m in zip(labels.shape, array.shape, strict=True))
        ):
            return [(None, None)]
        return [(label, np.broadcast_to(labels == label, array.shape)) for label in np.unique(labels)]


def overflows(want: Array, got: Array) -> bool:
    return want.dtype.kind == "f" and want.shape == got.shape and bool(np.any(finite_mask(want) & ~finite_mask(got)))


def relative_norm(want: Array, got: Array) -> float:
    """The norm of the difference over the norm of `want`, or for indices the share that differs."""
    if want.shape != got.shape or want.dtype != got.dtype:
        return np.inf
    if want.dtype.kind not in "fc":
        return float(np.mean(want != got)) if want.size else 0.0
    comparable = _comparable(want, got, None)
    if comparable is None:
        return np.inf
    want, got = (array[comparable].astype(np.result_type(want.dtype, np.float64)) for array in (want, got))
    size = np.linalg.norm(want)
    return float(np.linalg.norm(want - got) / (size if size > _FAINTEST else _NOISE))


def _comparable(want: Array, got: Array, other_kernels: Array | None) -> Array | None:
    """A mask of the elements that are finite, or None if the two arrays disagree on those that are not."""
    finite = finite_mask(want)
    # Where LiteRT's own kernels disagree on whether an element is finite, there is no right answer.
    settled = finite == finite_mask(
        want if other_kernels is None or other_kernels.shape != want.shape else other_kernels
    )
    odd = ~finite & settled
    same_odd = np.array_equal(np.sign(want[odd]), np.sign(got[odd]), equal_nan=True)
    return np.asarray(finite & settled) if same_odd and not np.any(settled & (finite != finite_mask(got))) else None


def _channel_axes(array: Array) -> Iterator[tuple[int, ...]]:
    """For each axis that may be the channels, all other axes."""
    axes = range(array.ndim)
    return (tuple(other for other in axes if other != axis) for axis in axes if array.shape[axis] > 1)


def _without_sentinels(sizes: Array) -> Array:
    """The magnitudes, with zeros in place of those that stand far above all others, as a mask's do."""
    if sizes.max(initial=0) < 2**_SENTINEL_EXPONENT:
        return sizes
    exponents = np.unique(np.frexp(np.maximum(sizes, _NOISE))[1])
    above_gaps = exponents[1:][(np.diff(exponents) > _SENTINEL_GAP) & (exponents[1:] > _SENTINEL_EXPONENT)]
    return np.where(sizes < 2.0 ** (int(above_gaps[0]) - 1), sizes, 0) if above_gaps.size else sizes


def _by_element(gaps: Array, sizes: Array, part: Array | None, floor: float, noise: float) -> float:
    if part is not None:
        gaps, sizes = gaps * part, sizes * part
    ordinary = _without_sentinels(sizes)
    scale = largest = ordinary.max(initial=0)
    for others in _channel_axes(sizes):
        channels = ordinary.max(others, keepdims=True, initial=0)
        least = floor if sizes.size >= _FULL_CHANNEL * channels.size else floor**0.5
        scale = np.minimum(scale, np.maximum(channels, least * largest))
    return float((gaps / (np.maximum(scale, sizes) + noise)).max(initial=0))


def _by_norm(gaps: Array, sizes: Array, part: Array | None, noise: float | None) -> float:
    """Without `noise`, the numbers are the steps that a quantized tensor stores."""
    inside = np.ones(sizes.shape, bool) if part is None else part
    sentinels = inside & (sizes > (sizes if noise is None else _without_sentinels(sizes * inside)))
    inside = inside & ~sentinels
    errors, energies = (np.square(array * inside, dtype=np.float64) for array in (gaps, sizes))
    whole = np.sqrt(errors.sum()) / max(np.sqrt(energies.sum()), noise or 1)
    worst = max(whole, (gaps[sentinels] / sizes[sentinels]).max(initial=0))
    usual_energy = energies.sum() / max(inside.sum(), 1)
    least_energy = max(_QUANTIZED_FLOOR**2 * usual_energy, (noise or _LEAST_STEPS) ** 2)
    for others in _channel_axes(sizes):
        counts = inside.sum(others)
        full = counts >= _FULL_CHANNEL
        shares = errors.sum(others)[full] / np.maximum(energies.sum(others), least_energy * counts)[full]
        worst = max(worst, np.sqrt(shares.max(initial=0)))
    return float(worst)
