"""The ranks and types that an op's kernel lacks in an old release, although the op's version says nothing of them.

All were found by running single ops on TensorFlow Lite 2.9 and 2.14, as tests/test_old_runtimes.py does.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from service.ir import shapes
from service.ir.dims import Shape
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType


class Gap(NamedTuple):
    feature: str
    is_in_2_14: bool = True
    """Whether 2.14 lacks the feature too. Otherwise only 2.9 does."""


# The highest rank in 2.9 and in 2.14. For a broadcasting op it holds when the op does broadcast.
_USUAL_BROADCAST_RANKS = (4, 4)
_HIGHEST_RANKS = {
    **dict.fromkeys((Kind.SUB, Kind.DIV, Kind.MAXIMUM, Kind.MINIMUM, Kind.SLICE, Kind.STRIDED_SLICE), (5, 5)),
    Kind.ADD: (4, 6),
    Kind.BATCH_MATMUL: (4, 5),
    Kind.L2_NORMALIZATION: (4, 4),
    Kind.SELECT_V2: (4, 5),
}
_KINDS_WITHOUT = {
    DType.FLOAT16: (
        *(Kind.FLOOR, Kind.ROUND, Kind.NEG, Kind.LOGISTIC, Kind.TANH, Kind.MAXIMUM, Kind.MINIMUM, Kind.QUANTIZE),
        *(Kind.EQUAL, Kind.NOT_EQUAL, Kind.LESS, Kind.LESS_EQUAL, Kind.GREATER, Kind.GREATER_EQUAL, Kind.SELECT),
        *(Kind.SELECT_V2, Kind.STRIDED_SLICE, Kind.GATHER, Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP, Kind.TILE, Kind.PAD),
        *(Kind.PADV2, Kind.MIRROR_PAD, Kind.REVERSE_V2, Kind.RESIZE_NEAREST_NEIGHBOR, Kind.DYNAMIC_UPDATE_SLICE),
    ),
    DType.FLOAT64: (
        *(Kind.SELECT, Kind.SELECT_V2, Kind.TRANSPOSE, Kind.SLICE, Kind.STRIDED_SLICE, Kind.EMBEDDING_LOOKUP),
        *(Kind.TILE, Kind.FILL, Kind.MIRROR_PAD, Kind.DYNAMIC_UPDATE_SLICE),
    ),
    DType.INT8: (Kind.NEG, Kind.DIV),
    DType.UINT8: (Kind.FILL, Kind.DYNAMIC_UPDATE_SLICE),
    DType.INT16: (
        *(Kind.NEG, Kind.DIV, Kind.GELU, Kind.PRELU, Kind.SUM, Kind.LESS_EQUAL, Kind.GREATER, Kind.TILE),
        *(Kind.EMBEDDING_LOOKUP, Kind.DYNAMIC_UPDATE_SLICE),
    ),
    DType.INT32: (Kind.EMBEDDING_LOOKUP, Kind.RESIZE_NEAREST_NEIGHBOR),
    DType.UINT32: (
        *(Kind.SELECT, Kind.TRANSPOSE, Kind.EMBEDDING_LOOKUP, Kind.TILE, Kind.FILL, Kind.MIRROR_PAD),
        *(Kind.RESIZE_NEAREST_NEIGHBOR, Kind.DYNAMIC_UPDATE_SLICE),
    ),
    DType.INT64: (Kind.SPLIT, Kind.EMBEDDING_LOOKUP),
    DType.BOOL: (Kind.EMBEDDING_LOOKUP, Kind.MIRROR_PAD, Kind.RESIZE_NEAREST_NEIGHBOR),
}
# Its 8-bit SUM wraps around where it should saturate.
_KINDS_WITHOUT_IN_2_9 = {DType.INT8: (Kind.SUM,), DType.UINT8: (Kind.SUM,), DType.BOOL: (Kind.SCATTER_ND,)}
_BYTES = (DType.INT8, DType.UINT8)


def gaps(op: Op) -> Iterator[Gap]:
    if not op.plain or op.graphs or not op.data_inputs:
        return
    dtype = (op.output if op.kind is Kind.SCATTER_ND else op.input).dtype
    if gap := rank_gap(op):
        yield gap
    if op.kind in _KINDS_WITHOUT.get(dtype, ()):
        yield Gap(f"{dtype.label} tensors")
    if op.kind in _KINDS_WITHOUT_IN_2_9.get(dtype, ()):
        yield Gap(f"{dtype.label} tensors", is_in_2_14=False)
    if op.kind is Kind.QUANTIZE and dtype in _BYTES and op.output.dtype is DType.INT16:
        yield Gap("8 bits in and 16 out")
    if op.kind is Kind.BATCH_MATMUL and op.inputs[1].dtype is DType.INT8 and dtype is not DType.INT8:
        has_two_batch_axes = sum(size != 1 for size in op.output.shape[:-2]) > 1
        yield Gap(f"{dtype.label} times int8", is_in_2_14=dtype is DType.INT16 or has_two_batch_axes)
    if op.kind is Kind.REVERSE_V2 and op.inputs[1].size > 1:
        yield Gap("several axes")
    if op.kind is Kind.DYNAMIC_UPDATE_SLICE and not op.input.rank:
        yield Gap("a scalar")


def rank_gap(op: Op) -> Gap | None:
    rank = max(op.input.rank, op.output.rank)
    if op.has(Trait.BROADCASTS):
        highest = _HIGHEST_RANKS.get(op.kind, _USUAL_BROADCAST_RANKS)
    elif op.kind is Kind.SOFTMAX and op.input.dtype is DType.INT16:
        highest = (4, 4)
    else:
        highest = _HIGHEST_RANKS.get(op.kind, (rank, rank))
    if rank <= highest[0] or (op.has(Trait.BROADCASTS) and _takes_any_rank(op)):
        return None
    return Gap(f"rank {rank}", is_in_2_14=rank > highest[1])


def _takes_any_rank(op: Op) -> bool:
    """Whether it does not broadcast, or does so in the fast kernel, which repeats each operand over one run of axes."""
    if all(value.rank == op.output.rank and _ones(value.shape) == _ones(op.output.shape) for value in op.inputs):
        return True
    if op.input.dtype is DType.FLOAT32:
        has_fast_kernel = op.kind in (Kind.ADD, Kind.MUL, Kind.PRELU)
    else:
        has_fast_kernel = op.kind in (Kind.ADD, Kind.MUL) and op.input.dtype in _BYTES
    if not has_fast_kernel:
        return False
    first, second = (_ones(shapes.padded(value.shape, op.output.rank)) for value in op.inputs)
    letters = {(False, False): "=", (True, False): "a", (False, True): "b", (True, True): ""}
    repeated = "".join(letters[pair] for pair in zip(first, second, strict=True))
    return re.fullmatch("=*(a*=*b*|b*=*a*)=*", repeated) is not None


def _ones(shape: Shape) -> list[bool]:
    return [size == 1 for size in shape]
