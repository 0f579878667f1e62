"""Quantizing and dequantizing. LiteRT's kernels want int8, so uint8 is shifted to it inside the graph."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from service.convert.onnx import integers, shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    add,
    build,
    cast,
    clip,
    div,
    maximum,
    minimum,
    mul,
    negative,
    op,
    reduced,
    several,
    sub,
    tensor,
    where,
)
from service.convert.onnx.node import TRANSLATIONS, Node, element_type, translates
from service.convert.onnx.ops.attention import from_one_product
from service.convert.onnx.ops.convolutions import convolution
from service.convert.onnx.ops.fused import MICROSOFT, standard
from service.convert.onnx.ops.products import matmul
from service.ir import dims, shapes
from service.ir.builder import CannotBuild
from service.ir.graph import ABSENT, Value
from service.ir.kinds import Kind
from service.ir.types import DType, Quant

_SHIFTS = {DType.INT8: 0, DType.UINT8: 128}
_STEPS = 255
# Without XNNPACK, rows whose length is no multiple of 4 take a slow path.
_MORE_COLUMNS = 4
_QLINEAR: list[tuple[str, int, dict[str, object]]] = [
    *((kind, 2, {}) for kind in ("Add", "Mul")),
    *((kind, 1, {}) for kind in ("Sigmoid", "GlobalAveragePool")),
    ("LeakyRelu", 1, {"alpha": 0.01}),
    ("Softmax", 1, {"axis": -1}),
    ("AveragePool", 1, {"auto_pad": "NOTSET"}),
]
"""ONNX Runtime has these on integers too. Each has the number of its operands, and its defaults."""


def _dequantize(value: Value) -> Value:
    return build.op(Kind.DEQUANTIZE, value, like=Value(FLOAT))


def _spread(node: Node, x: Value, given: Value, axis: int) -> Value:
    """A scale or a zero point, shaped to broadcast."""
    if given.is_static and given.size == 1:
        return shaping.reshape(given, [])
    if block := node["block_size"]:
        [length] = shaping.fixed([x.shape[axis]], "with blocks, its sizes")
        return shaping.gather(given, np.arange(length) // block, axis)
    return shaping.along(given, shapes.from_front(axis, x.rank), x.rank) if given.rank == 1 else given


def _int8_type(dtype: DType, scale: Value, zero: Value, axis: int = 0) -> Value | None:
    """The type in which LiteRT holds such numbers, if it has one."""
    if dtype not in _SHIFTS or scale.data is None or zero.data is None or scale.rank > 1 or np.any(scale.data <= 0):
        return None
    return Value(DType.INT8, quant=Quant.of(scale.data, zero.data.ravel().astype(int) - _SHIFTS[dtype], axis))


def _stored(node: Node, x: Value, scale: Value, zero: Value, axis: int) -> Value:
    dtype = zero.dtype
    if dtype.numpy is None or dtype.is_float:
        raise CannotBuild(f"LiteRT cannot quantize to {dtype.label}")
    steps = add(op(Kind.ROUND, div(x, _spread(node, x, scale, axis))), cast(_spread(node, x, zero, axis), FLOAT))
    plain = cast(clip(steps, np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max), dtype)
    if scale.size == 1 and plain.buffer is None and (like := _int8_type(dtype, scale, zero)):
        node.shared.on_integers[plain] = integers.quantized(x, like)
    return plain


def _real(node: Node, x: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    zero = zero or tensor(0, x.dtype)
    like = _int8_type(x.dtype, scale, zero, axis % max(x.rank, 1)) if not node["block_size"] else None
    if like and like.quant and x.data is not None:
        return _dequantize(_weights(x.data.astype(int) - _SHIFTS[x.dtype], like.quant))
    twin = node.shared.on_integers.get(x)
    if like and twin and twin.same_elements(like):
        return _dequantize(twin)
    steps = sub(cast(x, FLOAT), cast(_spread(node, x, zero, axis), FLOAT))
    real: Value = mul(steps, _spread(node, x, scale, axis))
    return _dequantize(integers.quantized(real, like)) if like and scale.size == 1 else real


def _weights(steps: np.ndarray, quant: Quant) -> Value:
    """Without a zero point if they fit so, as integer layers want them."""
    centred = Quant.of(np.ones(len(quant.scales)), quant.zero_points, quant.axis).real(steps)
    if np.abs(centred).max(initial=0) <= 127:
        return build.constant(centred, DType.INT8, Quant.of(quant.scales, 0, quant.axis))
    return build.constant(steps, DType.INT8, quant)


@translates("QuantizeLinear")
def quantize(node: Node) -> Value:
    zero = node.optional(2) or tensor(0, element_type(node["output_dtype"] or 2))
    return _stored(node, cast(node.x, FLOAT), node.input(1), zero, node["axis"] or 0)


@translates("DequantizeLinear")
def dequantize(node: Node) -> Value:
    return _real(node, node.x, node.input(1), node.optional(2), node["axis"] or 0)


def _convolved(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return convolution(node.like([x, weights, bias], node.attributes))


@translates("QLinearConv")
def quantized_convolution(node: Node) -> Value:
    x = _real(node, node.x, node.input(1), node.input(2), 1)
    weights = _real(node, node.input(3), node.input(4), node.input(5), 0)
    bias = node.optional(8) and mul(cast(node.input(8), FLOAT), mul(node.input(4), node.input(1)))
    return _stored(node, _convolved(node, x, weights, bias), node.input(6), node.input(7), 1)


@translates("QLinearMatMul")
def quantized_product(node: Node) -> Value:
    a = _real(node, node.x, node.input(1), node.input(2), -2)
    b = _real(node, node.input(3), node.input(4), node.input(5), -1)
    return _stored(node, matmul(a, b), node.input(6), node.input(7), -2)


def _dynamically(x: Value) -> list[Value]:
    """The steps, their scale and their zero point, all as floats."""
    everything = range(x.rank)
    low = minimum(reduced(Kind.REDUCE_MIN, x, everything), 0)
    width = sub(maximum(reduced(Kind.REDUCE_MAX, x, everything), 0), low)
    # It is 1 for a tensor of zeros. A SELECT would split XNNPACK's work.
    is_flat = sub(1, op(Kind.CEIL, minimum(width, 1)))
    scale = add(div(width, _STEPS), is_flat)
    zero = op(Kind.ROUND, div(negative(low), scale))
    return [
        clip(add(op(Kind.ROUND, div(x, scale)), zero), 0, _STEPS),
        *(shaping.reshape(each, []) for each in (scale, zero)),
    ]


@translates("DynamicQuantizeLinear")
def quantize_dynamically(node: Node) -> list[Value]:
    steps, scale, zero = _dynamically(node.x)
    return [_as_integers(node, steps, DType.UINT8), scale, _as_integers(node, zero, DType.UINT8)]


def _as_integers(node: Node, floats: Value, dtype: DType) -> Value:
    node.shared.as_floats[made := cast(floats, dtype)] = floats
    return made


def _as_floats(node: Node, integers: Value) -> Value:
    return node.shared.as_floats.get(integers) or cast(integers, FLOAT)


def _centred(node: Node, x: Value, zero: Value | None, axis: int) -> Value:
    if x.data is not None:
        return _real(node, x, tensor(np.ones(zero.size if zero and zero.is_static else 1), FLOAT), zero, axis)
    result: Value = sub(_as_floats(node, x), _spread(node, x, _as_floats(node, zero), axis) if zero else 0)
    return result


def _integer_product(node: Node, steps: Value, zero: Value | int, lowest: int, weights: Value) -> Value:
    """(steps - zero) times the weights, exactly, for 8-bit steps from `lowest` on that are held as floats.

    LiteRT's hybrid kernel rounds each row to 256 steps between its extremes. More columns, whose weights are zero,
    give every row the same extremes, so that this rounding changes nothing.
    """
    stored = weights.producer.input if weights.made_by(Kind.DEQUANTIZE) and weights.producer else weights
    is_plain = (
        stored.rank == 2
        and stored.quant
        and not any(stored.quant.zero_points)
        and dims.product(tensor(zero).shape) == 1
    )
    if stored.data is None or not is_plain or stored.data.min() < -127 or not node.shared.is_for_a_cpu:
        return op(Kind.ROUND, matmul(sub(steps, zero), weights))
    ends = add(mul(shaping.cut(steps, -1, 0, 1), 0), [lowest, lowest + _STEPS] * (_MORE_COLUMNS // 2))
    matrix = build.constant(
        np.pad(stored.data.T, [(0, 0), (0, _MORE_COLUMNS)]), DType.INT8, Quant.of(np.ones(stored.data.shape[1]))
    )
    operands = [sub(shaping.concatenate([steps, ends], -1), zero), matrix, ABSENT]
    options = {"keep_num_dims": steps.rank != 2, "asymmetric_quantize_inputs": True}
    return several(Kind.FULLY_CONNECTED, operands, [Value(FLOAT)], **options)[0]


def _product_of_integers(node: Node, a: Value, b: Value, zeros: Sequence[Value | None]) -> Value:
    """As floats. Sums beyond 2**24 are rounded, to seven digits."""
    zero = _spread(node, a, _as_floats(node, zeros[0]), -2) if zeros[0] else 0
    return _integer_product(node, _as_floats(node, a), zero, _SHIFTS[a.dtype] - 128, _centred(node, b, zeros[1], -1))


@translates("MatMulInteger")
def integer_product(node: Node) -> Value:
    return _as_integers(
        node, _product_of_integers(node, node.x, node.input(1), [node.optional(2), node.optional(3)]), INT32
    )


@translates("ConvInteger")
def integer_convolution(node: Node) -> Value:
    x, weights = _centred(node, node.x, node.optional(2), 1), _centred(node, node.input(1), node.optional(3), 0)
    return _as_integers(node, op(Kind.ROUND, _convolved(node, x, weights)), INT32)


@translates(MICROSOFT + "MatMulIntegerToFloat")
def scaled_product(node: Node) -> Value:
    sums = _product_of_integers(node, node.x, node.input(1), [node.optional(4), node.optional(5)])
    result: Value = add(mul(sums, mul(node.input(2), node.input(3))), node.optional(6) or 0)
    return result


@translates(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_product(node: Node) -> Value:
    steps, scale, zero = _dynamically(node.x)
    sums = _integer_product(node, steps, zero, 0, _centred(node, node.input(1), node.optional(3), -1))
    result: Value = add(mul(sums, mul(scale, node.input(2))), node.optional(4) or 0)
    return result


@translates(MICROSOFT + "QAttention")
def quantized_attention(node: Node) -> list[Value]:
    sums = _product_of_integers(node, node.x, node.input(1), [node.optional(6), node.optional(7)])
    joined = add(mul(sums, mul(node.input(3), node.input(4))), node.input(2))
    return from_one_product(node, joined, node.optional(5), node.optional(8), None)


def _operand(node: Node, index: int, axis: int = 0) -> Value:
    """The input at this index, with the scale and the zero point that follow it."""
    return _real(node, node.input(index), node.input(index + 1), node.optional(index + 2), axis)


def _result(node: Node, y: Value, index: int, like: Value) -> Value:
    return _stored(node, y, node.input(index), node.optional(index + 1) or tensor(0, like.dtype), 0)


def _between_roundings(kind: str, count: int, defaults: dict[str, object], node: Node) -> Value:
    operands = [_operand(node, 3 * index) for index in range(count)]
    operands = [shaping.move_axis(each, -1, 1) for each in operands] if node["channels_last"] else operands
    y = standard(kind, node, list(operands), **defaults | dict(node.attributes))
    return _result(node, shaping.move_axis(y, 1, -1) if node["channels_last"] else y, 3 * count, node.x)


for _kind, _count, _defaults in _QLINEAR:
    TRANSLATIONS[f"{MICROSOFT}QLinear{_kind}"] = partial(_between_roundings, _kind, _count, _defaults)
TRANSLATIONS[MICROSOFT + "QuantizeLinear"], TRANSLATIONS[MICROSOFT + "DequantizeLinear"] = quantize, dequantize


@translates(MICROSOFT + "QLinearConcat")
def quantized_concatenation(node: Node) -> Value:
    parts = [_operand(node, index) for index in range(2, len(node.inputs), 3)]
    return _result(node, shaping.concatenate(parts, node["axis"]), 0, node.input(2))


@translates(MICROSOFT + "QLinearWhere")
def quantized_choice(node: Node) -> Value:
    return _result(node, where(node.x, _operand(node, 1), _operand(node, 4)), 7, node.input(1))


@translates(MICROSOFT + "QGemm")
def quantized_gemm(node: Node) -> Value:
    a, b, alpha = _operand(node, 0), _operand(node, 3, 0 if node["transB"] else 1), node.setting("alpha", 1)
    bias = node.optional(6) and mul(cast(node.input(6), FLOAT), mul(node.input(4), node.input(1)))
    y = standard("Gemm", node, [a, b, bias], alpha=alpha, beta=alpha)
    return _result(node, y, 7, node.x) if node.optional(7) else y
