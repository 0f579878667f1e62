"""Running the ONNX model on ONNX Runtime, to have something to compare the conversion with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from api_schemas import InspectOptions
from service.convert.onnx import importer, loading
from service.convert.onnx.walk import title
from service.convert.reference import FrameworkRun, NotCompared
from service.formats import tflite
from service.ir.types import Array
from service.runtimes import protocol
from service.runtimes.litert import PLAIN
from service.runtimes.protocol import Call
from service.verify.measure import relative_norm

NAME = "ONNX Runtime"
_ROUNDING_OPS = {"QuantizeLinear", "QLinearConv", "QLinearMatMul"}
_LONGEST_REASON = 300


def _session(path: Path) -> Any:
    """Its own rewrites are off, so that it computes what the graph says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _run(session: Any, call: Call, outputs: Sequence[str]) -> list[Array]:
    return list(map(np.asarray, session.run(outputs, dict(zip(call.input_names, call.inputs, strict=True)))))


def rounds(model: onnx.ModelProto) -> bool:
    """Whether it rounds to integers or to float16 on its way, so that small differences grow."""
    halves = (each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT16)
    ends = (each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output))
    is_quantized = any(node.op_type in _ROUNDING_OPS for node in loading.nodes(model.graph))
    return is_quantized or any(halves) or onnx.TensorProto.FLOAT16 in ends


def expected(path: Path, calls: list[Call], is_rounded: bool) -> FrameworkRun | NotCompared:
    """For those of the calls that it runs. A model may refuse some sizes, or some indices."""
    ran, outputs, reason = [], [], ""
    try:
        session = _session(path)
    except Exception as error:
        return NotCompared(f"{NAME} does not load it: {str(error)[:_LONGEST_REASON]}")
    for call in calls:
        try:
            outputs.append(_run(session, call, call.output_names))
            ran.append(call)
        except Exception as error:
            reason = str(error)[:_LONGEST_REASON]
    if not ran:
        return NotCompared(f"{NAME} runs it on none of the inputs, so send samples. It says: {reason}")
    return FrameworkRun(NAME, ran, outputs, is_rounded)


def first_difference(path: Path, options: InspectOptions, calls: Sequence[Call], tolerance: float) -> str:
    """A sentence on the first node whose result differs, with every tensor made an output on both sides."""
    source = loading.load(path)
    model = importer.to_model(source, path.parent, options, every_tensor=True)
    names = [name for name, _ in model.signatures[0].outputs]
    tflite.write(model, converted := path.with_name(f"{path.name}.every.tflite"))
    del source.graph.output[:]
    source.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save_model(source, exposed := path.with_name(f"{path.name}.every.onnx"))
    theirs, ours = _session(exposed), PLAIN.load(converted)
    makers = {name: node for node in source.graph.node for name in node.output}
    for call in calls:
        got = protocol.run(ours, Call(call.inputs, call.signature, call.input_names, names))
        for name, want, found in zip(names, _run(theirs, call, names), got, strict=True):
            if (error := relative_norm(want.astype(found.dtype), found)) > tolerance:
                node = makers[name]
                return f"The first node that differs is the {node.op_type} {title(node)}, by {error:.2g}."
    return "No single node differs by as much, so the error adds up along the way."
