"""The precisions that a layer can have, and what the device that will run it makes of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum, auto

from service.analysis import arenas
from service.formats.tflite import ModelFile
from service.ir.graph import Model
from service.ir.releases import Release
from service.ir.types import DType
from service.rewrite.context import Opinion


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

RAM_OVER_FLASH = 100
"""The bytes of flash that one byte of arena is worth."""
BLOCK = 32
"""How many weights share a scale in int4. XNNPACK takes multiples of this."""


def ladder(first: Precision) -> tuple[Precision, ...]:
    """This precision, and then those for a layer that cannot have it or needs more."""
    if first in FLOAT_ARITHMETIC:
        return FLOAT_ARITHMETIC[FLOAT_ARITHMETIC.index(first) :]
    return first, *([Precision.DYNAMIC] if first is Precision.INT8 else []), *FLOAT_ARITHMETIC


@dataclass(frozen=True)
class Device:
    lower: Callable[[Model], ModelFile]
    """It rewrites a quantized model, or a part of one, as the target's own rules would."""
    rejects: Opinion
    """What an accelerator has against an op."""
    precisions: Collection[str]
    """Those that are worth having there. A mode that the caller names is used in any case."""
    has_floats: bool
    aims_at_arena: bool
    """Whether RAM is what it lacks, so that a float tensor costs far more than float weights."""
    runtime: Release
    """The oldest LiteRT that the result must load on."""
    baseline: ModelFile | None
    """The caller's model, if times on this processor say something about the target."""

    @property
    def wants_only_integers(self) -> bool:
        return self.aims_at_arena or not self.has_floats

    def size_of(self, file: ModelFile) -> float:
        """What a search makes as small as it can."""
        graph = file.model.graphs[0]
        return file.size + (RAM_OVER_FLASH * arenas.peak(graph, graph.schedule(), True) if self.aims_at_arena else 0)
