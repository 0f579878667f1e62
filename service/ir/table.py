"""The op table: what each kind of op is. Rules ask for traits, not for lists of names.

A kind that is not here is opaque: it may have effects, so it keeps its turn and its operands.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from service.ir import evaluate as ev
from service.ir import shapes
from service.ir.dims import Shape
from service.ir.kinds import Kind

if TYPE_CHECKING:
    from service.ir.graph import Op

MANY = 1 << 30


class Trait(StrEnum):
    PURE = auto()
    ELEMENTWISE = auto()
    """Each output element depends on the operands' elements at its own position alone."""
    BROADCASTS = auto()
    COMMUTES = auto()
    COMPARES = auto()
    MOVES = auto()
    """It only copies elements, so type and scale are the same in and out."""
    RESHAPES = auto()
    """It changes the shape and nothing else."""
    SLICES = auto()
    SPLITS = auto()
    PADS = auto()
    REDUCES = auto()
    WINDOWED = auto()
    LINEAR = auto()
    """Weights and an optional bias give the output's last axis."""
    CLAMPS = auto()
    """Its kernels apply a fused activation."""
    UNPACKS = auto()
    """It turns a storage type into one to compute with."""
    SIZES = auto()
    """It can compute with dynamic sizes."""
    CALLS = auto()


@dataclass(frozen=True)
class Spec:
    traits: frozenset[Trait]
    operands: tuple[int, int] = (0, MANY)
    shape: Callable[[Op], Shape | list[Shape]] | None = None
    evaluate: ev.Evaluate | None = None
    data: slice = field(default_factory=lambda: slice(None))
    """The slice of the operands that carries elements."""
    axis: int | str = ""
    """The operand, or the option, that gives the axes."""
    adds_axis: bool = False
    max_rank: int = MANY
    """The highest rank that every release's kernel takes; for a broadcasting op, when it does broadcast."""


_FIRST, _ALL = slice(0, 1), slice(None)
OPAQUE = Spec(frozenset())
TABLE: dict[Kind, Spec] = {}


def _op(
    kind: Kind,
    operands: int | tuple[int, int],
    shape: Callable[[Op], Shape | list[Shape]] | None,
    evaluate: ev.Evaluate | None = None,
    *traits: Trait,
    data: slice = _FIRST,
    **more: Any,
) -> None:
    counts = (operands, operands) if isinstance(operands, int) else operands
    TABLE[kind] = Spec(frozenset({Trait.PURE, *traits}), counts, shape, evaluate, data, **more)


def _unary(kind: Kind, function: ev.Evaluate) -> None:
    _op(kind, 1, shapes.same, ev.ufunc(function), Trait.ELEMENTWISE)


def _binary(kind: Kind, function: ev.Evaluate, *traits: Trait, takes_op: bool = False) -> None:
    evaluate = function if takes_op else ev.ufunc(function)
    _op(kind, 2, shapes.elementwise, evaluate, Trait.ELEMENTWISE, Trait.BROADCASTS, *traits, data=_ALL, max_rank=4)


def _reduction(kind: Kind, function: ev.Evaluate, *traits: Trait) -> None:
    _op(kind, 2, shapes.reduce, ev.reduction(function), Trait.REDUCES, *traits, axis=1)


_unary(Kind.ABS, np.abs)
_unary(Kind.CEIL, np.ceil)
_unary(Kind.COS, np.cos)
_unary(Kind.ELU, lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x))
_unary(Kind.EXP, np.exp)
_unary(Kind.FLOOR, np.floor)
_unary(Kind.HARD_SWISH, lambda x: x * np.clip(x + 3, 0, 6) / 6)
_unary(Kind.LOG, np.log)
_unary(Kind.LOGICAL_NOT, np.logical_not)
_unary(Kind.LOGISTIC, lambda x: 1 / (1 + np.exp(-x)))
_unary(Kind.NEG, np.negative)
_unary(Kind.RELU, lambda x: np.maximum(x, 0))
_unary(Kind.RELU6, lambda x: np.clip(x, 0, 6))
_unary(Kind.RELU_0_TO_1, lambda x: np.clip(x, 0, 1))
_unary(Kind.RELU_N1_TO_1, lambda x: np.clip(x, -1, 1))
_unary(Kind.ROUND, np.round)
_unary(Kind.RSQRT, lambda x: 1 / np.sqrt(x))
_unary(Kind.SIGN, np.sign)
_unary(Kind.SIN, np.sin)
_unary(Kind.SQRT, np.sqrt)
_unary(Kind.SQUARE, np.square)
_unary(Kind.TANH, np.tanh)
_unary(Kind.ZEROS_LIKE, np.zeros_like)
_op(Kind.GELU, 1, shapes.same, ev.gelu, Trait.ELEMENTWISE)
_op(Kind.LEAKY_RELU, 1, shapes.same, ev.leaky_relu, Trait.ELEMENTWISE)
_op(Kind.CAST, 1, shapes.same, ev.cast, Trait.ELEMENTWISE, Trait.SIZES)
_op(Kind.QUANTIZE, 1, shapes.same, ev.quantize, Trait.ELEMENTWISE)
_op(Kind.DEQUANTIZE, 1, shapes.same, ev.dequantize, Trait.ELEMENTWISE, Trait.UNPACKS)
_op(Kind.FAKE_QUANT, 1, shapes.same, None, Trait.ELEMENTWISE)
_op(Kind.DENSIFY, 1, shapes.same, None, Trait.UNPACKS)

_binary(Kind.ADD, np.add, Trait.COMMUTES, Trait.CLAMPS, Trait.SIZES)
_binary(Kind.SUB, np.subtract, Trait.CLAMPS, Trait.SIZES)
_binary(Kind.MUL, np.multiply, Trait.COMMUTES, Trait.CLAMPS, Trait.SIZES)
_binary(Kind.DIV, ev.divide, Trait.CLAMPS, takes_op=True)
_binary(Kind.FLOOR_DIV, np.floor_divide, Trait.SIZES)
_binary(Kind.FLOOR_MOD, np.mod)
_binary(Kind.POW, np.power)
_binary(Kind.MAXIMUM, np.maximum, Trait.COMMUTES)
_binary(Kind.MINIMUM, np.minimum, Trait.COMMUTES)
_binary(Kind.SQUARED_DIFFERENCE, lambda a, b: np.square(a - b), Trait.COMMUTES)
_binary(Kind.PRELU, lambda x, alpha: np.where(x >= 0, x, x * alpha))
_binary(Kind.LOGICAL_AND, np.logical_and, Trait.COMMUTES)
_binary(Kind.LOGICAL_OR, np.logical_or, Trait.COMMUTES)
_binary(Kind.BITWISE_XOR, np.bitwise_xor, Trait.COMMUTES)
_binary(Kind.EQUAL, np.equal, Trait.COMPARES, Trait.COMMUTES)
_binary(Kind.NOT_EQUAL, np.not_equal, Trait.COMPARES, Trait.COMMUTES)
_binary(Kind.LESS, np.less, Trait.COMPARES)
_binary(Kind.LESS_EQUAL, np.less_equal, Trait.COMPARES)
_binary(Kind.GREATER, np.greater, Trait.COMPARES)
_binary(Kind.GREATER_EQUAL, np.greater_equal, Trait.COMPARES)
_op(
    Kind.SELECT_V2,
    3,
    shapes.elementwise,
    ev.ufunc(np.where),
    Trait.ELEMENTWISE,
    Trait.BROADCASTS,
    data=slice(1, 3),
    max_rank=4,
)
_op(Kind.SELECT, 3, shapes.same, ev.select, data=slice(1, 3), max_rank=4)
_op(Kind.ADD_N, (2, MANY), shapes.elementwise, ev.ufunc(lambda *arrays: sum(arrays)), data=_ALL)
_op(Kind.ATAN2, 2, shapes.same, ev.ufunc(np.arctan2), data=_ALL)
_op(Kind.RIGHT_SHIFT, 2, shapes.elementwise)

_reduction(Kind.SUM, np.sum, Trait.SIZES)
_reduction(Kind.REDUCE_PROD, np.prod, Trait.SIZES)
_reduction(Kind.MEAN, np.mean)
_reduction(Kind.REDUCE_MAX, np.max)
_reduction(Kind.REDUCE_MIN, np.min)
_reduction(Kind.REDUCE_ANY, np.any)
_reduction(Kind.REDUCE_ALL, np.all)
_op(Kind.ARG_MAX, 2, shapes.arg_reduce, ev.arg_reduction(np.argmax), axis=1)
_op(Kind.ARG_MIN, 2, shapes.arg_reduce, ev.arg_reduction(np.argmin), axis=1)
_op(Kind.CUMSUM, 2, shapes.same_with_axis, ev.cumsum, axis=1)
_op(Kind.TOPK_V2, 2, shapes.top_k)
_op(Kind.SOFTMAX, 1, shapes.same, ev.softmax)
_op(Kind.LOG_SOFTMAX, 1, shapes.same)
_op(Kind.L2_NORMALIZATION, 1, shapes.same, max_rank=4)
_op(Kind.LOCAL_RESPONSE_NORMALIZATION, 1, shapes.same)

_op(Kind.RESHAPE, (1, 2), shapes.reshape, ev.unchanged, Trait.MOVES, Trait.RESHAPES, Trait.SIZES, max_rank=8)
_op(Kind.SQUEEZE, 1, shapes.squeeze, ev.unchanged, Trait.MOVES, Trait.RESHAPES, Trait.SIZES)
_op(
    Kind.EXPAND_DIMS,
    2,
    shapes.expand_dims,
    ev.unchanged,
    Trait.MOVES,
    Trait.RESHAPES,
    Trait.SIZES,
    axis=1,
    adds_axis=True,
)
_op(Kind.TRANSPOSE, 2, shapes.transpose, ev.transpose, Trait.MOVES, max_rank=6)
_op(
    Kind.CONCATENATION,
    (1, MANY),
    shapes.concatenation,
    ev.concatenation,
    Trait.MOVES,
    Trait.SIZES,
    data=_ALL,
    axis="axis",
)
_op(Kind.PACK, (1, MANY), shapes.pack, ev.pack, Trait.MOVES, Trait.SIZES, data=_ALL, axis="axis", adds_axis=True)
_op(Kind.UNPACK, 1, shapes.unpack, ev.split, Trait.MOVES, Trait.SPLITS, Trait.SIZES, axis="axis")
_op(Kind.SPLIT, 2, shapes.split, ev.split, Trait.MOVES, Trait.SPLITS, Trait.SIZES, data=slice(1, 2), axis=0)
_op(Kind.SPLIT_V, 3, shapes.split_v, ev.split, Trait.MOVES, Trait.SPLITS, Trait.SIZES, axis=2)
_op(Kind.SLICE, 3, shapes.sliced, ev.sliced, Trait.MOVES, Trait.SLICES, Trait.SIZES, max_rank=5)
_op(Kind.STRIDED_SLICE, 4, shapes.sliced, ev.sliced, Trait.MOVES, Trait.SLICES, Trait.SIZES, max_rank=5)
_op(Kind.GATHER, 2, shapes.gather, ev.gather, Trait.MOVES, Trait.SIZES, axis="axis")
_op(Kind.GATHER_ND, 2, shapes.gather_nd, ev.gather_nd, Trait.MOVES)
_op(Kind.TILE, 2, shapes.tile, ev.tile, Trait.MOVES)
_op(Kind.BROADCAST_TO, 2, shapes.broadcast_to, ev.broadcast_to, Trait.MOVES, max_rank=8)
_op(Kind.FILL, 2, shapes.given_by_first, ev.fill, Trait.MOVES, data=slice(1, 2))
_op(Kind.PAD, (2, 3), shapes.pad, ev.pad, Trait.MOVES, Trait.PADS, max_rank=5)
_op(Kind.PADV2, (2, 3), shapes.pad, ev.pad, Trait.MOVES, Trait.PADS, max_rank=5)
_op(Kind.MIRROR_PAD, 2, shapes.pad, ev.mirror_pad, Trait.MOVES, Trait.PADS, max_rank=5)
_op(Kind.REVERSE_V2, 2, shapes.same_with_axis, ev.reverse, Trait.MOVES, axis=1)
_op(Kind.DEPTH_TO_SPACE, 1, shapes.depth_to_space, None, Trait.MOVES)
_op(Kind.SPACE_TO_DEPTH, 1, shapes.space_to_depth, None, Trait.MOVES)
_op(Kind.SPACE_TO_BATCH_ND, 3, shapes.space_to_batch, None, Trait.MOVES)
_op(Kind.BATCH_TO_SPACE_ND, 3, shapes.batch_to_space, None, Trait.MOVES)
_op(Kind.RESIZE_NEAREST_NEIGHBOR, 2, shapes.resize, None, Trait.MOVES)
_op(Kind.RESIZE_BILINEAR, 2, shapes.resize)
_op(Kind.EMBEDDING_LOOKUP, 2, shapes.embedding_lookup, ev.embedding_lookup, data=slice(1, 2))
_op(Kind.DYNAMIC_UPDATE_SLICE, 3, shapes.same)
_op(Kind.REVERSE_SEQUENCE, 2, shapes.same)

_op(Kind.SHAPE, 1, shapes.shape_of)
_op(Kind.RANK, 1, shapes.scalar)
_op(Kind.RANGE, 3, shapes.range_of, ev.range_of)
_op(Kind.ONE_HOT, 4, shapes.one_hot, ev.one_hot, data=slice(2, 4))

_op(Kind.CONV_2D, (2, 3), shapes.convolution, ev.conv_2d, Trait.LINEAR, Trait.WINDOWED, Trait.CLAMPS)
_op(
    Kind.DEPTHWISE_CONV_2D, (2, 3), shapes.convolution, ev.depthwise_conv_2d, Trait.LINEAR, Trait.WINDOWED, Trait.CLAMPS
)
_op(Kind.CONV_3D, (2, 3), shapes.convolution, None, Trait.LINEAR, Trait.WINDOWED, Trait.CLAMPS)
_op(Kind.TRANSPOSE_CONV, (3, 4), shapes.given_by_first, None, Trait.LINEAR, Trait.CLAMPS, data=slice(2, 3))
_op(Kind.FULLY_CONNECTED, (2, 3), shapes.fully_connected, ev.fully_connected, Trait.LINEAR, Trait.CLAMPS)
_op(Kind.BATCH_MATMUL, 2, shapes.batch_matmul, ev.batch_matmul, data=_ALL, max_rank=5)
_op(Kind.MAX_POOL_2D, 1, shapes.pool, None, Trait.WINDOWED, Trait.CLAMPS)
_op(Kind.AVERAGE_POOL_2D, 1, shapes.pool, None, Trait.WINDOWED, Trait.CLAMPS)
_op(Kind.L2_POOL_2D, 1, shapes.pool)

for _kind in (Kind.IF, Kind.WHILE, Kind.STABLEHLO_COMPOSITE):
    _op(_kind, (0, MANY), None, None, Trait.CALLS, data=_ALL)

# Pure, with the shapes that the file declares.
for _kind in (
    Kind.BITCAST,
    Kind.BROADCAST_ARGS,
    Kind.BUCKETIZE,
    Kind.COMPLEX_ABS,
    Kind.CONV_3D_TRANSPOSE,
    Kind.IMAG,
    Kind.MATRIX_DIAG,
    Kind.MATRIX_SET_DIAG,
    Kind.NON_MAX_SUPPRESSION_V4,
    Kind.NON_MAX_SUPPRESSION_V5,
    Kind.REAL,
    Kind.RFFT2D,
    Kind.SCATTER_ND,
    Kind.SEGMENT_SUM,
    Kind.SPARSE_TO_DENSE,
    Kind.UNIQUE,
    Kind.WHERE,
):
    _op(_kind, (1, MANY), None)

TOTAL = frozenset(
    {
        *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.ABS, Kind.SIGN, Kind.SQUARE, Kind.SQUARED_DIFFERENCE),
        *(Kind.MAXIMUM, Kind.MINIMUM, Kind.RELU, Kind.RELU6, Kind.RELU_0_TO_1, Kind.RELU_N1_TO_1, Kind.PRELU),
        *(Kind.LEAKY_RELU, Kind.ELU, Kind.GELU, Kind.HARD_SWISH, Kind.LOGISTIC, Kind.TANH, Kind.EXP, Kind.SIN),
        *(Kind.COS, Kind.FLOOR, Kind.CEIL, Kind.ROUND, Kind.CAST, Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.ZEROS_LIKE),
        *(Kind.EQUAL, Kind.NOT_EQUAL, Kind.LESS, Kind.LESS_EQUAL, Kind.GREATER, Kind.GREATER_EQUAL, Kind.SELECT),
        *(Kind.SELECT_V2, Kind.LOGICAL_AND, Kind.LOGICAL_OR, Kind.LOGICAL_NOT, Kind.BITWISE_XOR, Kind.ADD_N),
        *(Kind.SUM, Kind.MEAN, Kind.REDUCE_PROD, Kind.REDUCE_MAX, Kind.REDUCE_MIN, Kind.REDUCE_ANY, Kind.REDUCE_ALL),
        *(Kind.ARG_MAX, Kind.ARG_MIN, Kind.CUMSUM, Kind.SOFTMAX, Kind.LOG_SOFTMAX, Kind.L2_NORMALIZATION),
        *(Kind.RESHAPE, Kind.SQUEEZE, Kind.EXPAND_DIMS, Kind.TRANSPOSE, Kind.CONCATENATION, Kind.PACK, Kind.UNPACK),
        *(Kind.SPLIT, Kind.SPLIT_V, Kind.SLICE, Kind.STRIDED_SLICE, Kind.GATHER, Kind.GATHER_ND, Kind.REVERSE_V2),
        *(Kind.TILE, Kind.BROADCAST_TO, Kind.FILL, Kind.PAD, Kind.PADV2, Kind.SHAPE, Kind.RANK),
        *(Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D, Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL),
        *(Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D),
    }
)
"""The kinds that give a result for all contents of their data operands. Any other kind may fail on some."""
TOTAL_ON_FLOATS = frozenset({Kind.DIV, Kind.POW, Kind.LOG, Kind.SQRT, Kind.RSQRT})
"""These give NaN or infinity where their kernels for integers fail."""

RANDOM = frozenset({Kind.RANDOM_STANDARD_NORMAL, Kind.RANDOM_UNIFORM, Kind.MULTINOMIAL})
