"""The same ONNX model with the noise that LiteRT's side of a comparison gets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from service.convert.onnx import loading
from service.verify import noise


def fix_noise(model: onnx.ModelProto) -> None:
    for graph in reversed(list(loading.graphs(model.graph))):
        nodes = [each for node in graph.node for each in (_table(node) if loading.draws(node) else [node])]
        del graph.node[:]
        graph.node.extend(nodes)


def _table(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    own = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if "Normal" in node.op_type:
        table = noise.table(is_normal=True) * own.get("scale", 1) + own.get("mean", 0)
    else:
        table = noise.table(is_normal=False) * (own.get("high", 1) - own.get("low", 0)) + own.get("low", 0)

    def step(kind: str, inputs: str, output: str, **attributes: Any) -> onnx.NodeProto:
        names = [f"{node.output[0]}/noise/{name}" for name in (*inputs.split(), output)]
        return helper.make_node(kind, names[:-1], names[-1:], **attributes)

    constants = {"table": table, "zero": 0, "one": 1, "length": len(table)} | (
        {} if node.input else {"shape": own["shape"]}
    )
    yield from (
        step("Constant", "", name, value=numpy_helper.from_array(np.asarray(data))) for name, data in constants.items()
    )
    if node.input:
        yield helper.make_node("Shape", node.input, [f"{node.output[0]}/noise/shape"])
    yield step("ReduceProd", "shape", "count", keepdims=0)
    yield step("Range", "zero count one", "turns")
    yield step("Mod", "turns length", "places")
    yield step("Gather", "table places", "flat")
    yield step("Reshape", "flat shape", "drawn")
    yield helper.make_node(
        "Cast", [f"{node.output[0]}/noise/drawn"], node.output, to=own.get("dtype", onnx.TensorProto.FLOAT)
    )
