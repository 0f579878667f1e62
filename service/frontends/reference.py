"""Comparing a converted model with what its own framework computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from service import sandbox
from service.errors import CannotConvert
from service.formats import tflite
from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.pin import pin
from service.ir.table import RANDOM
from service.ir.text import printable
from service.ir.types import Array
from service.verify import compare, inputs, samples
from service.verify.inputs import Style
from service.verify.litert import Call
from service.verify.trial import Outputs, Runner

# Other kernels sum in another order.
FLOAT_TOLERANCE = 1e-3
_STYLES = (Style.NORMAL, Style.POSITIVE)
_MOST_SAMPLES = 4


@dataclass
class Reference:
    framework: str
    calls: list[Call]
    outputs: Outputs


def calls_for(
    shapes: Mapping[str, tuple[int, ...]], static: bool, samples_file: Path | None, path: Path
) -> list[Call] | str:
    """Of every signature, on the caller's samples and on seeded inputs: the last with a larger batch."""
    model = tflite.read(path)
    pin(model, shapes, static)
    if any(op.kind in RANDOM for op in model.ops()):
        return "it draws random numbers"
    if not inputs.can_feed_all([value for graph in model.entries() for value in graph.inputs]):
        return "its inputs are too large, or of a type that cannot be made up"
    given = samples.load(samples_file, model, _MOST_SAMPLES) if samples_file else {}

    def array(value: Value, turn: int | Style) -> Array:
        if isinstance(turn, int) and value.id in given:
            return given[value.id][turn % len(given[value.id])]
        grown = turn is _STYLES[-1] and not any(isinstance(dim, dims.Dynamic) for dim in value.shape[1:])
        return inputs.generated(value, turn if isinstance(turn, Style) else Style.NORMAL, grown)

    calls = []
    turns: list[int | Style] = [*range(max(map(len, given.values()), default=0)), *_STYLES]
    for turn in turns:
        for signature in model.signatures:
            calls.append(Call.of(signature, [array(value, turn) for _, value in signature.inputs]))
        if not model.signatures:
            calls.append(Call([array(value, turn) for value in model.graphs[0].inputs]))
    return calls


def largest_error(
    reference: Reference, model: Model, path: Path, tolerance: float, limits: sandbox.Limits
) -> float | str:
    """Or why there is none. Raises `CannotConvert` if it is over the tolerance."""
    runner = Runner(limits)
    actual = runner.outputs(path, reference.calls, xnnpack=False)
    if isinstance(actual, str):
        if runner.hit_limit:
            return f"LiteRT ran past a limit: {actual}"
        raise CannotConvert(f"After conversion, LiteRT does not run what {reference.framework} does: {actual}")
    signed = {signature.key: [value for _, value in signature.outputs] for signature in model.signatures}
    quantized, largest = compare.computes_quantized(model), 0.0
    for call, wanted, got in zip(reference.calls, reference.outputs, actual, strict=True):
        values = signed[call.signature] if call.signature else model.graphs[0].outputs
        for value, want, have in zip(values, wanted, got, strict=True):
            # Text comes back as objects from one side and as bytes from the other.
            error = compare.error(want.astype(have.dtype) if want.dtype == object else want, have, value, quantized)
            if error > tolerance:
                raise CannotConvert(
                    f"After conversion, the output {printable(value.name)!r} is off from {reference.framework}'s by "
                    f"{error:.3g}, and {tolerance:g} is allowed. If that is acceptable, raise tolerance."
                )
            largest = max(largest, error)
    return largest
