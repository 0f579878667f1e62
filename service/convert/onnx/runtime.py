"""Running the ONNX model on ONNX Runtime, to have something to compare the conversion with."""

import threading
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
from service.verify.measure import Band, Gauge

NAME = "ONNX Runtime"
_LONGEST_REASON = 300
_LEAST_SECONDS, _BYTES_A_SECOND = 10, 2e7


def _session(path: Path) -> Any:
    """Its own rewrites are off, so that it computes what the graph says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _run(session: Any, call: Call, outputs: Sequence[str], seconds: float) -> list[Array]:
    """Made-up inputs can ask for hours of speech, so a run is ended when its time is over."""
    options, inputs = onnxruntime.RunOptions(), dict(zip(call.input_names, call.inputs, strict=True))
    (timer := threading.Timer(seconds, setattr, (options, "terminate", True))).start()
    try:
        return list(map(np.asarray, session.run(outputs, inputs, options)))
    finally:
        timer.cancel()


def _seconds_for(path: Path) -> float:
    return _LEAST_SECONDS + sum(each.stat().st_size for each in path.parent.iterdir()) / _BYTES_A_SECOND


def expected(path: Path, calls: list[Call], traits: loading.Traits) -> FrameworkRun | NotCompared:
    """For those of the calls that it runs, with one result. A model may refuse some sizes, or some indices."""
    ran, outputs, reason = [], [], ""
    seconds = _seconds_for(path)
    try:
        session = _session(path)
    except Exception as error:
        return NotCompared(f"{NAME} does not load it: {str(error)[:_LONGEST_REASON]}")
    for call in calls:
        try:
            first, *again = (_run(session, call, call.output_names, seconds) for _ in range(1 + traits.is_random))
        except Exception as error:
            reason = reason or f"{NAME} runs it on none of the inputs, so send samples: {str(error)[:_LONGEST_REASON]}"
            continue
        if all(all(map(np.array_equal, first, each)) for each in again):
            ran.append(call)
            outputs.append(first)
        else:
            reason = "it draws random numbers, so send samples that turn its noise off"
    return FrameworkRun(NAME, ran, outputs, traits.rounds) if ran else NotCompared(reason)


def first_difference(path: Path, options: InspectOptions, calls: Sequence[Call], band: Band) -> str:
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
        got = protocol.run(ours, Call(call.inputs))
        wanted = _run(theirs, call, names, _seconds_for(path))
        for (name, value), want, found in zip(model.signatures[0].outputs, wanted, got, strict=True):
            if (error := Gauge(value, band).error(want.astype(found.dtype), found)) > band.tolerance:
                node = makers[name]
                return f"The first node that differs is the {node.op_type} {title(node)}, by {error:.2g}."
    return "No single node differs by as much, so the error adds up along the way."
