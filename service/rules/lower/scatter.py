"""SCATTER_ND, which adds its updates into zeros, as ops that only copy or multiply."""

import math
from itertools import groupby

import numpy as np

from service.analysis.matching import is_float
from service.analysis.whole_numbers import EXACT_IN_FP16, as_float, flags, matches
from service.ir import dims
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering

_MOST_PIECES = 8
_MOST_COMPARED = 1 << 22


def _as_rows(op: Op, build: RuleBuilder) -> tuple[Value, tuple[int, ...]] | None:
    """The updates as [1, 1, rows, length], and the sizes of the axes that the indices run over."""
    indices, updates = op.inputs[:2]
    shape, places = dims.static(op.output.shape), dims.static(indices.shape)
    if not shape or not places or op.inputs[2].data is None or not updates.size or not updates.is_static:
        return None
    depth = places[-1]
    return build.reshape(updates, (1, 1, indices.size // depth, math.prod(shape[depth:]))), shape[:depth]


@lowering(Kind.SCATTER_ND)
def scatter_by_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A SCATTER_ND to constant places joins its updates with zeros or, where they are spread out, gathers from both."""
    found, indices = _as_rows(op, build), op.inputs[0].data
    if found is None or indices is None or op.output.quant or op.output.dtype.numpy is None:
        return None
    rows, sizes = found
    indices = indices.reshape(-1, len(sizes))
    if np.any((indices < 0) | (indices >= sizes)):
        return None
    places = np.asarray(np.ravel_multi_index(tuple(indices.T), sizes))
    if len(np.unique(places)) < len(places):
        return Refusal("several updates go to one place")
    sources = np.full(math.prod(sizes), len(places))
    sources[places] = np.arange(len(places))

    def zeros(count: int) -> Value:
        return build.constant(np.zeros((1, 1, count, rows.size // len(places))), op.output.dtype)

    def run_of(place: int) -> int | None:
        return None if sources[place] == len(places) else place - int(sources[place])

    runs = [(shift, list(members)) for shift, members in groupby(range(len(sources)), run_of)]
    if len(runs) > _MOST_PIECES:
        gathered = build.op(Kind.GATHER, build.concatenate([rows, zeros(1)], 2), build.ints(sources), axis=2)
        return build.reshape(gathered, op.output.shape)
    pieces = [
        zeros(len(run)) if shift is None else build.slice(rows, {2: range(run[0] - shift, run[-1] + 1 - shift)})
        for shift, run in runs
    ]
    return build.reshape(build.concatenate(pieces, 2), op.output.shape)


@lowering(Kind.SCATTER_ND)
def scatter_by_product(op: Op, build: RuleBuilder) -> Outcome:
    """A SCATTER_ND of finite floats multiplies them by the zeros and ones that comparing its indices gives."""
    found = _as_rows(op, build)
    if found is None or not is_float(op.output):
        return None
    rows, sizes = found
    count, updates = math.prod(sizes), op.inputs[0].size // len(sizes)
    if count > EXACT_IN_FP16[1] or count * updates > _MOST_COMPARED:
        return Refusal("it has more places than fp16 tells apart, or too many to compare with")
    places = as_float(build, op.inputs[0])
    if len(sizes) > 1:
        strides = build.constant([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], DType.FLOAT32)
        places = build.reduce(
            Kind.SUM, build.op(Kind.MUL, build.reshape(places, (1, 1, updates, len(sizes))), strides), [3]
        )
    picks = build.transpose(flags(build, matches(build, places, count)), (0, 1, 3, 2))
    return build.reshape(build.op(Kind.BATCH_MATMUL, picks, rows), op.output.shape)
