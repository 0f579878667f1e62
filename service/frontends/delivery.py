"""A result as MLIR text."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from api_schemas import InspectOptions
from service import sandbox
from service.errors import CannotConvert, InvalidModel
from service.formats import tflite
from service.frontends import intake, isolation, mlir_export, reference
from service.ir import cost
from service.ir.graph import Declared, Model
from service.ir.kinds import Kind
from service.verify.trial import Runner

_INFERENCE_TYPES = {
    "int8": "QUANTIZED_INT8",
    "uint8": "QUANTIZED_UINT8",
    "int16": "QUANTIZED_INT16",
    "other": "UNKNOWN",
}


def write_mlir(model: Model, devices: Mapping[int, str], destination: Path, memory_bytes: int) -> list[str]:
    """`devices` is by op id. Returns what the text could not hold."""
    annotations: mlir_export.Annotations = {}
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
    export = partial(mlir_export.from_tflite, source, annotations, destination)
    isolation.run("The MLIR converter", export, isolation.limits_for(source, memory_bytes))
    return (
        ["MLIR has no place for the model's packed files, so they are left out."] if model.extras.packed_files else []
    )


def read_back(text: Path, original: Path, tolerance: float | None, limits: sandbox.Limits) -> list[str]:
    """Why the text could not be compared with the model that it was made from. Raises if their results differ."""
    (folder := text.with_name("read-back")).mkdir()
    try:
        taken = intake.take(text, InspectOptions(input_format="tfl"), folder, limits.memory_bytes)
    except (InvalidModel, CannotConvert) as error:
        return [f"litert-converter does not read this MLIR back. {error}"]
    calls = reference.calls_for({}, False, None, original)
    outputs = calls if isinstance(calls, str) else Runner(limits).outputs(original, calls, xnnpack=False)
    if isinstance(calls, str) or isinstance(outputs, str):
        return [f"The MLIR's results were not compared with the .tflite's: {outputs}"]
    taken.expected = reference.Reference("the .tflite", calls, outputs)
    found = taken.conversion(tflite.read(taken.path), taken.path, tolerance, limits)
    return [] if found.compared else [f"The MLIR was read back. {found.sentence.partition('. ')[2]}"]
