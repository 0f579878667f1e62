"""Rounding a matrix to a few bits, so that its product with likely inputs changes least."""

from typing import NamedTuple

import numpy as np

from service.ir.types import Array

_SHRINKS = np.linspace(1, 0.44, 8, dtype=np.float32)
_LEAST_SCALE, _LEAST_HALF = 1e-12, 2.0**-24
_COLUMNS_AT_ONCE = 32
# The covariance of few rows is mostly chance, so its diagonal gains weight as the rows get fewer than the columns.
_DAMPING, _DAMPING_FOR_FEW_ROWS = 0.02, 0.1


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
