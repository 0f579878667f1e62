"""The main job: a model and options in, a better model and its report out."""

import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from api_schemas import Conversion, Diff, FileInfo, Latency, OptimizeOptions, Result
from service import __version__, extras, quantizing, report, targets, tf_pipelines
from service.diff import describe
from service.errors import InvalidOption, RequirementNotMet
from service.formats import tflite
from service.frontends import delivery, intake, reference
from service.ir.pin import parse_shapes
from service.passes import Pass, Progress
from service.placement import plan
from service.rewrite.driver import Pipeline
from service.rewriting import Rewriting
from service.sandbox import DEFAULT_MEMORY_BYTES
from service.targets import profiles


def optimize(
    source: Path,
    destination: Path,
    options: OptimizeOptions,
    samples_file: Path | None = None,
    *,
    profile_file: Path | None = None,
    progress: Progress = lambda stage: None,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    pipeline: Pipeline | None = None,
) -> Result:
    """Write the optimized model to `destination`, whole or not at all."""
    started = time.perf_counter()
    profile = profiles.read(profile_file) if profile_file else None
    _require_coherent(options, samples_file)
    input_format = intake.format_of(source, options)
    progress("reading" if input_format == "tflite" else "converting")
    if options.pipeline or input_format == "tf":
        result = tf_pipelines.run(source, input_format, destination, options, memory_bytes)
    else:
        if options.format == "mlir":
            extras.require("mlir", "format=mlir")
        original = report.file_info(source)
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".graphopt-") as name:
            folder = Path(name)
            is_static = options.static or targets.devices_for(options)[0].is_accelerator
            calls = partial(reference.calls_for, parse_shapes(options.shape), is_static, samples_file)
            taken = intake.take(source, options, folder, memory_bytes, calls if options.verify else None)
            pinned = _with_pins(options, taken.pins)
            job = _Job(Rewriting(taken.path, pinned, pipeline, profile), pinned, folder, memory_bytes, progress)
            result = job.run(original, taken, samples_file).model_copy(update={"options": options})
            job.made.replace(destination)
    result.seconds = round(time.perf_counter() - started, 3)
    return result


def _require_coherent(options: OptimizeOptions, samples_file: Path | None) -> None:
    targets.pipeline_for(options)
    is_accelerator = targets.devices_for(options)[0].is_accelerator
    if not options.verify and (options.require or (samples_file and not options.quantize)):
        raise InvalidOption("require and samples need the check. Leave out verify=false.")
    if "full" in options.require and not is_accelerator:
        raise InvalidOption("require=full is about an accelerator. Add target=gpu.")
    if options.max_error and not options.quantize:
        raise InvalidOption("max_error is a budget for quantizing. Add quantize=int8, or another mode.")


def _with_pins(options: OptimizeOptions, pins: list[str]) -> OptimizeOptions:
    """Pins that came in the graph ask for placement on their devices. The caller's own have the last word."""
    if not pins:
        return options
    devices = dict.fromkeys([*(options.devices or [options.target]), *(pin.rpartition(":")[2] for pin in pins)])
    if "micro" in devices:
        devices.pop("cpu", None)
    return options.model_copy(update={"devices": list(devices), "pin": pins + options.pin})


@dataclass
class _Job:
    rewriting: Rewriting
    options: OptimizeOptions
    folder: Path
    memory_bytes: int
    progress: Progress
    made: Path = field(init=False)

    def run(self, original: FileInfo, taken: intake.Intake, samples_file: Path | None) -> Result:
        rewriting, options, progress = self.rewriting, self.options, self.progress
        model = tflite.read(taken.path)
        before = describe.totals(model, taken.path.stat().st_size)
        graph_before = report.graph(model, rewriting.target)
        progress("rewriting")
        arguments = rewriting, model, options, self.folder, samples_file, self.memory_bytes
        if options.quantize:
            last, quantization = quantizing.run(*arguments, progress)
        else:
            last, quantization = Pass(*arguments), None
            last.repair(progress)
            last.check(progress)
        accelerator, candidate = last.accelerator_report(), last.candidate
        report.require_runtime(candidate.model, last.rewriting.options.runtime)
        report.require(options, last.verification, accelerator)
        conversion = self._conversion(taken, last)
        timed, warnings = self._timing(last)
        size = candidate.path.stat().st_size
        if size > rewriting.largest_bytes:
            warnings.append(f"The file is {size / before.bytes:.2f}x as large, as the target or an option demands.")
        diff = Diff(
            before=before,
            after=describe.totals(candidate.model, size),
            changes=last.changes(),
            graph_before=graph_before,
            graph_after=report.graph(candidate.model, rewriting.target, accelerator),
        )
        self.made = self.folder / "result.mlir" if options.format == "mlir" else candidate.path
        if options.format == "mlir":
            progress("writing MLIR")
            devices = {int(node.id.removeprefix("op")): node.device for node in diff.graph_after if node.device}
            warnings += delivery.write_mlir(candidate.model, devices, self.made, self.memory_bytes)
            if options.verify:
                warnings += delivery.read_back(self.made, candidate.path, options.tolerance, last.limits)
        return Result(
            key="",
            version=__version__,
            options=options,
            input=original,
            model=report.file_info(self.made),
            format=options.format or "tflite",
            conversion=conversion,
            pinned=last.pinned,
            interface_changes=last.interface_changes,
            verification=last.verification,
            accelerator=accelerator,
            placement=plan.describe(candidate.model, rewriting.devices, last.split()) if options.devices else None,
            quantization=quantization,
            warnings=warnings + report.warnings(candidate, diff),
            hints=report.hints(candidate.journal),
            latency=timed,
            reproducible=not (last.hit_limit or taken.hit_limit),
            seconds=0,
            diff=diff,
        )

    def _conversion(self, taken: intake.Intake, last: Pass) -> Conversion | None:
        """The result is compared with the source, unless an option has changed it on purpose: then the input is."""
        if taken.input_format == "tflite":
            return None
        options, candidate = self.options, last.candidate
        changed = options.quantize or options.reround or last.interface_changes
        model, path = (tflite.read(taken.path), taken.path) if changed else (candidate.model, candidate.path)
        made = taken.conversion(model, path, options.tolerance, last.limits)
        if "verified" in options.require and not made.compared and taken.input_format != "tfl":
            raise RequirementNotMet(f"require=verified is not met. {made.sentence}")
        return made

    def _timing(self, last: Pass) -> tuple[Latency | None, list[str]]:
        if not self.options.benchmark:
            return None, []
        self.progress("timing")
        timed = report.timing(last.origin.load(), last.origin.source, last.candidate.path, self.memory_bytes)
        return (None, [f"The model could not be timed: {timed}."]) if isinstance(timed, str) else (timed, [])
