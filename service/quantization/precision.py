"""The precisions that a layer can have, and what each falls back to."""

from enum import StrEnum, auto

from service.ir.types import DType


class Precision(StrEnum):
    INT4_CHANNELS = auto()
    """Weights in int4, with one scale for each channel."""
    INT4 = auto()
    """Weights in int4, with a scale for each block of a channel."""
    INT8 = auto()
    INT16X8 = auto()
    DYNAMIC = auto()
    """Weights in int8. The kernel rounds its input to int8 on each run."""
    WEIGHTS = auto()
    """Weights in int8, which become floats when the model is loaded."""
    FP16 = auto()
    FLOAT = auto()


STATIC = {Precision.INT8: DType.INT8, Precision.INT16X8: DType.INT16}
"""The precisions with integer activations, and the type of those."""
FOUR_BITS = (Precision.INT4_CHANNELS, Precision.INT4)
FLOAT_ARITHMETIC = (Precision.WEIGHTS, Precision.FP16, Precision.FLOAT)
SEARCHED = tuple(precision for precision in Precision if precision is not Precision.INT16X8)
"""What `auto` chooses from. A graph has one type of integer activations."""

BLOCK = 32
"""How many weights share a scale in int4. XNNPACK takes multiples of this."""


def ladder(first: Precision) -> tuple[Precision, ...]:
    """This precision, and then those for a layer that cannot have it or needs more."""
    if first in FLOAT_ARITHMETIC:
        return FLOAT_ARITHMETIC[FLOAT_ARITHMETIC.index(first) :]
    return first, *([Precision.DYNAMIC] if first is Precision.INT8 else []), *FLOAT_ARITHMETIC
