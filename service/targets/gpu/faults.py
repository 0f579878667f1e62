"""What LiteRT's GPU accelerator takes and then computes wrongly, or crashes on.

Each entry was seen on the WebGPU accelerator of ai-edge-litert 2.4.1, and has a case in tests/test_gpu.py.
"""

import math

from service.analysis.bounds import bounds
from service.analysis.matching import stored, uniform
from service.ir import dims, shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType, Padding
from service.rules.lower.operands import LANES
from service.rules.lower.rank import RANK
from service.rules.lower.tables import TABLE_READERS, exceeds_a_buffer
from service.targets.gpu.forms import Form, first_match

_NEVER_THE_MAXIMUM = -1e29


def _filler(pad: Op) -> float:
    filler = 0 if pad.optional(2) is None else uniform(pad.inputs[2])
    return math.nan if filler is None else filler


def _pads_with_infinity(op: Op) -> bool:
    pool = op.output.sole_user
    return math.isinf(_filler(op)) and (pool is None or pool.kind is not Kind.MAX_POOL_2D)


def _swallows_a_pad(op: Op) -> bool:
    """It takes any pad before a window for that op's own padding."""
    pad = op.input.made_by(Kind.PAD, Kind.PADV2)
    if pad is None or pad.input.rank != RANK or any(shapes.pairs(pad.inputs[1], pad.input.rank)[-1]):
        return False
    if op.has(Trait.LINEAR):
        return _filler(pad) != 0
    return not (
        op.kind is Kind.MAX_POOL_2D and op.options["padding"] == Padding.VALID and _filler(pad) < _NEVER_THE_MAXIMUM
    )


def _constant_ranks(op: Op) -> list[int]:
    return [value.rank for value in op.inputs if value.is_weight and value.size > 1 and op.kind is not Kind.PRELU]


def misplaces_a_constant(op: Op) -> bool:
    """It reads a computed tensor's first axis as the batch, and a constant's only at rank 4."""
    rank = op.output.rank
    if not _constant_ranks(op):
        return False
    if min(_constant_ranks(op)) < rank and (op.kind is Kind.SELECT_V2 or op.input.dtype is DType.INT32):
        return True
    if op.kind is Kind.SELECT_V2:
        return False
    constant, computed = op.inputs if op.inputs[0].is_weight else op.inputs[::-1]
    if computed.rank < rank or computed.shape[0] != op.output.shape[0]:
        return True
    return constant.rank == rank < RANK and constant.shape[0] != 1


def _mixes_quantized_ranks(op: Op) -> bool:
    return op.output.quant is not None and any(v.rank != op.output.rank for v in op.inputs if not v.is_weight)


def _is_odd_power(op: Op) -> bool:
    exponent = uniform(op.inputs[1])
    return op.input.is_weight or (exponent is not None and exponent % 1 == 0)


def _has_rows_across_axes(op: Op) -> bool:
    flattens = op.input.quant is not None and op.input.rank != op.output.rank and op.output.shape[0] != 1
    return op.input.rank < 2 or flattens or op.input.shape[-1] != op.inputs[1].shape[1]


def _has_dequantized_weights(op: Op) -> bool:
    return op.inputs[1].producer is not None and stored(op.inputs[1]).quant is not None


def _is_grouped_and_pointwise(op: Op) -> bool:
    weights = op.inputs[1]
    return weights.quant is not None and weights.shape[1:3] == (1, 1) and weights.shape[3] != op.input.shape[3]


def _picks_a_spare_lane(op: Op) -> bool:
    """Channels come in fours, and those that are left over hold zero."""
    spare = op.input.rank > 1 and dims.example(op.input.shape)[-1] % LANES
    return bool(spare) and (op.kind is Kind.TOPK_V2 or (op.axis == op.input.rank - 1 and bounds(op.input)[0] < 0))


def is_odd_cumsum(op: Op) -> bool:
    return bool(op.options["exclusive"] or op.options["reverse"] or shapes.numbers(op.inputs[1])[0] <= 0)


def _crops_an_odd_size(op: Op) -> bool:
    sides = zip(dims.example(op.input.shape)[1:3], dims.example(op.inputs[1].shape)[1:3], "hw", strict=False)
    uneven = any(size % 2 and taps % 2 and 1 < op.options[f"stride_{letter}"] < taps for size, taps, letter in sides)
    return uneven and op.options["padding"] == Padding.SAME


_PADS = (Kind.PAD, Kind.PADV2, Kind.MIRROR_PAD)
_FAULTS: list[Form] = [
    ((Trait.BROADCASTS,), misplaces_a_constant, "a constant that varies along the first axis or has another rank"),
    ((Trait.BROADCASTS,), _mixes_quantized_ranks, "quantized operands of different ranks"),
    ((Kind.POW,), _is_odd_power, "whole powers of negative numbers, and powers of a constant"),
    ((Kind.LEAKY_RELU,), lambda op: not 0 <= op.options["alpha"] <= 1, "a slope outside 0 to 1"),
    ((Trait.SPLITS,), lambda op: True, "an op that reads two parts of one split"),
    ((Kind.PACK,), lambda op: True, "a PACK of one tensor twice"),
    ((Kind.BATCH_MATMUL,), lambda op: op.inputs[0] is op.inputs[1], "the product of a tensor with itself"),
    (_PADS, lambda op: op.input.rank < RANK, "a pad of rank 3"),
    (_PADS, lambda op: op.input.shape[0] != op.output.shape[0], "a pad of the batch"),
    (_PADS, lambda op: op.output.dtype is DType.INT32, "a pad of integers"),
    (_PADS, _pads_with_infinity, "a pad with infinity"),
    ((Trait.WINDOWED, Kind.FULLY_CONNECTED), _swallows_a_pad, "a pad before a window"),
    ((Kind.FULLY_CONNECTED,), _has_dequantized_weights, "a FULLY_CONNECTED with dequantized weights"),
    ((Kind.FULLY_CONNECTED,), _has_rows_across_axes, "rows that lie across axes"),
    ((Kind.CONV_2D,), _is_grouped_and_pointwise, "a grouped 1x1 convolution with 8-bit weights"),
    ((Kind.TRANSPOSE_CONV,), _crops_an_odd_size, "SAME padding of an odd size"),
    (
        (Kind.DEPTHWISE_CONV_2D,),
        lambda op: op.inputs[1].shape[1:3] == (1, 1) and op.input.shape[3] not in (1, op.output.shape[3]),
        "a 1x1 depthwise convolution that multiplies channels",
    ),
    ((Kind.TRANSPOSE,), lambda op: min(shapes.numbers(op.inputs[1]), default=0) < 0, "negative axes"),
    ((Kind.CUMSUM,), is_odd_cumsum, "a CUMSUM with options, or along the first or a negative axis"),
    ((Kind.SOFTMAX,), lambda op: op.input.rank < 2, "the softmax of a vector"),
    ((Kind.REVERSE_V2,), lambda op: op.input.rank - 1 in op.axes, "reversing the last axis"),
    ((Kind.EMBEDDING_LOOKUP,), lambda op: op.input.rank != 2, "a table that is no matrix"),
    (TABLE_READERS, exceeds_a_buffer, "a matrix of over 128 MiB"),
    ((Kind.ARG_MAX, Kind.TOPK_V2), _picks_a_spare_lane, "picking among channels that are no multiple of four"),
]


def miscomputes(op: Op) -> str | None:
    """For an op that the accelerator takes."""
    return first_match(_FAULTS, op, "the accelerator miscomputes")
