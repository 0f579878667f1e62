"""A bound on the rounding error that folding constants adds.

Near its mean, `x - mean` is exact. Once the mean is folded away, numbers of its size are rounded before they cancel,
which leaves an error of 2**-24 times that size, times whatever scales the result afterwards.
"""

import math
from collections.abc import Iterator

import numpy as np

from service.analysis.affine import Affine, affine_of
from service.analysis.bounds import bounds
from service.analysis.matching import CLAMP_OPS, is_float, stored
from service.ir.builder import CannotBuild
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array

LARGEST_OFFSET = 32
"""For one element, which is then off by about 2e-6."""
LARGEST_SUM_OF_OFFSETS = 256
"""For all the terms of one of a layer's sums together, which is then off by about 1.5e-5."""

_LOOK_AHEAD = 5
_PASS_ON = (*CLAMP_OPS, Kind.ADD, Kind.SUB, Kind.MAXIMUM, Kind.MINIMUM, Kind.ABS, Kind.LEAKY_RELU, Kind.PRELU)


def require_small(offsets: Array, limit: float, result: Value | None = None) -> None:
    """Refuse a fold unless the sizes of the offsets that may cancel stay within `limit`, in every channel.

    They broadcast against `result`, and must stay within the limit as the ops after it scale them, too.
    """
    later = _magnified(result, np.asarray(offsets, np.float64), _LOOK_AHEAD) if result and is_float(result) else ()
    if not (np.all(offsets <= limit) and all(size <= limit for size in later)):
        raise CannotBuild("large offsets could cancel, and the result would lose precision")


def cancelling(affine: Affine) -> Array:
    """The part of the offsets that can cancel: among themselves, or against a source of provably limited size."""
    reach, shift = max(map(abs, bounds(affine.source))), np.abs(affine.shift)
    if math.isinf(reach):
        return affine.offsets
    return np.asarray(affine.offsets - shift + np.minimum(shift, reach * np.abs(affine.scale)))


def _magnified(value: Value, offsets: Array, depth: int) -> Iterator[float]:
    """The offsets' size after each op that enlarges them. Those that the ops on the way add can cancel as well."""
    largest = offsets.max(initial=0)
    for user in (user for user in value.users if depth and user.plain and is_float(user.output)):
        if affine := affine_of(user):
            scale = np.abs(affine.scale)
            scaled = (
                offsets if np.broadcast(offsets, scale).size <= max(offsets.size, scale.size) else largest
            ) * scale
            yield float(np.max(scaled * (scale > 1)))
            yield from _magnified(user.output, np.asarray(scaled + np.abs(affine.shift)), depth - 1)
        elif user.has(Trait.LINEAR):
            if largest and (gain := _largest_weight(user)) > 1:
                yield float(largest * gain)
        elif user.kind in _PASS_ON or user.has(Trait.MOVES):
            for result in user.outputs:
                yield from _magnified(result, offsets if user.kind in _PASS_ON else np.asarray(largest), depth - 1)


def _largest_weight(layer: Op) -> float:
    weights = stored(layer.inputs[1])
    if weights.data is None or not weights.size:
        return 1
    if weights.quant is not None:
        return float(2**weights.dtype.bits * max(weights.quant.scales))
    return max(-float(weights.data.min()), float(weights.data.max()))
