"""How much noise in each op's result moves the outputs, from a few runs that each disturb many ops.

Small errors add up, and those of two ops are unrelated. So if each op is disturbed in a pair of runs that no other op
has, the inner product of those two runs' deviations is the squared error that this op alone causes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from service.analysis import linear_layers
from service.formats import tflite
from service.ir.graph import ABSENT, Model, Op, Value
from service.ir.types import Array, Buffer, DType
from service.quantization.compression import Compressor
from service.quantization.layers import Reader
from service.quantization.precision import FOUR_BITS, Precision
from service.sandbox import Failed

RUNS = 14
# The deviations of two unrelated runs have about this cosine, so a smaller effect cannot be told from chance.
_CHANCE = 0.02
# An op that changed no index in these few runs may still do so with more noise.
_LEAST_SHARE, _LEAST_EFFECT = 1e-4, 1e-10


class Probe(NamedTuple):
    """An op is disturbed by its own rounding errors in one precision. They stand for those of all others."""

    reader: Reader
    compressor: Compressor
    precision: Precision

    @property
    def magnification(self) -> float:
        """It makes the errors about those of 6 bits: far above float32's, and small enough to add up."""
        return 32 if self.precision is Precision.FP16 else 0.25 if self.precision in FOUR_BITS else 4

    @property
    def power(self) -> float:
        return self.compressor.weight_noise(self.reader, self.precision) * self.magnification**2


def gains(
    model: Model, probes: Sequence[Probe], deviation: Callable[[Model], Array | Failed]
) -> dict[Reader, float] | None:
    """For each reader, the squared error of the outputs for noise of power 1 in its result. None if a run fails.

    `deviation` runs a form of the float model, and gives its errors as one vector.
    """
    codes = _codes(len(probes))
    runs = []
    for run in range(min(len(probes), RUNS)):
        found = deviation(_disturbed(model, (each for each, code in zip(probes, codes, strict=True) if run in code)))
        if isinstance(found, Failed):
            return None
        runs.append(found)
    sharers = Counter(codes)
    effects = [_common_power(runs[first], runs[second]) / sharers[first, second] for first, second in codes]
    least = _LEAST_SHARE * max(effects, default=0) + _LEAST_EFFECT
    pairs = ((probe.reader, max(effect, least), probe.power) for probe, effect in zip(probes, effects, strict=True))
    return {reader: effect / power if power else 0 for reader, effect, power in pairs}


def _codes(count: int) -> list[tuple[int, int]]:
    """The two runs of each op. Few ops get one run each, and with more ops than pairs, neighbours share a pair."""
    if count <= RUNS:
        return [(run, run) for run in range(count)]
    pairs = np.random.default_rng(0).permutation(list(combinations(range(RUNS), 2)))[:count].tolist()
    return [(first, second) for first, second in (pairs[at * len(pairs) // count] for at in range(count))]


def _common_power(first: Array, second: Array) -> float:
    powers = first @ first, second @ second
    return float(min(max(first @ second, _CHANCE * np.sqrt(np.prod(powers))), *powers))


def _disturbed(original: Model, probes: Iterable[Probe]) -> Model:
    model = tflite.copy(original)
    twins = {op.id: op for op in model.ops()}
    for probe in probes:
        layer, op = probe.compressor.layer, probe.reader.op
        made = None if probe.precision is Precision.FP16 else probe.compressor.compressed(probe.precision)
        weights = made.matrix() if made else layer.matrix.astype(np.float16).astype(np.float32)
        weights -= layer.matrix
        weights *= probe.magnification
        weights += layer.matrix
        _set_operand(model, twins[op.id], probe.reader.operand, layer.shaped(weights))
        if made and op in made.bias_shifts:
            bias = linear_layers.real_bias(op) + probe.magnification * made.bias_shifts[op]
            _set_operand(model, twins[op.id], 2, bias.astype(np.float32))
    model.edited = True
    return model


def _set_operand(model: Model, op: Op, index: int, data: Array) -> None:
    operands = [*op.inputs, ABSENT][: max(index + 1, len(op.inputs))]
    operands[index] = Value(DType.FLOAT32, data.shape, buffer=Buffer.of(data), id=model.new_id())
    op.inputs = tuple(operands)
