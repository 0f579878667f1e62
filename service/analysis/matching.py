"""Questions that rules of several families ask."""

from collections.abc import Iterator

import numpy as np

from service.ir.builder import Builder
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import CLAMPS, Array, DType

Interval = tuple[float, float]

CLAMP_OPS: dict[Kind, Interval] = {
    Kind.RELU: (0.0, np.inf),
    Kind.RELU6: (0.0, 6.0),
    Kind.RELU_N1_TO_1: (-1.0, 1.0),
    Kind.RELU_0_TO_1: (0.0, 1.0),
}
# LiteRT's L2_NORMALIZATION divides by the larger of the norm and this.
LEAST_NORM = 1e-6
_STEPS = (Kind.FLOOR, Kind.CEIL, Kind.ROUND, Kind.CAST, Kind.SIGN, Kind.FLOOR_DIV, Kind.FLOOR_MOD)


def is_float(value: Value) -> bool:
    return value.dtype is DType.FLOAT32


def stored(value: Value) -> Value:
    """The constant behind a DEQUANTIZE, or else the value itself."""
    unpack = value.made_by(Kind.DEQUANTIZE)
    return unpack.input if unpack is not None and unpack.input.buffer is not None else value


def real(value: Value) -> Array | None:
    """The numbers that a constant stands for, however it is stored."""
    source = stored(value)
    data = source.data
    if data is None:
        return None
    if source.quant is not None:
        return source.quant.real(data)
    return data if source is value else data.astype(np.float32)


def uniform(value: Value) -> float | None:
    """The one number that fills a constant."""
    data = stored(value).data
    if data is None or data.size == 0 or data.dtype.kind == "c" or data.flat[0] != data.flat[-1]:
        return None
    numbers = real(value)
    assert numbers is not None
    return float(numbers.flat[0]) if numbers.size == 1 or numbers.min() == numbers.max() else None


def filler(value: Value) -> float | None:
    """The one number that fills a tensor, be it a constant or made at run time."""
    if (select := value.made_by(Kind.SELECT, Kind.SELECT_V2)) and (is_true := _repeated(select.inputs[0])) is not None:
        return _repeated(select.inputs[1 if is_true else 2]) if value.quant is None else None
    return _repeated(value)


def _repeated(value: Value) -> float | None:
    op = value.made_by(Kind.ZEROS_LIKE, Kind.FILL, Kind.BROADCAST_TO, Kind.TILE)
    if op is None:
        return uniform(value)
    return uniform(op.input) if op.kind is not Kind.ZEROS_LIKE else None if value.quant else 0


def squared(value: Value) -> Value | None:
    """The tensor that `value` is the square of."""
    op = value.made_by(Kind.SQUARE, Kind.MUL)
    return op.input if op is not None and not op.activation and op.inputs[0] is op.inputs[-1] else None


def before_reshapes(value: Value) -> Value:
    while reshape := value.made_by(Trait.RESHAPES):
        value = reshape.input
    return value


def feeds_a_step(value: Value, depth: int = 3) -> bool:
    """Whether it is soon rounded or compared, where a change in the last digit can change the result by a lot."""
    for user in value.users:
        if user.kind in _STEPS or user.has(Trait.COMPARES):
            return True
        passes_on = depth and (user.has(Trait.ELEMENTWISE) or user.has(Trait.MOVES))
        if passes_on and any(feeds_a_step(result, depth - 1) for result in user.outputs):
            return True
    return False


def activated(build: Builder, value: Value, activation: int) -> Value:
    kind = next((kind for kind, interval in CLAMP_OPS.items() if interval == CLAMPS[activation]), None)
    return value if kind is None else build.op(kind, value)


def either_order(op: Op) -> Iterator[tuple[Value, Value]]:
    """A binary op's operands, and swapped too if that makes no difference."""
    a, b = op.inputs
    yield a, b
    if op.has(Trait.COMMUTES):
        yield b, a


def representable(value: Value) -> Interval:
    """The real numbers that a tensor can hold."""
    if value.quant is None or value.dtype.numpy is None:
        return -np.inf, np.inf
    limits = np.iinfo(value.dtype.numpy)
    low, high = value.quant.real(np.array([limits.min, limits.max]))
    return float(low), float(high)


def overlap(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def output_range(op: Op) -> Interval:
    """Where an op's activation and its output's quantization clamp it."""
    return overlap(CLAMP_OPS.get(op.kind) or CLAMPS[op.activation], representable(op.output))


def covers(outer: tuple[float | Array, float | Array], inner: Interval, value: Value) -> bool:
    """Whether clamping to `outer` changes nothing that is next clamped to `inner` and stored in `value`."""
    slack = value.quant.scales[0] / 2 if value.quant else 0
    return bool(np.all(outer[0] <= inner[0] + slack) and np.all(outer[1] >= inner[1] - slack))
