"""A layer's weights as integers that are fitted to its inputs, and the noise that each precision adds."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.analysis import linear_layers
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.types import Array
from service.quantization.calibration import Observations, Window
from service.quantization.layers import Layer, Reader, Role
from service.quantization.precision import BLOCK, FOUR_BITS, STATIC, Precision

_SHRINKS = np.linspace(1, 0.44, 8, dtype=np.float32)
_LEAST_SCALE, _LEAST_HALF = 1e-12, 2.0**-24
_COLUMNS_AT_ONCE = 32
# The covariance of few rows is mostly chance, so its diagonal gains weight as the rows get fewer than the columns.
_DAMPING, _DAMPING_FOR_FEW_ROWS = 0.02, 0.1
_WEIGHTS_AT_ONCE, _LEAST_CHANNELS_AT_ONCE = 1 << 21, 1024
_JUDGED_CHANNELS = 256
_LEAST_ROWS, _MOST_DEPTH_FOR_FEEDBACK = 32, 8192
# The ops that undo a balancing take time, so it must divide the power of the noise by at least this.
_WORTH_AN_OP = 1.7
# A few positions, such as a language model's first, can have numbers far larger than all others, and no more say.
_USUAL_SHARE = 0.9
# A channel that is faint in the samples need not be so in other inputs.
_FAINTEST, _WIDEST_FACTOR = 0.3, 64
_STEPS = 255


class Grid(NamedTuple):
    bits: int
    block: int = 0
    """How many weights of a row share one scale in fp16. With 0, the whole row shares one in float32."""

    @property
    def limits(self) -> tuple[int, int]:
        """Without XNNPACK, TensorFlow Lite's kernel for whole rows in int4 gives wrong numbers for -8."""
        return (-127, 127) if self.bits == 8 else (-8 if self.block else -7, 7)


class Feedback(NamedTuple):
    """How the rounding error of each column is made up for by columns that are rounded later."""

    order: Array
    """The columns, the one that is rounded first at the end."""
    shares: Array
    """In that order: `shares[j, k]` of the error of column j is added to column k."""

    @staticmethod
    def of(rows: Array) -> "Feedback":
        """With C = L L' for the covariance of the inputs, an error E costs |E L|. Each column cancels its part."""
        covariance = (rows.T @ rows / len(rows)).astype(np.float64)
        powers = np.diag(covariance)
        damping = _DAMPING + _DAMPING_FOR_FEW_ROWS * len(powers) / len(rows)
        order = np.argsort(powers, kind="stable")
        covariance = covariance[np.ix_(order, order)]
        covariance[np.diag_indices(len(order))] += (
            damping * (np.median(powers) or powers.mean() or 1) + 1e-4 * powers[order]
        )
        lower = np.linalg.cholesky(covariance)
        return Feedback(order, (lower / np.diag(lower)).astype(np.float32))

    def for_scaled_columns(self, factors: Array) -> "Feedback":
        ordered = factors[self.order]
        return Feedback(self.order, self.shares / ordered[:, None] * ordered)


def scales_for(matrix: Array, grid: Grid, powers: Array) -> Array:
    """A scale for each block of each row. With 4 bits it clips the largest weights, if that lessens the error."""
    blocks = matrix.reshape(len(matrix), -1, grid.block or matrix.shape[1])
    low, high = grid.limits
    widest = np.maximum(blocks.max(-1) / high, blocks.min(-1) / low)
    best = _storable(widest, grid)
    if grid.bits == 8:
        return best
    least, weights = np.full_like(best, np.inf), powers.reshape(blocks.shape[1:])
    for shrink in _SHRINKS if not grid.block else _SHRINKS[:4]:
        scales = _storable(widest * shrink, grid)
        steps = blocks / scales[..., None]
        steps -= np.clip(np.rint(steps), low, high)
        errors = np.einsum("rbk,bk->rb", np.square(steps, out=steps), weights) * scales**2
        best, least = np.where(errors < least, scales, best), np.minimum(errors, least)
    return best


def _storable(scales: Array, grid: Grid) -> Array:
    if not grid.block:
        return np.maximum(scales, np.float32(_LEAST_SCALE))
    # The file holds these in fp16 and XNNPACK in bfloat16, so they keep only the bits that both have.
    short = ((np.maximum(scales, np.float32(_LEAST_HALF)).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    return short.astype(np.float16).astype(np.float32)


def rounded(matrix: Array, scales: Array, grid: Grid, feedback: Feedback | None) -> Array:
    """The matrix in steps of its scales."""
    each = np.repeat(scales, matrix.shape[1] // scales.shape[1], 1)
    if feedback is None:
        return np.asarray(np.clip(np.rint(matrix / each), *grid.limits), np.int8)
    columns, sizes, shares = matrix.T[feedback.order], each.T[feedback.order], feedback.shares
    errors, steps = np.empty_like(columns), np.empty(columns.shape, np.int8)
    for end in range(len(columns), 0, -_COLUMNS_AT_ONCE):
        start = max(end - _COLUMNS_AT_ONCE, 0)
        wanted = columns[start:end] + shares[end:, start:end].T @ errors[end:]
        for at in reversed(range(start, end)):
            nearest = np.rint((wanted[at - start] + shares[at + 1 : end, at] @ errors[at + 1 : end]) / sizes[at])
            steps[at] = nearest = nearest.clip(*grid.limits)
            errors[at] = columns[at] - nearest * sizes[at]
    return np.asarray(steps[np.argsort(feedback.order)].T)


def rounded_by_channel(matrix: Array, scales: Array, taps: Array) -> Array:
    """As `rounded`, where each row has inputs of its own. `taps` is [samples, columns, rows], less its mean.

    An edge detector's weights sum to nothing. Rounded one by one they no longer do, and it answers to brightness.
    """
    covariances = np.einsum("nac,nbc->cab", taps, taps, dtype=np.float64) / len(taps)
    damping = _DAMPING / 10 * np.trace(covariances, axis1=1, axis2=2) / taps.shape[1] + 1e-30
    lower = np.linalg.cholesky(covariances + damping[:, None, None] * np.eye(taps.shape[1]))
    steps, errors = np.empty(matrix.shape, np.int8), np.zeros(matrix.shape)
    for at in reversed(range(matrix.shape[1])):
        wanted = matrix[:, at] + (lower[:, :, at] * errors).sum(1) / lower[:, at, at]
        steps[:, at] = np.rint(wanted / scales[:, 0]).clip(*Grid(8).limits)
        errors[:, at] = matrix[:, at] - steps[:, at] * scales[:, 0]
    return steps


class Balance(NamedTuple):
    """An exact change of form that makes weights easier to round: they are stored as `(W - centre) * factors`."""

    factors: Array | None = None
    """One for each column. The layer divides its input by them, which moves that input's outliers to the weights."""
    centre: Array | None = None
    """The mean of the rows. In a head it only makes the offset that all scores share."""

    def applied(self, matrix: Array) -> Array:
        matrix = matrix if self.centre is None else matrix - self.centre
        return matrix if self.factors is None else matrix * self.factors

    def undone(self, matrix: Array) -> Array:
        matrix = matrix if self.factors is None else matrix / self.factors
        return matrix if self.centre is None else matrix + self.centre

    @property
    def ops(self) -> int:
        return sum(part is not None for part in self)


@dataclass(frozen=True, eq=False)
class Compressed:
    grid: Grid
    steps: Array
    """The integers, with a row for each channel."""
    scales: Array
    """One for each block of each row."""
    balance: Balance
    bias_shifts: dict[Op, Array]
    """What a product adds to its bias, so that rounding does not move the mean of its result."""

    def matrix(self, rows: slice = slice(None)) -> Array:
        """The weights that the layer then has in effect."""
        steps, scales = self.steps[rows], self.scales[rows]
        return self.balance.undone((steps.reshape(*scales.shape, -1) * scales[..., None]).reshape(steps.shape))


def _usual_mean(powers: Array) -> float:
    return float(np.minimum(powers, np.quantile(powers, _USUAL_SHARE)).mean())


def _rounding_power(steps: Array | float) -> Array:
    return np.asarray(np.square(steps, dtype=np.float64) / 12)


class Compressor:
    """It compresses one layer, once for each way in which precisions store it."""

    def __init__(self, layer: Layer, seen: Observations) -> None:
        self.layer, self._seen = layer, seen
        self._made: dict[tuple[Grid, bool, bool], Compressed] = {}
        self._chosen_balances: dict[Precision, Balance] = {}
        self._judged = slice(None, None, max(layer.channels // _JUDGED_CHANNELS, 1))

    def compressed(self, precision: Precision) -> Compressed:
        self.prepare([precision])
        return self._made[self._key(precision)]

    def prepare(self, precisions: Iterable[Precision]) -> None:
        """Compressing for several precisions at once shares the dearest part, which is too large to keep."""
        wanted = {self._key(each): each for each in precisions if each not in (Precision.FP16, Precision.FLOAT)}
        if missing := {key: precision for key, precision in wanted.items() if key not in self._made}:
            rows = self._deviations if self.layer.depth <= _MOST_DEPTH_FOR_FEEDBACK else None
            feedback = None if rows is None else Feedback.of(rows)
            for key, precision in missing.items():
                self._made[key] = self._depthwise or self._compress(_grid(precision), self.balance(precision), feedback)

    def balance(self, precision: Precision) -> Balance:
        # Integer activations have no room for the float ops that undo a balance.
        if precision in (*STATIC, Precision.FP16, Precision.FLOAT):
            return Balance()
        if precision not in self._chosen_balances:
            self._chosen_balances[precision] = self._best_balance(_grid(precision), precision is not Precision.WEIGHTS)
        return self._chosen_balances[precision]

    def _key(self, precision: Precision) -> tuple[Grid, bool, bool]:
        factors, centre = self.balance(precision)
        return _grid(precision), factors is None, centre is None

    def weight_noise(self, reader: Reader, precision: Precision) -> float:
        """The power of the error in one element of the reader's result, from rounding the weights."""
        weights = self.layer.matrix[self._judged]
        if precision is Precision.FLOAT:
            return 0
        if precision is Precision.FP16:
            return self._power(reader, weights.astype(np.float16) - weights)
        made = self.compressed(precision)
        shift = made.bias_shifts[reader.op][self._judged] if reader.op in made.bias_shifts else 0
        return self._power(reader, made.matrix(self._judged) - weights, shift)

    def input_noise(self, op: Op, precision: Precision) -> float:
        """The same from a product's kernel, which rounds its float input on each run."""
        balance = self.balance(precision)
        return self._rounding_of_input(op, balance) * self.gain(balance)

    def gain(self, balance: Balance | None = None) -> float:
        """The power that noise of power 1 in each input gives to one element of a product's result."""
        weights = (balance or Balance()).applied(self.layer.matrix[self._judged])
        powers = np.square(weights, dtype=np.float64)
        if (taps := self._taps(self._seen.fitting)) is not None:
            # Zero is rounded exactly, and a dead channel's weights are often huge.
            powers *= (taps[..., self._judged] != 0).mean(0).T
        return float(powers.sum(1).mean())

    def _power(self, reader: Reader, weights: Array, shift: Array | float = 0) -> float:
        squares = np.square(weights, dtype=np.float64)
        if reader.role is not Role.PRODUCT:
            return float(squares.mean())
        if (taps := self._taps(self._seen.judging)) is not None:
            errors = np.einsum("nac,ca->nc", taps[..., self._judged], weights) + shift
            return _usual_mean(np.square(errors, dtype=np.float64).mean(1))
        if (rows := self._judging_rows(reader.op)) is not None:
            return _usual_mean(np.square(rows @ weights.T + shift, dtype=np.float64).mean(1))
        return float(squares.sum(1).mean()) * self._input_size(reader.op) ** 2

    def _judging_rows(self, op: Op) -> Array | None:
        window = Window.of(op)
        if window is None or window.is_depthwise:
            return None
        return self._seen.judging.get(window, self._seen.fitting.get(window))

    def _taps(self, rows: dict[Window, Array]) -> Array | None:
        """For a depthwise convolution: what each tap of each channel reads, in some samples."""
        window = Window.of(self.layer.op) if len(self.layer.readers) == 1 and self.layer.products else None
        if window is None or not window.is_depthwise or len(rows.get(window, ())) < _LEAST_ROWS:
            return None
        return rows[window].reshape(-1, self.layer.depth, self.layer.channels)

    @cached_property
    def _depthwise(self) -> Compressed | None:
        taps, matrix, op = self._taps(self._seen.fitting), self.layer.matrix, self.layer.op
        if taps is None or ((bias := linear_layers.bias_operand(op)) and bias.data is None):
            return None
        scales, means = scales_for(matrix, Grid(8), self._powers), taps.mean(0)
        steps = rounded_by_channel(matrix, scales, taps - means)
        return Compressed(Grid(8), steps, scales, Balance(), {op: ((matrix - steps * scales) * means.T).sum(1)})

    def _input_size(self, op: Op) -> float:
        histogram = self._seen.histograms.get(op.input.id)
        return histogram.usual_size if histogram and histogram.is_finite and np.isfinite(histogram.usual_size) else 1.0

    def _rounding_of_input(self, op: Op, balance: Balance) -> float:
        """A FULLY_CONNECTED rounds each row by its own range, and a convolution each image."""
        rows, histogram = self._judging_rows(op), self._seen.histograms.get(op.input.id)
        if rows is not None and op.kind is Kind.FULLY_CONNECTED:
            rows = rows if balance.factors is None else rows / balance.factors
            return _usual_mean(_rounding_power((rows.max(1, initial=0) - rows.min(1, initial=0)) / _STEPS))
        width = histogram.high - histogram.low if histogram and histogram.is_finite else 8.0
        return float(_rounding_power(width / _STEPS))

    def _fitting_rows(self, op: Op) -> Array | None:
        window = Window.of(op)
        rows = None if window is None or window.is_depthwise else self._seen.fitting.get(window)
        return rows if rows is not None and len(rows) >= _LEAST_ROWS else None

    def _mean_input(self, op: Op) -> Array | None:
        """None where the product's bias cannot make up for anything."""
        rows = self._fitting_rows(op)
        if rows is None or ((bias := linear_layers.bias_operand(op)) and bias.data is None):
            return None
        return np.asarray(np.average(rows, 0, _weights_of_rows(rows) ** 2), np.float32)

    @property
    def _deviations(self) -> Array | None:
        """The rows of all the products, less what their biases make up for."""
        found = []
        for op in self.layer.products:
            if (rows := self._fitting_rows(op)) is not None:
                mean = self._mean_input(op)
                found.append((rows if mean is None else rows - mean) * _weights_of_rows(rows)[:, None])
        return np.concatenate(found) if found else None

    @cached_property
    def _powers(self) -> Array:
        """How much an error in each column counts."""
        rows = self._deviations
        powers = np.ones(self.layer.depth, np.float32) if rows is None else np.square(rows).mean(0)
        return np.asarray(powers + 0.1 * np.median(powers) + 1e-30)

    @cached_property
    def _balances(self) -> list[Balance]:
        layer = self.layer
        rows = self._fitting_rows(layer.products[0]) if len(layer.products) == 1 else None
        if rows is None or not _is_balanceable(layer.products[0]):
            return [Balance()]
        sizes = np.sqrt(np.square(rows * _weights_of_rows(rows)[:, None]).mean(0))
        sizes = np.maximum(sizes, _FAINTEST * (np.median(sizes) or sizes.mean() or 1))
        found = []
        for centre in (None, layer.matrix.mean(0))[: 1 if layer.products[0].activation else 2]:
            columns = np.sqrt(np.square(Balance(centre=centre).applied(layer.matrix[self._judged])).mean(0))
            factors = np.sqrt(sizes / np.maximum(columns, 1e-3 * columns.mean() + 1e-30))
            factors = np.clip(factors / np.median(factors), 1 / _WIDEST_FACTOR, _WIDEST_FACTOR)
            found += [Balance(None, centre), Balance(factors.astype(np.float32), centre)]
        return found

    def _best_balance(self, grid: Grid, rounds_input: bool) -> Balance:
        def cost(balance: Balance) -> float:
            weights = np.abs(balance.applied(self.layer.matrix[self._judged]))
            width = grid.block or self.layer.depth
            steps = weights.reshape(len(weights), -1, width).max(-1) / grid.limits[1]
            powers = self._powers if balance.factors is None else self._powers / balance.factors**2
            noise = float(_rounding_power(steps).mean(0) @ powers.reshape(-1, width).sum(1))
            noise += (
                self._rounding_of_input(self.layer.products[0], balance) * self.gain(balance) if rounds_input else 0
            )
            return noise * _WORTH_AN_OP**balance.ops

        return min(self._balances, key=cost) if len(self._balances) > 1 else Balance()

    def _compress(self, grid: Grid, balance: Balance, feedback: Feedback | None) -> Compressed:
        matrix, powers = self.layer.matrix, self._powers
        if balance.factors is not None:
            feedback, powers = feedback and feedback.for_scaled_columns(balance.factors), powers / balance.factors**2
        means = {op: mean for op in self.layer.products if (mean := self._mean_input(op)) is not None}
        blocks = self.layer.depth // grid.block if grid.block else 1
        steps, scales = np.empty(matrix.shape, np.int8), np.empty((len(matrix), blocks), np.float32)
        made = Compressed(grid, steps, scales, balance, {op: np.empty(len(matrix), np.float32) for op in means})
        count = max(_WEIGHTS_AT_ONCE // self.layer.depth, _LEAST_CHANNELS_AT_ONCE)
        for rows in (slice(start, start + count) for start in range(0, len(matrix), count)):
            part = balance.applied(matrix[rows])
            scales[rows] = scales_for(part, grid, powers)
            steps[rows] = rounded(part, scales[rows], grid, feedback)
            for op, mean in means.items():
                made.bias_shifts[op][rows] = (matrix[rows] - made.matrix(rows)) @ mean
        return made


def _grid(precision: Precision) -> Grid:
    return Grid(4, BLOCK * (precision is Precision.INT4)) if precision in FOUR_BITS else Grid(8)


def _weights_of_rows(rows: Array) -> Array:
    """A factor for each row that brings it down to a usual size, if it is larger."""
    norms = np.linalg.norm(rows, axis=1) + np.float32(1e-30)
    return np.asarray(np.minimum(1, np.quantile(norms, _USUAL_SHARE) / norms), np.float32)


def _is_balanceable(op: Op) -> bool:
    return op.kind is Kind.FULLY_CONNECTED and op.input.shape[-1:] == op.inputs[1].shape[1:]
