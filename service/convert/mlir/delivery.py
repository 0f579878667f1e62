"""A result as MLIR text."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from api_schemas import InspectOptions
from service.convert import isolation, reference
from service.convert.job import ImportJob
from service.convert.mlir import exporter, intake
from service.convert.reference import FrameworkRun, NotCompared
from service.errors import CannotConvert, InvalidModel
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.ir import cost
from service.ir.graph import Declared, Model
from service.ir.kinds import Kind
from service.runtimes.litert import PLAIN
from service.runtimes.runner import Runner
from service.sandbox import Failed
from service.verify.harness import Harness

_INFERENCE_TYPES = {
    "int8": "QUANTIZED_INT8",
    "uint8": "QUANTIZED_UINT8",
    "int16": "QUANTIZED_INT16",
    "other": "UNKNOWN",
}


def write_mlir(model: Model, devices: Mapping[int, str], destination: Path, runner: Runner) -> list[str]:
    """`devices` is by op id. Returns what the text could not hold."""
    annotations: exporter.Annotations = {}
    for subgraph, graph in enumerate(model.graphs):
        for index, op in enumerate(graph.schedule()):
            arithmetic = cost.inference_type(op)
            annotations[subgraph, index] = {"tac.inference_type": _INFERENCE_TYPES.get(arithmetic, arithmetic.upper())}
            annotations[subgraph, index] |= {"tac.device": devices[op.id].upper()} if op.id in devices else {}
            filler = op.optional(2) if op.kind is Kind.PADV2 else None
            if filler and filler.buffer is not None and all(user.kind is Kind.PADV2 for user in filler.users):
                # LiteRT takes one number of any rank, and the dialect only a scalar.
                filler.declared = Declared(())
    tflite.write(model, source := destination.with_name("for-mlir.tflite"))
    export = partial(exporter.from_tflite, source, annotations, destination)
    isolation.run(runner, "The MLIR converter", export, source)
    return (
        ["MLIR has no place for the model's packed files, so they are left out."] if model.extras.packed_files else []
    )


def read_back(text: Path, harness: Harness, tolerance: float | None) -> list[str]:
    """Compare the text with the harness's original, which it was made from, and return what stood in the way.

    Raises `CannotConvert` if their results differ.
    """
    original, path = harness.original, text.with_name("read-back.tflite")
    try:
        intake.from_mlir(ImportJob(text, "tfl", path, InspectOptions(), harness.runner, reference.no_calls))
    except (InvalidModel, CannotConvert) as error:
        return [f"litert-converter does not read this MLIR back. {error}"]
    calls = reference.calls_for({}, False, None, original.path)
    if isinstance(calls, NotCompared):
        expected: FrameworkRun | NotCompared = calls
    else:
        run = harness.subject(PLAIN, original).recorded(calls)
        expected = (
            NotCompared(run.reason) if isinstance(run, Failed) else FrameworkRun("the .tflite", calls, run.outputs)
        )
    found = reference.agreement(expected, replace(harness, original=ModelFile(tflite.read(path), path)), tolerance)
    if isinstance(found, NotCompared):
        return [f"The MLIR's results were not compared with the .tflite's: {found.reason}"]
    return []
