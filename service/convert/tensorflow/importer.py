"""SavedModels and frozen GraphDefs as .tflite models, by TensorFlow's converter."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from service.convert.isolation import diagnostic
from service.convert.recognize import BYTE_ORDER_MARK, is_text_graphdef
from service.convert.reference import FrameworkRun, MakeCalls, NotCompared
from service.convert.tensorflow import safety
from service.errors import CannotConvert, InvalidModel, InvalidOption
from service.interface.pin import Shapes
from service.ir.types import Array
from service.runtimes.protocol import Call

_NO_RESULTS = ("NoOp", "Assert", "Const", "Placeholder")
_MOST_NAMED = 10


def read_graph(source: Path, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Any, list[str], list[str]]:
    """The part of a GraphDef between its inputs and its outputs, checked; and those."""
    import tensorflow as tf
    from google.protobuf import message, text_format

    graph, data = tf.compat.v1.GraphDef(), source.read_bytes()
    try:
        if is_text_graphdef(data):
            text_format.Parse(data.removeprefix(BYTE_ORDER_MARK).decode(errors="replace"), graph)
        else:
            graph.ParseFromString(data)
    except (text_format.ParseError, message.DecodeError, RecursionError) as error:
        cause = re.sub(r"^(\d+):(\d+) :", r"line \1, column \2:", str(error))
        raise InvalidModel(f"The GraphDef cannot be read: {diagnostic(cause)}.") from error
    names = {node.name for node in graph.node}
    read = {_node(name) for node in graph.node for name in node.input}
    ends = [node.name for node in graph.node if node.name not in read and node.op not in _NO_RESULTS]
    for name in (name for name in (*inputs, *outputs) if _node(name) not in names):
        listed = ", ".join(map(repr, ends[:_MOST_NAMED]))
        raise InvalidOption(f"The GraphDef has no node {name!r}. It ends in: {listed}.")
    if not (outputs := list(outputs) or ends):
        raise InvalidModel("The GraphDef computes nothing.")
    _cut(graph, inputs)
    kept = safety.needed_nodes(graph, [*outputs, *inputs])
    part = tf.compat.v1.GraphDef(node=[node for node in graph.node if node.name in kept])
    part.versions.CopyFrom(graph.versions)
    part.library.CopyFrom(graph.library)
    safety.check_graph(part)
    placeholders = [node.name for node in part.node if node.op == "Placeholder"]
    for name in (name for name in placeholders if inputs and name not in map(_node, inputs)):
        raise InvalidOption(f"The outputs also need the placeholder {name!r}. Add it to inputs.")
    return part, [_node(name) for name in inputs] or placeholders, outputs


def _node(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _cut(graph: Any, inputs: Sequence[str]) -> None:
    """An inner node that is named as an input becomes a placeholder, so that what precedes it falls away."""
    for node in (node for node in graph.node if node.op != "Placeholder" and node.name in map(_node, inputs)):
        kind = next((node.attr[key].type for key in ("dtype", "DstT", "out_type", "T") if key in node.attr), 0)
        if not kind:
            raise InvalidOption(f"The node {node.name!r} does not say its type, so it cannot be an input.")
        shape = node.attr["shape"].shape if node.op == "PlaceholderWithDefault" else None
        node.op = "Placeholder"
        del node.input[:]
        for key in [key for key in node.attr if shape is None or key != "shape"]:
            del node.attr[key]
        node.attr["dtype"].type = kind


def _converted(converter: Any, destination: Path) -> None:
    try:
        destination.write_bytes(converter.convert())
    except Exception as error:
        text = str(error)
        missing = re.findall(r"'(tf\.\w+)' op is neither a custom op nor a flex op", text)
        first = next((line.partition("error: ")[2] for line in text.splitlines() if "error: " in line), text)
        cause = f"LiteRT has no form of {', '.join(dict.fromkeys(missing))}" if missing else diagnostic(first)
        raise CannotConvert(f"TensorFlow cannot convert the graph: {cause}.") from error


def _reference(calls: list[Call] | NotCompared, run: Callable[[Call], list[Array]]) -> FrameworkRun | NotCompared:
    import tensorflow as tf

    try:
        return calls if isinstance(calls, NotCompared) else FrameworkRun("TensorFlow", calls, list(map(run, calls)))
    except tf.errors.OpError as error:
        return NotCompared(f"TensorFlow does not run it on these inputs: {diagnostic(error.message)}")


def from_graphdef(
    source: Path,
    names: tuple[Sequence[str], Sequence[str]],
    shapes: Shapes,
    destination: Path,
    make_calls: MakeCalls,
) -> FrameworkRun | NotCompared:
    import tensorflow as tf

    graph, inputs, outputs = read_graph(source, *names)
    if any(node.op in ("VariableV2", "Variable", "VarHandleOp") for node in graph.node):
        raise InvalidModel("The GraphDef has variables, and not their values. Freeze it, or send a zipped SavedModel.")
    for node in (node for node in graph.node if node.name in inputs):
        shape = shapes.get(node.name) or (shapes.get("") if len(inputs) == 1 else None)
        if "shape" not in node.attr or node.attr["shape"].shape.unknown_rank:
            if shape is None:
                raise InvalidOption(
                    f"The input {node.name!r} has no shape. Give it one: shape={node.name}:1x224x224x3."
                )
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    try:
        imported = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(graph, name=""), [])
        feeds, fetches = (
            [imported.graph.get_tensor_by_name(n if ":" in n else f"{n}:0") for n in side] for side in (inputs, outputs)
        )
        function = imported.prune(feeds, fetches)
    except (ValueError, KeyError, TypeError, tf.errors.OpError) as error:
        raise InvalidModel(f"TensorFlow refuses the GraphDef: {diagnostic(str(error))}.") from error
    _converted(tf.lite.TFLiteConverter.from_concrete_functions([function]), destination)
    return _reference(
        make_calls(destination), lambda call: [np.asarray(each) for each in function(*map(tf.constant, call.inputs))]
    )


def from_saved_model(
    folder: Path, scratch: Path, destination: Path, make_calls: MakeCalls
) -> FrameworkRun | NotCompared:
    import tensorflow as tf
    from tensorflow.python.saved_model import loader_impl

    try:
        saved = loader_impl.parse_saved_model(str(folder))
        safety.check_saved_model(saved)
        tags = [list(meta.meta_info_def.tags) for meta in saved.meta_graphs]
        loaded = tf.saved_model.load(str(folder), ["serve"] if ["serve"] in tags else tags[0])
        if not loaded.signatures:
            raise InvalidModel("The SavedModel has no signature. Save it with signatures=, or with Keras's export().")
        # The converter runs a SavedModel's own saver, so it gets a copy whose saver TensorFlow has just written.
        tf.saved_model.save(loaded, str(scratch), signatures=dict(loaded.signatures))
    except (OSError, ValueError, LookupError, RuntimeError, AssertionError, tf.errors.OpError) as error:
        cause = diagnostic(str(error).replace(str(folder), "."))
        raise InvalidModel(f"TensorFlow cannot load the SavedModel: {cause}.") from error
    _converted(tf.lite.TFLiteConverter.from_saved_model(str(scratch), sorted(loaded.signatures)), destination)

    def run(call: Call) -> list[Array]:
        given = {name: tf.constant(array) for name, array in zip(call.input_names, call.inputs, strict=True)}
        results = loaded.signatures[call.signature](**given)
        return [np.asarray(results[name]) for name in call.output_names]

    return _reference(make_calls(destination), run)
