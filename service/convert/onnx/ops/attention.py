"""ONNX Runtime's ops for attention and rotary embedding. Heads are [batch, heads, positions, depth]."""

from collections.abc import Sequence

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    add,
    cast,
    equal,
    floor_div,
    greater,
    less,
    maximum,
    mul,
    op,
    sub,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.ops.fused import MICROSOFT
from service.convert.onnx.ops.products import matmul
from service.convert.onnx.shaping import Size, along, concatenate, cut, iota, reshape, size, sizes, transpose, unsqueeze
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

_HIDDEN = -1e30


def _heads(x: Value, count: int) -> Value:
    batch, length, width = sizes(x)
    return transpose(reshape(x, [batch, length, count, floor_div(width, count)]), [0, 2, 1, 3])


def _joined(heads: Value) -> Value:
    return shaping.merged(transpose(heads, [0, 2, 1, 3]), 1, 1, 2)


def _scores(node: Node, queries: Value, keys: Value) -> Value:
    [depth] = shaping.fixed([queries.shape[-1]], "its heads")
    return op(Kind.BATCH_MATMUL, mul(queries, node["scale"] or depth**-0.5), keys, adj_y=True)


def _mixed(scores: Value, values: Value) -> Value:
    return op(Kind.BATCH_MATMUL, op(Kind.SOFTMAX, scores, beta=1.0), values)


def _refuse_inputs(node: Node, first: int, *attributes: str) -> None:
    if any(node.inputs[first:]) or any(node[name] for name in attributes):
        raise CannotBuild(
            f"only its first {first} inputs are translated{''.join(f', and no {name}' for name in attributes)}"
        )


def attend(node: Node, heads: list[Value], mask: Value | None, bias: Value | None) -> Value:
    """A mask has the number of keys for each row of the batch, or is 0 at the keys to hide."""
    queries, keys, values = heads
    scores, count = add(_scores(node, queries, keys), bias or 0), size(keys, 2)
    if mask:
        is_seen = less(iota(count), along(mask, 0, 2)) if mask.rank == 1 else greater(mask, 0)
        hiding = mul(sub(1, cast(is_seen, FLOAT)), node.setting("mask_filter_value", -10_000.0))
        scores = add(scores, unsqueeze(hiding, [1, 2][: 4 - hiding.rank]) if hiding.rank < 4 else hiding)
    if node["unidirectional"]:
        own = along(add(iota(size(queries, 2)), sub(count, size(queries, 2))), 0, 2)
        scores = add(scores, mul(cast(less(own, iota(count)), FLOAT), _HIDDEN))
    return _joined(_mixed(scores, values))


def from_one_product(
    node: Node, joined: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    [width] = shaping.fixed([joined.shape[-1]], "its width")
    parts = shaping.split(joined, -1, node["qkv_hidden_sizes"] or [width // 3] * 3)
    queries, *others = (_heads(part, node["num_heads"]) for part in parts)
    if past:
        others = [
            concatenate([shaping.squeeze(cut(past, 0, at, at + 1), [0]), new], 2) for at, new in enumerate(others)
        ]
    return [attend(node, [queries, *others], mask, bias), *([shaping.stack(others, 0)] if node.wants(1) else [])]


@translates(MICROSOFT + "Attention")
def attention(node: Node) -> list[Value]:
    _refuse_inputs(node, 6, "do_rotary")
    joined = add(matmul(node.x, node.input(1)), node.optional(2) or 0)
    return from_one_product(node, joined, node.optional(3), node.optional(4), node.optional(5))


@translates(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(node: Node) -> list[Value]:
    _refuse_inputs(node, 8)
    parts, bias = [node.input(index) for index in range(3)], node.optional(3)
    widths = shaping.fixed(
        [dims.product(each.shape[1::2]) if each.rank == 4 else each.shape[-1] for each in parts], "its widths"
    )
    biases: Sequence[Value | int] = shaping.split(bias, 0, widths) if bias else [0] * 3
    heads = [x if x.rank == 4 else _heads(add(x, own), node["num_heads"]) for x, own in zip(parts, biases, strict=True)]
    if node.optional(6):
        heads[1:] = [concatenate([node.input(6 + at), new], 2) for at, new in enumerate(heads[1:])]
    return [attend(node, heads, node.optional(4), node.optional(5)), *heads[1:]]


def _rotated(heads: Value, positions: Value, tables: Sequence[Value], is_interleaved: bool) -> Value:
    cosines, sines = (unsqueeze(shaping.gather(table, cast(positions, INT32), 0), [1]) for table in tables)
    [half] = shaping.fixed([cosines.shape[-1]], "its tables")
    if is_interleaved:
        first, second = (cut(heads, 3, start, 2 * half, 2) for start in (0, 1))
    else:
        first, second = (cut(heads, 3, start, start + half) for start in (0, half))
    turned = concatenate(
        [sub(mul(first, cosines), mul(second, sines)), add(mul(second, cosines), mul(first, sines))], 3
    )
    if is_interleaved:
        turned = shaping.gather(turned, np.arange(2 * half).reshape(2, half).T.ravel(), 3)
    return concatenate([turned, cut(heads, 3, 2 * half)], 3)


@translates(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(node: Node) -> Value:
    x, positions, tables = node.x, node.input(1), [node.input(2), node.input(3)]
    width, half = shaping.fixed([x.shape[-1], tables[0].shape[-1]], "its widths")
    heads = x if x.rank == 4 else _heads(x, node["num_heads"] or width // (2 * half))
    if positions.rank < 2:
        positions = unsqueeze(add(iota(size(heads, 2)), cast(positions, INT32)), [0])
    turned = _rotated(heads, positions, tables, bool(node["interleaved"]))
    return turned if x.rank == 4 else _joined(turned)


def _written(past: Value | None, new: Value, positions: Value, count: Size) -> Value:
    """The past before these positions, then the new entries, and zeros up to the count."""
    places = along(iota(count), 0, 2)
    written = op(Kind.BATCH_MATMUL, unsqueeze(cast(equal(places, unsqueeze(positions, [1])), FLOAT), [1]), new)
    if past is None:
        return written
    is_past = unsqueeze(cast(less(places, unsqueeze(cut(positions, 1, 0, 1), [1])), FLOAT), [1])
    return op(
        Kind.ADD, written, mul(shaping.pad(past, [(0, 0), (0, 0), (0, sub(count, size(past, 2))), (0, 0)]), is_past)
    )


@translates(MICROSOFT + "GroupQueryAttention")
def grouped_attention(node: Node) -> list[Value]:
    _refuse_inputs(node, 9, "softcap")
    count, groups, past = node["num_heads"], node["kv_num_heads"], node.optional(3)
    if node.optional(1):
        queries, keys, values = (_heads(node.input(at), own) for at, own in enumerate((count, groups, groups)))
    else:
        queries, keys, values = shaping.split(_heads(node.x, count + 2 * groups), 1, [count, groups, groups])
    batch, _, length, depth = sizes(queries)
    first = maximum(sub(add(reshape(node.input(5), [batch, 1]), 1), length), 0)
    positions, [total] = add(first, iota(length)), shaping.entries(node.input(6))
    if node["do_rotary"]:
        tables = [node.input(7), node.input(8)]
        queries, keys = (
            _rotated(each, positions, tables, bool(node["rotary_interleaved"])) for each in (queries, keys)
        )
    total = maximum(total, size(past, 2)) if past else total
    keys, values = _written(past, keys, positions, total), _written(node.optional(4), values, positions, total)
    behind = sub(unsqueeze(concatenate([positions] * (count // groups), 1), [2]), iota(total))
    is_hidden = less(behind, 0)
    if (window := node.setting("local_window_size", -1)) > 0:
        is_hidden = op(Kind.LOGICAL_OR, is_hidden, greater(behind, window - 1))
    scores = _scores(node, reshape(queries, [batch, groups, mul(length, count // groups), depth]), keys)
    mixed = _mixed(add(scores, unsqueeze(mul(cast(is_hidden, FLOAT), _HIDDEN), [1])), values)
    return [_joined(reshape(mixed, [batch, count, length, depth])), keys, values]
