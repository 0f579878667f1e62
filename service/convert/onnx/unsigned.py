"""The same ONNX model with its integer products in uint8.

On x86 without VNNI, ONNX Runtime sums pairs of uint8 by int8 products in 16 bits, which overflow. Its kernels for two
uint8 operands do not. Adding 128 to an operand and to its zero point changes no result.
"""

from collections.abc import Collection, Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from service.convert.onnx import loading

# The places of each operand and of its zero point.
_OPERANDS = {
    "QLinearConv": ((0, 2), (3, 5)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "ConvInteger": ((0, 2), (1, 3)),
    "MatMulInteger": ((0, 2), (1, 3)),
}
_RESULT_ZERO_POINT = 7
_SHIFT = 128


def has_products(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _OPERANDS for node in loading.nodes(model.graph))


def make_unsigned(model: onnx.ModelProto) -> None:
    signed = set()
    for graph in loading.graphs(onnx.shape_inference.infer_shapes(model).graph):
        typed = (*graph.input, *graph.value_info, *graph.output)
        signed |= {each.name for each in typed if each.type.tensor_type.elem_type == TensorProto.INT8}
        signed |= {each.name for each in graph.initializer if each.data_type == TensorProto.INT8}
    for graph in reversed(list(loading.graphs(model.graph))):
        nodes = [each for node in graph.node for each in _unsigned(node, signed)]
        del graph.node[:]
        graph.node.extend(nodes)


def _unsigned(node: onnx.NodeProto, signed: Collection[str]) -> Iterator[onnx.NodeProto]:
    if node.op_type not in _OPERANDS:
        yield node
        return
    result, places = (
        node.output[0],
        [at for pair in _OPERANDS[node.op_type] if node.input[pair[0]] in signed for at in pair],
    )
    is_result_signed = len(node.input) > _RESULT_ZERO_POINT and node.input[_RESULT_ZERO_POINT] in signed
    for place in places + [_RESULT_ZERO_POINT] * is_result_signed:
        node.input.extend([""] * (place + 1 - len(node.input)))
        given, node.input[place] = node.input[place], f"{result}/unsigned_{place}"
        if given:
            yield from _shifted(given, node.input[place], _SHIFT, TensorProto.UINT8)
        else:
            yield _constant(node.input[place], np.uint8(_SHIFT))
    if is_result_signed:
        node.output[0] = f"{result}/unsigned"
    yield node
    if is_result_signed:
        yield from _shifted(node.output[0], result, -_SHIFT, TensorProto.INT8)


def _shifted(source: str, result: str, shift: int, dtype: int) -> Iterator[onnx.NodeProto]:
    wide, step, moved = (f"{result}/{name}" for name in ("wide", "shift", "shifted"))
    yield helper.make_node("Cast", [source], [wide], to=TensorProto.INT32)
    yield _constant(step, np.int32(shift))
    yield helper.make_node("Add", [wide, step], [moved])
    yield helper.make_node("Cast", [moved], [result], to=dtype)


def _constant(name: str, number: np.integer) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(number)))
