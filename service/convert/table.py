"""The table of input formats, and the way from any of them to a .tflite file."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from api_schemas import Conversion, InspectOptions
from service import extras
from service.convert import recognize, reference
from service.convert.job import Imported, ImportJob
from service.convert.mlir import intake as mlir
from service.convert.onnx import external
from service.convert.onnx import intake as onnx
from service.convert.reference import MakeCalls, NotCompared
from service.convert.tensorflow import intake as tensorflow
from service.errors import InvalidModel
from service.runtimes.runner import Runner
from service.verify.harness import Harness


class Format(NamedTuple):
    label: str
    extra: str
    importer: Callable[[ImportJob], Imported] | None


FORMATS = {
    "tfl": Format("tfl-dialect MLIR", "mlir", mlir.from_mlir),
    "stablehlo": Format("StableHLO", "mlir", mlir.from_mlir),
    "mhlo": Format("MHLO", "mlir", mlir.from_mlir),
    "onnx": Format("ONNX", "onnx", onnx.from_onnx),
    "tf": Format("tf-dialect MLIR", "tensorflow", None),
    "savedmodel": Format("a SavedModel", "tensorflow", tensorflow.from_saved_model),
    "graphdef": Format("a GraphDef", "tensorflow", tensorflow.from_graphdef),
}


def format_of(source: Path, options: InspectOptions) -> str:
    return options.input_format or recognize.format_of(source)


def extras_for(source: Path, options: InspectOptions) -> set[str]:
    """The extras that it takes to read the file. One that cannot be read takes none, and fails later."""
    with suppress(InvalidModel):
        if (found := format_of(source, options)) != "tflite":
            return {FORMATS[found].extra}
    return set()


def tool_for(input_format: str) -> str:
    """The name and version of the package that reads the format. Raises `MissingExtra` if it is not installed."""
    label, extra, _ = FORMATS[input_format]
    extras.require(extra, f"The file is {label}, which")
    return str(extras.release(extra))


def as_tflite(
    source: Path, options: InspectOptions, folder: Path, runner: Runner, make_calls: MakeCalls = reference.no_calls
) -> Imported:
    """The file itself if it is a .tflite, and else its conversion, in `folder`."""
    input_format = format_of(source, options)
    if input_format == "tflite":
        return Imported(source, input_format, NotCompared("it was not converted"))
    label, _, importer = FORMATS[input_format]
    if importer is None:
        raise InvalidModel(f"The file is {label}, which has no .tflite form here. Optimize it with pipeline=.")
    tool_for(input_format)
    return importer(ImportJob(source, input_format, folder / "converted.tflite", options, runner, make_calls))


def bytes_of(source: Path, imported: Imported) -> int:
    """The size of the caller's model in its own format, without the zip that it may have come in."""
    if imported.input_format == "tflite" or not recognize.is_zip(source):
        return source.stat().st_size
    if imported.original:
        model = imported.original.path
        return model.stat().st_size + sum((model.parent / name).stat().st_size for name in external.locations(model))
    with zipfile.ZipFile(source) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def conversion(imported: Imported, harness: Harness, tolerance: float | None) -> Conversion:
    """Compare the harness's original, which is the imported model or was rewritten from it, with its framework."""
    found = reference.agreement(imported.expected, harness, tolerance, imported.explain)
    input_format = imported.input_format
    came_as = f"It came as {FORMATS[input_format].label}"
    report = partial(Conversion, input_format=input_format, tool=tool_for(input_format), notes=list(imported.notes))
    if isinstance(found, NotCompared):
        sentence = f"{came_as}. The conversion's results were not compared: {found.reason.rstrip('.')}."
        return report(sentence=sentence, compared=False)
    sentence = f"{came_as}, and agrees with {found.framework} within {found.error:.2g}."
    return report(
        sentence=sentence,
        compared=True,
        largest_error=found.error,
        tolerance=found.tolerance,
        gap=found.gap,
        empty_input=found.empty_input,
    )
