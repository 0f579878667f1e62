"""The float ops that ONNX Runtime's optimizer writes, taken apart again. Its attention has a file of its own."""

import numpy as np

from service.analysis.matching import real
from service.convert.onnx import shaping
from service.convert.onnx.emit import FLOAT, INT32, add, cast, mul, op, reduced, tensor
from service.convert.onnx.node import TRANSLATIONS, Node, translates
from service.convert.onnx.ops.products import dense, matmul
from service.convert.onnx.shaping import gather, move_axis
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind

MICROSOFT = "com.microsoft."
_OF_AN_ACTIVATION = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Elu": ("alpha",)}


def standard(kind: str, node: Node, inputs: list[Value | None], **attributes: object) -> Value:
    """The first result of another op, which has the node's attributes where these give none."""
    made = TRANSLATIONS[kind](node.like(inputs, {**node.attributes, **attributes}))
    return made if isinstance(made, Value) else made[0]


def _activated(node: Node, x: Value, parameters: list[float]) -> Value:
    if not (name := node["activation"]):
        return x
    if name not in TRANSLATIONS:
        raise CannotBuild(f"it has the activation {name}")
    limits = [tensor(each, FLOAT) for each in parameters] if name == "Clip" else []
    return standard(name, node, [x, *limits], **dict(zip(_OF_AN_ACTIVATION.get(name, ()), parameters, strict=False)))


def convolved(node: Node, inputs: list[Value | None]) -> Value:
    return standard("Conv", node, inputs, group=node.setting("group", 1), auto_pad=node.setting("auto_pad", "NOTSET"))


@translates(MICROSOFT + "FusedConv")
def fused_convolution(node: Node) -> Value:
    y = add(convolved(node, list(node.inputs[:3])), node.optional(3) or 0)
    return _activated(node, y, node["activation_params"] or [])


@translates(MICROSOFT + "FusedGemm")
def fused_gemm(node: Node) -> Value:
    y = standard("Gemm", node, list(node.inputs), alpha=node.setting("alpha", 1), beta=node.setting("beta", 1))
    return _activated(node, y, [node["activation_alpha"], node["activation_beta"]])


@translates(MICROSOFT + "FusedMatMul", MICROSOFT + "TransposeMatMul")
def fused_product(node: Node) -> Value:
    def operand(x: Value, letter: str) -> Value:
        x = move_axis(x, 0, -2) if node[f"transBatch{letter}"] else x
        return move_axis(x, -1, -2) if node[f"trans{letter}"] and x.rank > 1 else x

    result: Value = mul(
        matmul(operand(node.x, "A"), operand(node.input(1), "B"), node.follows_selection), node.setting("alpha", 1)
    )
    return result


translates(MICROSOFT + "Gelu", MICROSOFT + "BiasGelu")(lambda node: op(Kind.GELU, add(node.x, node.optional(1) or 0)))
translates(MICROSOFT + "FastGelu")(lambda node: op(Kind.GELU, add(node.x, node.optional(1) or 0), approximate=True))
translates(MICROSOFT + "QuickGelu")(
    lambda node: mul(node.x, op(Kind.LOGISTIC, mul(node.x, node.setting("alpha", 1.702))))
)


def _normalized(kind: str, node: Node, inputs: list[Value | None], epsilon: float = 1e-12) -> Value:
    return standard(kind, node, inputs, axis=node.setting("axis", -1), epsilon=node.setting("epsilon", epsilon))


translates("SimplifiedLayerNormalization")(lambda node: _normalized("RMSNormalization", node, list(node.inputs), 1e-5))


def _after_a_skip(node: Node, kind: str, count: int) -> list[Value]:
    """`count` is that of the norm's own weights."""
    if node.wants(1) or node.wants(2):
        raise CannotBuild("it gives its statistics, which are for training")
    total = add(add(node.x, node.optional(2 + count) or 0), node.input(1))
    return [_normalized(kind, node, [total, *node.inputs[2 : 2 + count]]), *[total] * 3]


translates(MICROSOFT + "SkipLayerNormalization")(lambda node: _after_a_skip(node, "LayerNormalization", 2))
translates(MICROSOFT + "SkipSimplifiedLayerNormalization")(lambda node: _after_a_skip(node, "RMSNormalization", 1))


@translates(MICROSOFT + "EmbedLayerNormalization")
def embedding_norm(node: Node) -> list[Value]:
    batch, length = shaping.sizes(node.x)
    total = add(gather(node.input(2), node.x, 0), gather(node.input(3), node.optional(8) or shaping.iota(length), 0))
    if segments := node.optional(1):
        total = add(total, gather(node.input(4), segments, 0))
    mask = node.optional(7)
    lengths = (
        reduced(Kind.SUM, cast(mask, INT32), [1], keep_dims=False) if mask else shaping.broadcast_to(tensor(0), [batch])
    )
    return [_normalized("LayerNormalization", node, [total, node.input(5), node.input(6)]), lengths, total]


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(packed[..., None] >> shifts & np.uint8((1 << bits) - 1)).reshape(len(packed), -1)


@translates(MICROSOFT + "MatMulNBits")
def few_bit_product(node: Node) -> Value:
    """LiteRT's own int4 blocks have shorter scales and round the input, so these weights become floats."""
    units, depth, bits, block = node["N"], node["K"], node.setting("bits", 4), node["block_size"]
    if node.optional(4) or 8 % bits:
        raise CannotBuild("its blocks are reordered, or its bits do not fill bytes")
    blocks = -(-depth // block)
    steps = _unpacked(node.constant(1, "weights").reshape(units, -1), bits).reshape(units, blocks, block)
    zeros = node.constant(3, "zero points").reshape(units, -1) if node.optional(3) else np.full((1, 1), 1 << bits - 1)
    zeros = _unpacked(zeros, bits)[:, :blocks] if zeros.dtype == np.uint8 else zeros
    if (scales := real(node.input(2))) is None:
        raise CannotBuild("its scales must be constant")
    weights = (steps - zeros[..., None].astype(np.float32)) * scales.reshape(units, blocks, 1)
    return dense(node.x, tensor(weights.reshape(units, -1)[:, :depth], FLOAT), node.optional(5))
