"""The work that a check may do. It is counted from shapes and not by the clock, so that results stay reproducible.

The unit is one multiply-add under XNNPACK.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from service.ir.cost import multiply_adds
from service.ir.graph import Op
from service.ir.kinds import Kind

# Writing one element and reading it back takes about as long as this many multiply-adds.
_PER_ELEMENT = 16
# These are about how many times slower LiteRT's plain kernels are. A few ops have only a naive loop there.
_PLAIN_FACTOR, _NAIVE_FACTOR = 4, 40
_NAIVE = (Kind.BATCH_MATMUL, Kind.TRANSPOSE_CONV, Kind.SOFTMAX, Kind.GELU)


class Work(NamedTuple):
    """What one run of some ops costs."""

    fast: float
    """Under XNNPACK."""
    plain: float
    """On LiteRT's plain kernels."""

    @staticmethod
    def of(ops: Iterable[Op]) -> "Work":
        costs = [(op, multiply_adds(op) + _PER_ELEMENT * sum(value.size for value in op.outputs)) for op in ops]
        plain = sum(cost * (_NAIVE_FACTOR if op.kind in _NAIVE else _PLAIN_FACTOR) for op, cost in costs)
        return Work(sum(cost for _, cost in costs), plain)


def affordable(wanted: Sequence[object], allowance: float, cost_of_each: float, least: int) -> int:
    """How many of the wanted items the allowance pays for, or `least` if that is more."""
    return min(len(wanted), max(least, int(allowance // max(cost_of_each, 1))))
