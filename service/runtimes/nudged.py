"""A runtime with inputs that are off in their last digit. Every later op then rounds differently too."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from service.ir.types import Array
from service.runtimes.litert import XNNPACK, InterpreterSession
from service.runtimes.protocol import Call


class _NudgedSession(InterpreterSession):
    def feed(self, call: Call) -> None:
        super().feed(replace(call, inputs=list(map(_nudged, call.inputs))))


def _nudged(array: Array) -> Array:
    if array.dtype.kind != "f":
        return array
    directions = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], array.dtype), array.shape)
    return np.where(np.isfinite(array) & (array != 0), np.nextafter(array, directions), array)


@dataclass(frozen=True)
class NudgedXnnpack:
    """It tells how noisy a model is in a fraction of the time that the plain kernels would take."""

    name = "XNNPACK"

    def fingerprint(self) -> str:
        return XNNPACK.fingerprint()

    def load(self, path: Path) -> InterpreterSession:
        return _NudgedSession(path, xnnpack=True)
