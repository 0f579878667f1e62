"""What quantizing needs to know about where the model will run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from service.formats.tflite import ModelFile
from service.ir.graph import Model
from service.ir.releases import Release
from service.rewrite.context import Opinion


@dataclass(frozen=True)
class Destination:
    lower: Callable[[Model], ModelFile]
    """It rewrites a quantized model, or a part of one, as the target's own rules would."""
    rejects: Opinion
    """What an accelerator has against an op."""
    precisions: Collection[str]
    """Those that are worth having there. A mode that the caller names is used in any case."""
    has_floats: bool
    runtime: Release
    """The oldest LiteRT that the result must load on."""
    baseline: ModelFile | None
    """The caller's model, if times on this processor say something about the target."""
