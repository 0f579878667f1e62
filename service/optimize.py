"""The main job: a model and options in, a better model and its report out."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from api_schemas import Conversion, OptimizeOptions, Result
from service import extras
from service.convert import recognize, reference, table
from service.convert.job import Imported, Original
from service.convert.mlir import delivery
from service.convert.tensorflow import pipelines
from service.engine import flow, tuning
from service.engine.build import Candidate
from service.engine.request import Progress, Request, ignore_progress
from service.engine.source import Source
from service.errors import GraphoptError, InvalidModel, InvalidOption
from service.files import file_info
from service.findings import checking, collect, gates, grading
from service.formats import bundle
from service.interface.pin import parse_shapes
from service.ir.text import printable
from service.report import bundle as bundle_report
from service.report import result as report
from service.report import tf_passes
from service.runtimes.runner import Runner
from service.sandbox import DEFAULT_MEMORY_BYTES
from service.targets import profiles
from service.verify.harness import Harness
from service.verify.inputs.samples import SampleFile

_FOR_ONE_MODEL = (
    *("samples", "shape", "io", "take", "drop", "quantize", "tune", "devices"),
    *("format", "pipeline", "input_format", "inputs", "outputs", "pool", "normalize", "stream", "arena", "fix"),
)


def optimize(
    source: Path,
    destination: Path,
    options: OptimizeOptions,
    samples_file: Path | None = None,
    *,
    profile_file: Path | None = None,
    recipe_file: Path | None = None,
    progress: Progress = ignore_progress,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
) -> Result:
    """Write the optimized model to `destination`, whole or not at all."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".graphopt-") as folder:
        profile = profiles.read(profile_file) if profile_file else None
        recipe = tuning.read(recipe_file) if recipe_file else None
        options = tuning.options_with(recipe, options) if recipe else options
        samples = (
            SampleFile(samples_file, "nhwc" in options.io, left_out=[each.rpartition(":")[0] for each in options.fix])
            if samples_file
            else None
        )
        request = Request(options, Path(folder), Runner(memory_bytes), samples, profile, progress, recipe)
        result = (_of_bundle if recognize.is_bundle(source) else _of_graph)(request, source, destination)
    sent = {"samples": samples_file, "profile": profile_file, "recipe": recipe_file}
    result.files = {name: file_info(path) for name, path in sent.items() if path}
    result.seconds = round(time.perf_counter() - started, 3)
    return result


def _of_graph(request: Request, path: Path, destination: Path) -> Result:
    options = request.options
    input_format = table.format_of(path, options)
    request.progress("reading" if input_format == "tflite" else "converting")
    if not (options.pipeline or input_format == "tf"):
        return _rewritten(request, path, destination)
    if (options.inputs or options.outputs) and input_format == "tf":
        raise InvalidOption("inputs and outputs do not cut tf-dialect MLIR. Leave them out.")
    if request.samples:
        raise InvalidOption("TensorFlow's passes run nothing, so samples do not apply. Leave them out.")
    run = pipelines.run(path, input_format, options, request.folder, request.runner)
    result = tf_passes.of_run(path, input_format, options, run)
    grading.record(result, collect.of_result(result))
    run.texts[-1].replace(destination)
    return result


def _of_bundle(request: Request, path: Path, destination: Path) -> Result:
    given = request.options.model_dump(exclude_defaults=True).keys() | ({"samples"} if request.samples else set())
    if refused := [name for name in _FOR_ONE_MODEL if name in given]:
        raise InvalidOption(f"{refused[0]} is about one model, and this is a bundle. Unzip it, and send that model.")
    parts: list[bundle_report.Part] = []

    def rewrite(member: str, model: Path, made: Path) -> None:
        name = printable(member)
        own = replace(
            request,
            runner=Runner(request.runner.memory_bytes),
            progress=lambda stage: request.progress(f"{name}: {stage}"),
            first_id=bundle_report.first_free_id(parts),
        )
        try:
            parts.append(bundle_report.Part(name, _rewritten(own, model, made)))
        except GraphoptError as error:
            error.args = (f"{name}: {error}",)
            raise

    bundle.Repacker(rewrite, request.folder).repack(path, made := request.folder / "result.task")
    if not parts:
        raise InvalidModel("The bundle holds no .tflite model.")
    result = bundle_report.of_parts(parts, path, made)
    grading.record(result, collect.of_bundle(parts))
    made.replace(destination)
    return result


def _rewritten(request: Request, path: Path, destination: Path) -> Result:
    options = request.options
    if options.format == "mlir":
        extras.require("mlir", "format=mlir")
    calls = partial(reference.calls_for, parse_shapes(options.shape), request.is_static, request.samples)
    imported = table.as_tflite(
        path, options, request.folder, request.runner, calls if options.verify else reference.no_calls
    )
    request = request.after_import(imported)
    source = request.source(imported.path)

    original = imported.original if isinstance(imported.expected, reference.FrameworkRun) or options.benchmark else None
    candidate = flow.optimized(request, source, original)

    result = report.of_candidate(
        request, source, candidate, table.bytes_of(path, imported), _baseline(imported, original)
    )
    result.options, result.input = options, file_info(path)
    result.conversion = _conversion(request, imported, source, candidate)
    made = _as_mlir(request, candidate, result) if options.format == "mlir" else candidate.file.path
    result.reproducible = not request.runner.limits_hit
    grading.record(result, collect.of_run(result, request, source, candidate))
    gates.require_runtime(candidate.model, options.runtime)
    gates.require(result)
    made.replace(destination)
    return result


def _baseline(imported: Imported, original: Original | None) -> str:
    if original:
        return f"on {original.runtime.name}"
    return "" if imported.input_format in ("tflite", "tfl") else "as first converted"


def _conversion(request: Request, imported: Imported, source: Source, candidate: Candidate) -> Conversion | None:
    """The framework is compared with the result or, if an option has changed that on purpose, with the import."""
    if imported.input_format == "tflite":
        return None
    changes_interface = any(revision.interface_changes for revision in candidate.revisions)
    file = source.file if changes_interface or candidate.quantization or request.options.reround else candidate.file
    return table.conversion(imported, Harness.of(request.runner, file, request.folder), request.options.tolerance)


def _as_mlir(request: Request, candidate: Candidate, result: Result) -> Path:
    request.progress("writing MLIR")
    path, options = request.folder / "result.mlir", request.options
    devices = {int(node.id.removeprefix("op")): node.device for node in result.diff.graph_after if node.device}
    result.warnings += delivery.write_mlir(candidate.model, devices, path, request.runner)
    if options.verify:
        harness = Harness.of(request.runner, candidate.file, request.folder)
        grading.record(result, checking.of_export(delivery.read_back(path, harness, options.tolerance)))
    result.format, result.model = "mlir", file_info(path)
    return path
