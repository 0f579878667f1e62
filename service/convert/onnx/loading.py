"""Reading an ONNX file into the form that the translations know, with ONNX's own tools."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert, InvalidModel

STANDARD = ("", "ai.onnx")
OLDEST_TRANSLATED = 13
"""Before this opset, Softmax and several others meant something else."""
_DEEPEST_FUNCTION = 8
_ROUNDING_OPS = re.compile("^(QuantizeLinear|QLinear|QGemm|QAttention|DynamicQuantize|MatMulNBits)")
_TOOL_ERRORS = (
    RuntimeError,
    onnx.version_converter.ConvertError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those of its subgraphs too."""
    for node in graph.node:
        yield node
        for attribute in (each for each in node.attribute if each.HasField("g")):
            yield from nodes(attribute.g)


def opset_of(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in STANDARD), default=OLDEST_TRANSLATED)


def kind_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def draws(node: onnx.NodeProto) -> bool:
    return kind_of(node).startswith("Random")


def schema_of(node: onnx.NodeProto, opset: int) -> Any:
    """ONNX Runtime writes some ops into files of an opset that does not have them yet."""
    domain = "" if node.domain in STANDARD else node.domain
    if not domain and onnx.defs.has(node.op_type, opset):
        return onnx.defs.get_schema(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, domain=domain) if onnx.defs.has(node.op_type, domain) else None


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    yield from (each.g for node in nodes(graph) for each in node.attribute if each.HasField("g"))


class Traits(NamedTuple):
    rounds: bool
    """Whether the model rounds to integers or to float16 on its way, so that small differences grow."""
    is_random: bool

    @staticmethod
    def of(model: onnx.ModelProto) -> "Traits":
        kinds = {node.op_type for node in nodes(model.graph)}
        types = [each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)]
        has_halves = onnx.TensorProto.FLOAT16 in (*types, *(each.data_type for each in model.graph.initializer))
        return Traits(has_halves or any(map(_ROUNDING_OPS.search, kinds)), any(map(draws, nodes(model.graph))))


def parse(path: Path) -> onnx.ModelProto:
    """Weights in external data stay there."""
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise InvalidModel(f"The file is not a readable ONNX model. It may be cut short ({error}).") from error
    if not model.graph.output:
        raise InvalidModel("The ONNX model has no outputs. It may be cut short.")
    if not model.opset_import:
        raise InvalidModel("The ONNX model names no opset. It may be cut short.")
    # Protobuf gives bytes for text that it cannot decode.
    tensors: Iterator[object] = (name for node in nodes(model.graph) for name in (*node.input, *node.output))
    if name := next((each for each in tensors if isinstance(each, bytes)), None):
        raise InvalidModel(f"The tensor name {name!r} is not UTF-8, as ONNX requires. The file may be damaged.")
    if opset_of(model) > (newest := onnx.defs.onnx_opset_version()):
        raise CannotConvert(
            f"The model has opset {opset_of(model)}, and the installed onnx knows {newest}. Upgrade it."
        )
    return model


def load(path: Path) -> onnx.ModelProto:
    """In an opset that the translations know, and with its functions inlined."""
    model = parse(path)
    try:
        flat = onnx.inliner.inline_local_functions(model) if model.functions else model
        return _with_functions_inlined(_in_a_known_opset(flat))
    except _TOOL_ERRORS as error:
        raise CannotConvert(f"ONNX's own tools fail on this model: {str(error).rpartition('failed: ')[2]}") from error


def _in_a_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    is_old = opset_of(model) < OLDEST_TRANSLATED
    return onnx.version_converter.convert_version(model, OLDEST_TRANSLATED) if is_old else model


def _with_functions_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX defines many ops by others. Some definitions depend on types, so those are inferred first."""
    opset = opset_of(model)
    for _ in range(_DEEPEST_FUNCTION):
        kinds = {node.op_type for node in nodes(model.graph) if node.domain in STANDARD} - TRANSLATIONS.keys()
        schemas: list[Any] = [onnx.defs.get_schema(kind, opset) for kind in kinds if onnx.defs.has(kind, opset)]
        defined = [("", each.name) for each in schemas if each.has_function or each.has_context_dependent_function]
        if not defined:
            break
        typed = onnx.shape_inference.infer_shapes(model)
        model = onnx.inliner.inline_selected_functions(typed, defined, inline_schema_functions=True)
    return model
