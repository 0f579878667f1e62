"""The options `inputs` and `outputs` on an ONNX graph. What they cut off then needs no translation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from service.convert.onnx import loading
from service.convert.onnx.node import element_type
from service.errors import InvalidOption
from service.interface import fix
from service.interface.names import no_such_tensor
from service.ir import dims


def cut_file(path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> Path:
    """The part, beside the file and with the same external data."""
    model = loading.parse(path)
    graph = model.graph
    known = [*(each.name for each in graph.input), *(name for node in graph.node for name in node.output if name)]
    for option, names in (("inputs", inputs), ("outputs", outputs)):
        for name in (name for name in names if name not in known):
            raise no_such_tensor(option, name, known)
    typed = onnx.shape_inference.infer_shapes(model).graph
    described = {each.name: each for each in (*typed.value_info, *typed.output, *typed.input)}
    ends = [described.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs)] or list(
        graph.output
    )
    needed, nodes = {each.name for each in ends}, []
    for node in reversed(graph.node):
        if any(name in needed and name not in inputs for name in node.output):
            node.output[:] = [f"{name}_unread" if name in inputs else name for name in node.output]
            nodes.append(node)
            needed.update(_read_by(node))
    for name in inputs:
        if name not in needed:
            raise InvalidOption(f"inputs names {name!r}, which no output needs. Leave it out.")
        if name not in described:
            raise InvalidOption(f"inputs names {name!r}, whose type ONNX cannot infer. Cut before or behind it.")
    starts = dict.fromkeys([*(each.name for each in graph.input if each.name in needed), *inputs])
    weights = [each for each in graph.initializer if each.name in needed and each.name not in inputs]
    graph.CopyFrom(onnx.helper.make_graph(nodes[::-1], graph.name, [described[name] for name in starts], ends, weights))
    onnx.save_model(model, made := path.with_name(f"{path.name}.cut.onnx"))
    return made


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    """A branch or a loop's body also reads tensors of the graph around it."""
    yield from node.input
    for body in (each.g for each in node.attribute if each.HasField("g")):
        yield from (name for inner in body.node for name in _read_by(inner))
        yield from (each.name for each in body.output)


def with_fixed_inputs(path: Path, entries: Sequence[str]) -> Path:
    """The model with these inputs as weights, beside the file."""
    model = loading.parse(path)
    inputs = {each.name: each for each in model.graph.input}
    for entry in entries:
        if (name := entry.rpartition(":")[0]) not in inputs:
            raise no_such_tensor("fix", name, list(inputs))
        described = inputs[name].type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else dims.unknown() for dim in described.shape.dim]
        data = fix.contents(entry, shape, element_type(described.elem_type).numpy)
        for earlier in [each for each in model.graph.initializer if each.name == name]:
            model.graph.initializer.remove(earlier)
        model.graph.input.remove(inputs.pop(name))
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(data))
        )
    onnx.save_model(model, made := path.with_name(f"{path.name}.fixed.onnx"))
    return made
