"""Reductions, softmax and norms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from service.convert.onnx import selections, shaping
from service.convert.onnx.emit import (
    BOOL,
    FLOAT,
    absolute,
    add,
    cast,
    clip,
    div,
    exp,
    greater,
    log,
    mul,
    op,
    reduced,
    sqrt,
    sub,
    tensor,
    where,
)
from service.convert.onnx.node import TRANSLATIONS, Node, translates
from service.convert.onnx.shaping import along, move_axis
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

_Reduction = Callable[[Value, Sequence[int], bool], Value]
_LARGEST = float(np.finfo(np.float32).max)
_sum, _mean, _square = partial(reduced, Kind.SUM), partial(reduced, Kind.MEAN), partial(op, Kind.SQUARE)


def _log_sum_exp(x: Value, axes: Sequence[int], keep: bool) -> Value:
    largest = clip(reduced(Kind.REDUCE_MAX, x, axes), -_LARGEST, _LARGEST)
    total = op(Kind.ADD, log(_sum(exp(sub(x, largest)), axes)), largest)
    return total if keep else shaping.squeeze(total, axes)


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes, keep: _sum(absolute(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: cast(sqrt(cast(_sum(mul(x, x), axes, keep), FLOAT)), x.dtype),
    "ReduceLogSum": lambda x, axes, keep: log(_sum(x, axes, keep)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes, keep: reduced(Kind.REDUCE_ANY if x.dtype is BOOL else Kind.REDUCE_MAX, x, axes, keep),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes, keep: reduced(Kind.REDUCE_ALL if x.dtype is BOOL else Kind.REDUCE_MIN, x, axes, keep),
    "ReduceProd": partial(reduced, Kind.REDUCE_PROD),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(mul(x, x), axes, keep),
}


def _reduce(reduction: _Reduction, node: Node) -> Value:
    x = node.x
    if 0 in x.shape:
        raise CannotBuild("its input is empty")
    has_axes = node.optional(1) is None or node.input(1).size
    axes = (has_axes and node.numbers(1, "axes")) or ([] if node["noop_with_empty_axes"] else range(x.rank))
    if reduction is _mean and node.follows_selection:
        # ONNX leaves the mean of nothing open. LiteRT gives NaN, and ONNX Runtime zero.
        x = selections.filled(x, axes)
    return reduction(x, sorted(shapes.from_front(axis, x.rank) for axis in axes), bool(node["keepdims"]))


TRANSLATIONS.update({name: partial(_reduce, reduction) for name, reduction in _REDUCTIONS.items()})
translates("GlobalAveragePool")(lambda node: _mean(node.x, range(2, node.x.rank)))
translates("GlobalMaxPool")(lambda node: reduced(Kind.REDUCE_MAX, node.x, range(2, node.x.rank)))


def _along_last(kind: Kind, node: Node, **options: Any) -> Value:
    y = selections.along(node, move_axis(node.x, node.axis, -1), -1, partial(op, kind, **options))
    return move_axis(y, -1, node.axis)


translates("Softmax")(lambda node: _along_last(Kind.SOFTMAX, node, beta=1.0))
translates("LogSoftmax")(lambda node: _along_last(Kind.LOG_SOFTMAX, node))


@translates("CumSum")
def cumulative_sum(node: Node) -> Value:
    axis = shapes.from_front(node.constant(1, "axis").item(), node.x.rank)
    return op(Kind.CUMSUM, node.x, axis, exclusive=bool(node["exclusive"]), reverse=bool(node["reverse"]))


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """With the mean, and one over the deviation."""
    mean = _mean(x, axes)
    centred = sub(x, mean)
    factor = op(Kind.RSQRT, add(_mean(_square(centred), axes), epsilon))
    return [mul(centred, factor), mean, factor]


@translates("LayerNormalization")
def layer_norm(node: Node) -> list[Value]:
    result, *statistics = _standardized(node.x, range(node.axis, node.x.rank), node["epsilon"])
    return [add(mul(result, node.input(1)), node.optional(2) or 0), *statistics]


@translates("RMSNormalization")
def rms_norm(node: Node) -> Value:
    power = _mean(_square(node.x), range(node.axis, node.x.rank))
    return op(Kind.MUL, mul(node.x, op(Kind.RSQRT, add(power, node["epsilon"]))), node.input(1))


def _by_channel(x: Value, scale: Value, shift: Value) -> Value:
    return op(Kind.ADD, mul(x, along(scale, 1, x.rank)), along(shift, 1, x.rank))


def _group_norm(x: Value, groups: int, epsilon: float, scale: Value, shift: Value) -> Value:
    """Each channel's mean comes first, and then each group's. So `x` is never reshaped, and may have any layout."""
    [channels] = shaping.fixed([x.shape[1]], "its channels")

    def mean(terms: Value) -> Value:
        by_channel = _mean(terms, range(2, x.rank))
        by_group = _mean(shaping.reshape(by_channel, [-1, groups, channels // groups]), [2])
        repeated = op(Kind.TILE, by_group, [1, 1, channels // groups])
        return shaping.reshape(repeated, [-1, channels, *[1] * (x.rank - 2)])

    def for_each_channel(given: Value) -> Value:
        return (
            given if given.shape == (channels,) else shaping.gather(given, np.arange(channels) * groups // channels, 0)
        )

    centred = sub(x, mean(x))
    result = mul(centred, op(Kind.RSQRT, add(mean(_square(centred)), epsilon)))
    return _by_channel(result, for_each_channel(scale), for_each_channel(shift))


translates("GroupNormalization")(
    lambda node: _group_norm(node.x, node["num_groups"], node["epsilon"], node.input(1), node.input(2))
)


@translates("InstanceNormalization")
def instance_norm(node: Node) -> Value:
    """PyTorch writes a group norm as this op, after a reshape to one row for each group."""
    x, scale, shift = node.x, node.input(1), node.input(2)
    whole = reshape.input if (reshape := x.made_by(Kind.RESHAPE)) else x
    if whole.rank > x.rank == 3 and whole.shape[0] == x.shape[0]:
        channels, groups = whole.shape[1], x.shape[1]
        if isinstance(channels, int) and isinstance(groups, int) and channels % groups == 0:
            normalized = _group_norm(whole, groups, node["epsilon"], scale, shift)
            return shaping.reshape(normalized, [shaping.size(whole, 0), groups, -1])
    return _by_channel(_standardized(x, range(2, x.rank), node["epsilon"])[0], scale, shift)


@translates("BatchNormalization")
def batch_norm(node: Node) -> Value:
    if node["training_mode"] or node.wants(1):
        raise CannotBuild("it is in training mode")
    scale = div(node.input(1), sqrt(add(node.input(4), node["epsilon"])))
    return _by_channel(node.x, scale, sub(node.input(2), mul(node.input(3), scale)))


@translates("LpNormalization")
def lp_norm(node: Node) -> Value:
    length = _REDUCTIONS[f"ReduceL{node['p']}"](node.x, [node.axis], True)
    return op(Kind.DIV, node.x, where(greater(length, 0), length, 1))


@translates("LRN")
def local_response_norm(node: Node) -> Value:
    x, width = move_axis(node.x, 1, -1), node["size"]
    [channels] = shaping.fixed(x.shape[-1:], "its channels")
    options = {"radius": width // 2, "bias": node["bias"], "alpha": node["alpha"] / width, "beta": node["beta"]}
    if width % 2 and x.rank == 4:
        return move_axis(op(Kind.LOCAL_RESPONSE_NORMALIZATION, x, **options), -1, 1)
    offsets = np.subtract.outer(np.arange(channels), np.arange(channels))
    band = tensor((-((width - 1) // 2) <= offsets) & (offsets <= width // 2), FLOAT)
    sums = op(Kind.BATCH_MATMUL, _square(x), band)
    return move_axis(div(x, op(Kind.POW, add(mul(sums, options["alpha"]), node["bias"]), node["beta"])), -1, 1)
