"""Models of one op, in each type, rank and way to broadcast that rules and translations can give it."""

from itertools import islice, product

import numpy as np

from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.ir.types import DType, Quant
from tests.graphs import BOOL, FLOAT, INT, GraphMaker, typed

PLAIN = ("float32", "float16", "float64", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool")
TYPES = {name: typed(name) for name in PLAIN} | {
    "quantized int8": Value(DType.INT8, quant=Quant.of(1 / 128)),
    "quantized uint8": Value(DType.UINT8, quant=Quant.of(1 / 256)),
    "quantized int16": Value(DType.INT16, quant=Quant.of(1 / 32768)),
}
SIZES = (2, 3, 2, 4, 2, 3, 4)
RANKS = (0, 4, 5, 6, 7)
_COMMONEST = ("float32", "int32", "bool", "quantized int8")


def _kinds(trait):
    return [kind for kind, spec in TABLE.items() if trait in spec.traits]


def _like(g, x, *shape):
    return g.input(*shape, like=x)


def _filled(g, x, *shape):
    return g.build.constant(
        g.random.integers(1, 4, shape) * (round(0.3 / x.quant.scales[0]) if x.quant else 1), x.dtype, x.quant
    )


def _rescaled(x):
    return Value(x.dtype, quant=x.quant and Quant.of(x.quant.scales[0] * 3))


def _ones(x, number=1):
    return np.full(x.rank, number)


def _layer(g, kind, x, *shape, **options):
    weights = g.int8_weights(*shape) if x.quant and x.dtype is not DType.UINT8 else _filled(g, x, *shape)
    count = shape[-1] if kind is Kind.DEPTHWISE_CONV_2D else shape[0]
    wide = DType.INT64 if x.dtype is DType.INT16 else DType.INT32
    bias = g.int_bias(x, weights, count, wide) if x.quant else _filled(g, x, count)
    if kind is Kind.TRANSPOSE_CONV:
        return g.op(kind, [*x.shape[:3], count], weights, x, bias)
    return g.op(kind, x, weights, bias, **options)


def _shaped(g, kind, operands, like, shape):
    return g.op(kind, *operands, like=Value(like.dtype, shape, like.quant))


_SECOND_OPERANDS = {
    "of its shape": lambda g, x: _filled(g, x, *x.shape),
    "a number": _filled,
    "a row": lambda g, x: _filled(g, x, *x.shape[-1:]),
    "with two gaps": lambda g, x: _filled(g, x, *(1 if axis in (1, 3) else n for axis, n in enumerate(x.shape))),
    "with one gap": lambda g, x: _filled(g, x, *(1 if axis in (1, 2) else n for axis, n in enumerate(x.shape))),
    "of higher rank": lambda g, x: _filled(g, x, 2, *x.shape[:-1], 1),
}
_UNARY = [kind for kind in _kinds(Trait.ELEMENTWISE) if TABLE[kind].operands == (1, 1)]
_CONVERSIONS = (Kind.CAST, Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.FAKE_QUANT)
_ALONG_THE_LAST = (Kind.SOFTMAX, Kind.LOG_SOFTMAX, Kind.L2_NORMALIZATION)

FORMS = {
    **{
        kind.name: lambda g, x, kind=kind: g.op(kind, x)
        for kind in (*_UNARY, *_ALONG_THE_LAST, Kind.MAX_POOL_2D, Kind.AVERAGE_POOL_2D, Kind.SQUEEZE)
        if kind not in _CONVERSIONS
    },
    **{
        f"{kind.name} {name}": lambda g, x, kind=kind, second=second: g.op(kind, x, second(g, x))
        for kind, (name, second) in product(_kinds(Trait.BROADCASTS), _SECOND_OPERANDS.items())
        if kind is not Kind.SELECT_V2
    },
    **{
        f"SELECT_V2 {name}": lambda g, x, second=second: g.select_v2(_like(g, BOOL, *x.shape), x, second(g, x))
        for name, second in _SECOND_OPERANDS.items()
    },
    **{
        f"{kind.name} {name}": lambda g, x, kind=kind, like=like, axes=axes: g.op(kind, x, axes(x), like=like(x))
        for kind in _kinds(Trait.REDUCES)
        for name, like, axes in (
            ("of the last axis", lambda x: x, lambda x: [-1]),
            ("of alternating axes", lambda x: x, lambda x: list(range(0, x.rank, 2))),
            ("rescaled", _rescaled, lambda x: [-1]),
        )
    },
    **{f"CAST to {name}": lambda g, x, name=name: g.cast(x, like=TYPES[name]) for name in PLAIN},
    **{f"QUANTIZE to {name}": lambda g, x, to=to: g.quantize(x, like=to) for name, to in TYPES.items() if to.quant},
    "DEQUANTIZE": lambda g, x: g.dequantize(x, like=FLOAT),
    "SELECT_V2 by a row": lambda g, x: g.select_v2(_like(g, BOOL, *x.shape[-1:]), x, _like(g, x, *x.shape)),
    "SELECT": lambda g, x: g.select(_like(g, BOOL, *x.shape), x, _like(g, x, *x.shape)),
    "ADD_N": lambda g, x: g.add_n(x, x, _like(g, x, *x.shape)),
    "ARG_MAX": lambda g, x: g.arg_max(x, 0, like=INT, output_type=DType.INT32),
    "ARG_MIN": lambda g, x: g.arg_min(x, -1, like=TYPES["int64"], output_type=DType.INT64),
    "CUMSUM": lambda g, x: g.cumsum(x, 0),
    "TOPK_V2": lambda g, x: g.several(Kind.TOPK_V2, [x, 2], [x, INT])[0],
    "RESHAPE": lambda g, x: g.reshape(x, [-1]),
    "EXPAND_DIMS": lambda g, x: g.expand_dims(x, 0),
    "TRANSPOSE": lambda g, x: g.transpose(x, np.arange(x.rank)[::-1]),
    "CONCATENATION": lambda g, x: g.concatenation(x, _like(g, x, *x.shape), axis=0),
    "PACK": lambda g, x: g.pack([x, _like(g, x, *x.shape)], 0),
    "UNPACK": lambda g, x: g.unpack(x, 0),
    "SPLIT": lambda g, x: g.split(x, 2, 0),
    "SPLIT_V": lambda g, x: g.split_v(x, [1, 1], 0),
    "SLICE": lambda g, x: g.slice(x, _ones(x), _ones(x, -1)),
    "STRIDED_SLICE": lambda g, x: g.strided_slice(x, _ones(x), _ones(x, 9), _ones(x, 2)),
    "GATHER": lambda g, x: g.gather(x, g.input(3, like=INT), axis=x.rank - 1),
    "GATHER by int64": lambda g, x: g.gather(x, g.input(3, 2, like=TYPES["int64"])),
    "GATHER in batches": lambda g, x: g.gather(x, g.input(2, 3, like=INT), axis=1, batch_dims=1),
    "GATHER_ND": lambda g, x: g.gather_nd(x, g.input(3, x.rank, like=INT)),
    "SCATTER_ND": lambda g, x: _shaped(g, Kind.SCATTER_ND, [[[2], [0]], x, [3, *x.shape[1:]]], x, (3, *x.shape[1:])),
    "EMBEDDING_LOOKUP": lambda g, x: g.embedding_lookup(g.input(3, like=INT), x),
    "DYNAMIC_UPDATE_SLICE": lambda g, x: g.dynamic_update_slice(x, _like(g, x, *_ones(x).tolist()), _ones(x)),
    "TILE": lambda g, x: g.tile(x, _ones(x, 2)),
    "BROADCAST_TO": lambda g, x: g.broadcast_to(x, [2, *x.shape]),
    "FILL": lambda g, x: g.fill(list(x.shape), _like(g, x)),
    "PAD": lambda g, x: g.pad(x, [[1, 0]] * x.rank),
    "PADV2": lambda g, x: g.padv2(x, [[1, 0]] * x.rank, _filled(g, x)),
    "MIRROR_PAD": lambda g, x: g.mirror_pad(x, [[1, 0]] * x.rank),
    "REVERSE_V2": lambda g, x: g.reverse_v2(x, [0]),
    "REVERSE_V2 of two axes": lambda g, x: g.reverse_v2(x, [0, 1]),
    "REVERSE_SEQUENCE": lambda g, x: g.reverse_sequence(x, [1, 2], seq_dim=1),
    "DEPTH_TO_SPACE": lambda g, x: g.depth_to_space(x, block_size=2),
    "SPACE_TO_DEPTH": lambda g, x: g.space_to_depth(_like(g, x, 1, 4, *x.shape[2:]), block_size=2),
    "RESIZE_NEAREST_NEIGHBOR": lambda g, x: g.resize_nearest_neighbor(x, [5, 4], half_pixel_centers=True),
    "RESIZE_BILINEAR": lambda g, x: g.resize_bilinear(x, [5, 4], half_pixel_centers=True),
    "ONE_HOT": lambda g, x: g.one_hot(_like(g, INT, *x.shape), 3, _filled(g, x), _filled(g, x), axis=-1),
    "RANGE": lambda g, x: g.range(x, *(g.constant(number, x.dtype) for number in (9, 2))),
    "WHERE": lambda g, x: _shaped(g, Kind.WHERE, [x], TYPES["int64"], (1, x.rank)),
    "BATCH_MATMUL": lambda g, x: g.batch_matmul(x, _like(g, x, *x.shape), adj_y=True),
    "BATCH_MATMUL by a matrix": lambda g, x: g.batch_matmul(x, _filled(g, x, x.shape[-1], 3)),
    "BATCH_MATMUL by int8": lambda g, x: g.batch_matmul(x, g.int8_weights(x.shape[-1], 3)),
    "FULLY_CONNECTED": lambda g, x: _layer(g, Kind.FULLY_CONNECTED, x, 3, x.shape[-1], keep_num_dims=True),
    "FULLY_CONNECTED without a bias": lambda g, x: g.fully_connected(
        x, g.int8_weights(3, x.shape[-1]) if x.quant else _filled(g, x, 3, x.shape[-1]), None
    ),
    "CONV_2D": lambda g, x: _layer(g, Kind.CONV_2D, x, 2, 3, 3, x.shape[3]),
    "CONV_2D in groups": lambda g, x: _layer(g, Kind.CONV_2D, x, 4, 3, 3, x.shape[3] // 2),
    "DEPTHWISE_CONV_2D": lambda g, x: _layer(g, Kind.DEPTHWISE_CONV_2D, x, 1, 3, 3, x.shape[3]),
    "TRANSPOSE_CONV": lambda g, x: _layer(g, Kind.TRANSPOSE_CONV, x, 2, 3, 3, x.shape[3]),
}


def single_ops(step=1):
    """The bytes of one model in `step`, by its form, type and rank. Many are invalid, which running them shows.

    Every type comes at ranks 4 and 5, and the commonest types also as scalars and at higher ranks.
    """
    for form, (name, like), rank in islice(product(FORMS, TYPES.items(), RANKS), 0, None, step):
        if rank in (4, 5) or form == "RANGE" or name in _COMMONEST:
            g = GraphMaker()
            try:
                result = FORMS[form](g, g.input(*SIZES[:rank], like=like))
            except (CannotBuild, IndexError):
                continue
            yield (form, name, rank), g.file(*([result] if isinstance(result, Value) else result))
