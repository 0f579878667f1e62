"""Quantizing and dequantizing. LiteRT's kernels want int8, so uint8 is shifted to it inside the graph."""

from collections.abc import Callable

import numpy as np

from service.convert.onnx import integers, shaping
from service.convert.onnx.emit import FLOAT, INT32, add, build, cast, clip, div, mul, op, sub, tensor
from service.convert.onnx.node import Node, element_type, translates
from service.convert.onnx.ops.convolutions import convolution
from service.convert.onnx.ops.products import matmul
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import DType, Quant

_SHIFTS = {DType.INT8: 0, DType.UINT8: 128}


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
        node.on_integers[plain] = integers.quantized(x, like)
    return plain


def _real(node: Node, x: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    zero = zero or tensor(0, x.dtype)
    like = _int8_type(x.dtype, scale, zero, axis % max(x.rank, 1)) if not node["block_size"] else None
    if like and like.quant and x.data is not None:
        return _dequantize(_weights(x.data.astype(int) - _SHIFTS[x.dtype], like.quant))
    twin = node.on_integers.get(x)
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


def _in_float(compute: Callable[[Value, Value], Value], node: Node, axes: tuple[int, int]) -> Value:
    """Sums beyond 2**24 are rounded, to seven digits."""

    def steps(index: int) -> Value:
        zero = node.optional(index + 2)
        ones = tensor(np.ones(zero.size if zero and zero.is_static else 1), FLOAT)
        return _real(node, node.input(index), ones, zero, axes[index])

    return cast(op(Kind.ROUND, compute(steps(0), steps(1))), INT32)


translates("MatMulInteger")(lambda node: _in_float(matmul, node, (-2, -1)))
translates("ConvInteger")(lambda node: _in_float(lambda x, weights: _convolved(node, x, weights), node, (1, 0)))
