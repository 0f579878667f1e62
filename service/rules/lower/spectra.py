"""Fourier transforms without complex numbers."""

from service.analysis.fourier import Parts, real_transform
from service.analysis.matching import is_float
from service.ir import shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering

_MOVES = (Trait.RESHAPES, Trait.SLICES, Kind.TRANSPOSE)
_LONGEST_COLUMN = 512
# The larger part is held between these, so that neither zero nor infinity is divided by itself.
_SCALES = (2.0**-14, 2.0**15)


def _magnitude(build: RuleBuilder, parts: Parts) -> Value:
    """The parts are divided by the larger of them first, since their squares would soon overflow in fp16."""
    larger = build.op(Kind.MAXIMUM, *(build.op(Kind.ABS, part) for part in parts))
    scale = build.op(Kind.MINIMUM, build.op(Kind.MAXIMUM, larger, build.number(_SCALES[0])), build.number(_SCALES[1]))
    squares = (build.op(Kind.SQUARE, build.op(Kind.DIV, part, scale)) for part in parts)
    return build.op(Kind.MUL, build.op(Kind.SQRT, build.op(Kind.ADD, *squares)), scale)


@lowering(Kind.COMPLEX_ABS, Kind.REAL, Kind.IMAG, Kind.CAST)
def fourier_by_products(op: Op, build: RuleBuilder) -> Outcome:
    """The magnitude or a part of an RFFT2D comes from products with DFT matrices, in two stages for long rows.

    A CAST to floats gives the real part.
    """
    moves, spectrum = [], op.input
    while move := spectrum.made_by(*_MOVES):
        moves.append(move)
        spectrum = move.input
    transform = spectrum.made_by(Kind.RFFT2D)
    if transform is None or not (is_float(transform.input) and is_float(op.output)) or transform.input.rank < 2:
        return None
    height, width = shapes.numbers(transform.inputs[1])
    if not (transform.input.is_static and transform.input.size) or any(n < 1 or n & (n - 1) for n in (height, width)):
        return None
    if height > _LONGEST_COLUMN:
        return Refusal(f"its columns are longer than {_LONGEST_COLUMN}")
    parts = real_transform(build, transform.input, height, width)
    result: Value = _magnitude(build, parts) if op.kind is Kind.COMPLEX_ABS else parts[op.kind is Kind.IMAG]
    # The file may mark the spectrum's sizes as dynamic, although the signal's are fixed.
    result = build.reshape(result, (*transform.input.shape[:-2], height, width // 2 + 1))
    for move in reversed(moves):
        result = build.copy(move, [result, *move.inputs[1:]], like=result)
    return result
