"""Ops that the quantizer leaves in float, put on integers: those that keep a scale, and a few simple functions."""

import math
from collections.abc import Mapping

import numpy as np

from service.analysis.matching import Interval, uniform
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType, Quant
from service.rewrite import Context, Outcome, RuleBuilder, driver, rule
from service.rules.simplify import cleanup, quantization
from service.verify.samples import quantized

_FLOAT = Value(DType.FLOAT32)
_HUGE = 1e30
_POOLS = (Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D, Kind.RESIZE_BILINEAR)
_INT8_FUNCTIONS = (Kind.LEAKY_RELU, Kind.RELU6, Kind.RELU_N1_TO_1, Kind.ABS, Kind.EXP, Kind.ELU)
_NO_INT16 = (*_INT8_FUNCTIONS, Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH, Kind.TILE, Kind.REVERSE_V2)


def keeps_scale(op: Op) -> bool:
    if op.has(Trait.PADS) and (filler := op.optional(2)):
        # Before a maximum, the lowest step serves as well as any lower number.
        pool = op.output.sole_user
        return pool is not None and pool.kind is Kind.MAX_POOL_2D and (uniform(filler) or 0) < 0
    computed = any(value.buffer is None for value in op.data_inputs)
    return computed and op.kind is not Kind.FILL and (op.has(Trait.MOVES) or op.kind in _POOLS)


def can_follow(op: Op, mode: str) -> bool:
    return (keeps_scale(op) or op.kind in _INT8_FUNCTIONS) and (mode == "int8" or op.kind not in _NO_INT16)


def _grid(limits: Interval, dtype: DType, near: list[Value]) -> Value:
    """The element type for a range. A neighbour's serves if it differs only by the rounding of its scale."""
    low, high = min(limits[0], 0), max(limits[1], 1e-6)
    scale = (high - low) / 255 if dtype is DType.INT8 else max(-low, high) / 32767
    zero = round(-128 - low / scale) if dtype is DType.INT8 else 0
    for value in near:
        if (
            (quant := value.quant)
            and math.isclose(quant.scales[0], scale, rel_tol=1e-3)
            and abs(quant.zero_points[0] - zero) < 2
        ):
            return value
    return Value(dtype, quant=Quant.of(scale, zero))


def put_on_integers(model: Model, ranges: Mapping[str, Interval], dtype: DType) -> None:
    """The ops whose results are named in `ranges`."""

    @rule(Trait.PURE)
    def on_integers(op: Op, build: RuleBuilder) -> Outcome:
        if op.output.name not in ranges or op.output.dtype is not DType.FLOAT32 or op.kind is Kind.DEQUANTIZE:
            return None
        sources = {value: unpack.input for value in op.data_inputs if (unpack := value.made_by(Kind.DEQUANTIZE))}
        packed = [user.output for value in op.outputs for user in value.users if user.kind is Kind.QUANTIZE]
        like = _grid(ranges[op.output.name], dtype, [*sources.values(), *packed])
        if keeps_scale(op) and len(op.data_inputs) == 1:
            like = sources.get(op.input, like)
        elif not keeps_scale(op) and not sources:
            return None

        def integer(value: Value) -> Value:
            if value.dtype is not DType.FLOAT32:
                return value
            if value.data is not None:
                return build.constant(quantized(np.maximum(value.data.astype(float), -_HUGE), like), quant=like.quant)
            source = sources.get(value, value)
            fits = source.same_elements(like) or not keeps_scale(op)
            return source if fits else build.op(Kind.QUANTIZE, source, like=like)

        made = build.several(op.kind, list(map(integer, op.inputs)), [like] * len(op.outputs), dict(op.options))
        return [build.op(Kind.DEQUANTIZE, result, like=_FLOAT) for result in made.outputs]

    driver.run(model, [[on_integers], [cleanup.dead_code, quantization.quantize_of_dequantize]], Context())
