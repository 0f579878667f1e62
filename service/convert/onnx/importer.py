"""Walking an ONNX graph, and finishing the model that its translations make."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from api_schemas import InspectOptions
from service.analysis.subgraphs import assembled
from service.convert.onnx import control, loading
from service.convert.onnx.emit import FLOAT, build, cast
from service.convert.onnx.node import Node, element_type, working_type
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert, InvalidModel, InvalidOption, UnsafeGraph
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Declared, Graph, Model, Signature, Value, reachable
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.pin import parse_shapes
from service.ir.releases import LATEST
from service.ir.shapes import ShapeError, Unknown
from service.ir.text import printable
from service.ir.types import Buffer, DType
from service.rewrite import Context, driver
from service.rules.lower.flex import flex_function, flex_gelu
from service.rules.simplify.cleanup import dead_code

_Scope = MutableMapping[str, Value | None]
"""A name stands for None if the node that makes it, or one before that, could not be translated."""
_LEAST_KEPT_HALF = 256
_MOST_NAMED = 5


class _Skipped(Exception):
    """A node reads what another could not make."""


def title(node: onnx.NodeProto) -> str:
    return repr(printable(node.name or next(iter(node.output), "")))


def graph_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old files list their weights as inputs too."""
    weights = {each.name for each in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


class _Walk:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self._opset, self._folder = loading.opset_of(model), folder
        self._on_integers: dict[Value, Value] = {}
        self.refused: dict[tuple[str, str], dict[str, None]] = {}
        """The names of the nodes that were not translated, by op type and reason."""

    def refuse(self, node: onnx.NodeProto, reason: str) -> None:
        kind = node.op_type if node.domain in loading.STANDARD else f"{node.domain}.{node.op_type}"
        self.refused.setdefault((printable(kind), reason), {})[title(node)] = None

    def constant(self, tensor: onnx.TensorProto) -> Value:
        name, dtype = printable(tensor.name), working_type(tensor.data_type)
        try:
            array = onnx.numpy_helper.to_array(tensor, str(self._folder))
        except onnx.checker.ValidationError as error:
            raise UnsafeGraph(f"The weights {name!r} are not in a file of the model's folder.") from error
        except (ValueError, TypeError) as error:
            raise InvalidModel(f"The weights {name!r} are damaged: {error}.") from error
        if array.dtype == np.float16 and array.size >= _LEAST_KEPT_HALF:
            return build.op(Kind.DEQUANTIZE, build.constant(array), like=Value(FLOAT))
        return build.constant(array, dtype)

    def graph(self, graph: onnx.GraphProto, outer: _Scope, inputs: Sequence[Value]) -> list[Value]:
        scope = self.scope_after(graph, outer, inputs)
        return [self._read(scope, each.name) for each in graph.output]

    def scope_after(self, graph: onnx.GraphProto, outer: _Scope, inputs: Sequence[Value]) -> _Scope:
        scope: _Scope = ChainMap(dict(zip((each.name for each in graph_inputs(graph)), inputs, strict=True)), outer)
        for tensor in graph.initializer:
            try:
                scope[tensor.name] = weights = self.constant(tensor)
                weights.name = tensor.name
            except CannotBuild as error:
                scope[tensor.name] = None
                self.refused.setdefault(("The weights", error.reason), {})[repr(printable(tensor.name))] = None
        for node in graph.node:
            results = self._translated(node, scope)
            scope.update(dict.fromkeys(node.output))
            for name, value in zip(node.output, results, strict=False):
                scope[name] = value
                if value.producer and not value.name:
                    value.name = name
        return scope

    @staticmethod
    def _read(scope: _Scope, name: str) -> Value:
        if name not in scope:
            raise InvalidModel(f"The ONNX graph reads {printable(name)!r} before any node has made it.")
        if (value := scope[name]) is None:
            raise _Skipped
        return value

    def _translated(self, node: onnx.NodeProto, scope: _Scope) -> Sequence[Value]:
        """A node that is refused, or reads one that is, has no results."""
        if not _is_known(node, self._opset):
            return ()
        try:
            inputs = [self._read(scope, name) if name else None for name in node.input]
            given = Node(inputs, self._attributes(node, scope), node.output, self._opset, self._on_integers)
            made = TRANSLATIONS[node.op_type](given)
            return [made] if isinstance(made, Value) else made
        except _Skipped:
            pass
        except CannotBuild as error:
            self.refuse(node, error.reason)
        except (ShapeError, Unknown, ArithmeticError, LookupError, TypeError, ValueError) as error:
            self.refuse(node, f"its inputs and attributes do not fit together: {error}")
        return ()

    def _attributes(self, node: onnx.NodeProto, scope: _Scope) -> dict[str, Any]:
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]

        def plain(given: Any) -> Any:
            if isinstance(given, onnx.GraphProto):
                return partial(self.graph, given, scope)
            if isinstance(given, list):
                return list(map(plain, given))
            if isinstance(given, onnx.TensorProto):
                return self.constant(given)
            return given.decode(errors="replace") if isinstance(given, bytes) else given

        return {each.name: plain(onnx.helper.get_attribute_value(each)) for each in (*defaults, *node.attribute)}


def _is_known(node: onnx.NodeProto, opset: int) -> bool:
    return node.domain in loading.STANDARD and node.op_type in TRANSLATIONS and onnx.defs.has(node.op_type, opset)


def _input(info: onnx.ValueInfoProto, options: InspectOptions, is_only: bool) -> Value:
    """With the sizes that the request fixes. The file still marks those as dynamic, so that the report names them."""
    name, described = printable(info.name), info.type.tensor_type
    shapes = parse_shapes(options.shape)
    asked = shapes.get(info.name, shapes.get("") if is_only else None)
    if not info.type.HasField("tensor_type"):
        raise CannotConvert(f"The input {name!r} is no tensor, and LiteRT has no sequences, maps or optional values.")
    if not described.HasField("shape") and asked is None:
        raise InvalidOption(f"The input {name!r} has no rank. Give its sizes with shape={name}:SIZES.")
    own = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in described.shape.dim]
    signature = tuple(max(size, -1) for size in own) if described.HasField("shape") else (-1,) * len(asked or ())
    shape = tuple(dims.unknown() if size < 0 else size for size in signature)
    if asked is not None and not dims.may_be_equal(asked, shape):
        raise InvalidOption(
            f"shape gives {dims.shape_text(asked)} for the input {name!r}, which is {dims.shape_text(shape)}."
        )
    stored = asked or dims.example(shape)
    try:
        value = Value(element_type(described.elem_type), stored if asked or options.static else shape, name=info.name)
    except CannotBuild as error:
        raise CannotConvert(f"The input {name!r} has no form here: {error.reason}.") from error
    value.declared = Declared(stored, signature if -1 in signature else ())
    return value


def _refusal(refused: Mapping[tuple[str, str], Mapping[str, None]]) -> CannotConvert:
    def line(kind: str, reason: str, names: list[str]) -> str:
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        return f"{kind} ({', '.join(names[:_MOST_NAMED])}{more}){reason and f': {reason}'}"

    listed = "; ".join(line(*key, list(names)) for key, names in refused.items())
    return CannotConvert(f"These parts of the ONNX model have no faithful form in LiteRT: {listed}.")


def to_model(source: onnx.ModelProto, folder: Path, options: InspectOptions, every_tensor: bool = False) -> Model:
    """`folder` has its external data. With `every_tensor`, the outputs are all that the main graph's nodes compute."""
    walk, graph = _Walk(source, folder), source.graph
    for node in (node for node in loading.nodes(graph) if not _is_known(node, loading.opset_of(source))):
        walk.refuse(node, "")
    listed = graph_inputs(graph)
    inputs = [_input(each, options, len(listed) == 1) for each in listed]
    widened = [cast(value, FLOAT) if value.dtype is DType.FLOAT16 else value for value in inputs]
    scope = walk.scope_after(graph, {}, widened)
    if walk.refused:
        raise _refusal(walk.refused)
    if every_tensor:
        names = [name for node in graph.node for name in node.output if name]
        named = {name: value for name in names if (value := scope[name]) and value.producer}
    else:
        named = {each.name: _output(each, scope) for each in graph.output}
    return _finished(inputs, named)


def _output(info: onnx.ValueInfoProto, scope: _Scope) -> Value:
    value = scope.get(info.name)
    if value is None:
        raise InvalidModel(f"No node of the ONNX graph makes its output {printable(info.name)!r}.")
    return cast(value, DType.FLOAT16) if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 else value


def _finished(inputs: list[Value], named: dict[str, Value]) -> Model:
    outputs = control.with_own_tensors(list(named.values()))
    for name, value in zip(named, outputs, strict=True):
        value.name = name
    main = assembled(Graph("main"), inputs, outputs)
    sides = ([(value.name, value) for value in side] for side in (inputs, outputs))
    model = Model(reachable([main]), [Signature("serving_default", main, *sides)], edited=True)
    model.metadata = [("min_runtime_version", Buffer(bytes(16)))]
    model.assumed = {value: value.shape for value in inputs}
    for graph in model.graphs:
        graph.id, model.next_graph_id = model.next_graph_id, model.next_graph_id + 1
        for op in graph.ops:
            op.id, op.is_clone = model.new_id(), False
        for value in graph.values():
            value.id = model.new_id()
            value.name = value.name or _made_up_name(value)
    infer(model)
    driver.run(model, [[flex_gelu], [flex_function], [dead_code]], Context(runtime=LATEST))
    return model


def _made_up_name(value: Value) -> str:
    """A translation's inner tensor is named after the node's result, which lies a few ops behind it."""
    after = value
    while not after.name and after.users and value.producer:
        after = next(iter(after.users)).output
    return f"{after.name or 'constant'};{value.id}"
