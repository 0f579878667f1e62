"""Translating the nodes of an ONNX graph in order, and keeping those that were refused."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from service.convert.onnx import loading, selections
from service.convert.onnx.emit import FLOAT, build
from service.convert.onnx.node import Misfit, Node, Shared, Tensors, working_type
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import InvalidModel, UnsafeGraph
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.text import printable

Scope = MutableMapping[str, Value | None]
"""A name stands for None if the node that makes it, or one before that, could not be translated."""
_LEAST_KEPT_HALF = 256
_MOST_NAMED = 5
_CUT = "If the app can do that step itself, cut the model there with outputs= or inputs=."
_CURES = {
    "com.microsoft.nchwc": "Have ONNX Runtime save the model with ORT_ENABLE_EXTENDED, which suits any processor.",
    "ai.onnx.ml.ZipMap": "Name the label and the probabilities before it in outputs=, or export with zipmap=False.",
    "If": "If an input chooses the branch, give it a value with fix=NAME:VALUE.",
}


class _Skipped(Exception):
    """A node reads what another could not make."""


def title(node: onnx.NodeProto) -> str:
    return repr(printable(node.name or next(iter(node.output), "")))


def graph_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old files list their weights as inputs too."""
    weights = {each.name for each in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


class Walk:
    def __init__(self, model: onnx.ModelProto, folder: Path, shared: Shared) -> None:
        self._opset, self._folder, self._shared = loading.opset_of(model), folder, shared
        self._misfits: set[str] = set()
        self._selected: set[Value] = set()
        self.refused: dict[tuple[str, str], dict[str, None]] = {}
        """The names of the nodes that were not translated, by op type and reason."""

    def refusal(self) -> str:
        def line(kind: str, reason: str, names: list[str]) -> str:
            more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
            return f"{kind} ({', '.join(names[:_MOST_NAMED])}{more}){reason and f': {reason}'}"

        listed = "; ".join(line(*key, list(names)) for key, names in self.refused.items())
        cures = dict.fromkeys(_CURES.get(kind.rpartition(".")[0], _CURES.get(kind, _CUT)) for kind, _ in self.refused)
        return f"These parts of the ONNX model have no faithful form in LiteRT: {listed}. {' '.join(cures)}"

    def _refuse(self, node: onnx.NodeProto, reason: str) -> None:
        self.refused.setdefault((printable(loading.kind_of(node)), reason), {})[title(node)] = None

    def _constant(self, tensor: onnx.TensorProto) -> Value:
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

    def _subgraph(self, graph: onnx.GraphProto, outer: Scope, inputs: Sequence[Value]) -> list[Value]:
        """Raises `Misfit` if all that is wrong with it would be so on ONNX Runtime. Its caller may do without it."""
        earlier, self.refused = self.refused, {}
        try:
            scope = self.scope_after(graph, outer, inputs)
        finally:
            own, self.refused = self.refused, earlier
        if own and all(reason in self._misfits for _, reason in own):
            (kind, reason), names = next(iter(own.items()))
            raise Misfit(f"in its {kind} {next(iter(names))}, {reason}")
        for key, names in own.items():
            self.refused.setdefault(key, {}).update(names)
        return [self._read(scope, each.name) for each in graph.output]

    def scope_after(self, graph: onnx.GraphProto, outer: Scope, inputs: Sequence[Value]) -> Scope:
        scope: Scope = ChainMap(dict(zip((each.name for each in graph_inputs(graph)), inputs, strict=True)), outer)
        for tensor in graph.initializer:
            try:
                scope[tensor.name] = weights = self._constant(tensor)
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
    def _read(scope: Scope, name: str) -> Value:
        if name not in scope:
            raise InvalidModel(f"The ONNX graph reads {printable(name)!r} before any node has made it.")
        if (value := scope[name]) is None:
            raise _Skipped
        return value

    def _translated(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Value]:
        """A node that is refused, or reads one that is, has no results."""
        if loading.kind_of(node) not in TRANSLATIONS:
            self._refuse(node, "")
            return ()
        try:
            inputs = [self._read(scope, name) if name else None for name in node.input]
            follows_selection = not self._selected.isdisjoint(inputs)
            attributes = self._attributes(node, scope)
            if any(isinstance(each, Tensors) for each in inputs) and not _takes_sequences(node.op_type):
                raise CannotBuild("it reads a sequence")
            given = Node(inputs, attributes, node.output, self._opset, self._shared, follows_selection, title(node))
            count = len(self._selected)
            made = TRANSLATIONS[loading.kind_of(node)](given)
            results = [made] if isinstance(made, Value) else made
            selects_inside = len(self._selected) > count
            if follows_selection or selects_inside or node.op_type in selections.SELECTING:
                self._selected.update(value for value in results if value.buffer is None)
            return results
        except _Skipped:
            pass
        except CannotBuild as error:
            self._refuse(node, error.reason)
            self._misfits |= (
                {error.reason} if isinstance(error, Misfit) or "would be invalid" in error.reason else set()
            )
        except (ShapeError, Unknown, ArithmeticError, LookupError, TypeError, ValueError) as error:
            self._refuse(node, reason := f"its inputs and attributes do not fit together: {error}")
            self._misfits.add(reason)
        return ()

    def _attributes(self, node: onnx.NodeProto, scope: Scope) -> dict[str, Any]:
        schema = loading.schema_of(node, self._opset)
        defaults = (
            [each.default_value for each in schema.attributes.values() if each.default_value.name] if schema else []
        )

        def plain(given: Any) -> Any:
            if isinstance(given, onnx.GraphProto):
                return partial(self._subgraph, given, scope)
            if isinstance(given, list):
                return list(map(plain, given))
            if isinstance(given, onnx.TensorProto):
                return self._constant(given)
            return given.decode(errors="replace") if isinstance(given, bytes) else given

        return {each.name: plain(onnx.helper.get_attribute_value(each)) for each in (*defaults, *node.attribute)}


def _takes_sequences(op_type: str) -> bool:
    return "Sequence" in op_type or op_type in ("Identity", "Loop")
