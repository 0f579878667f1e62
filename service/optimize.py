"""The main job: a model and options in, a better model and its report out."""

import tempfile
import time
from pathlib import Path

from api_schemas import Diff, Latency, OptimizeOptions, Result
from service import __version__, quantizing, report
from service.diff import describe
from service.errors import InvalidOption
from service.formats import tflite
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
    rewriting = Rewriting(source, options, pipeline, profiles.read(profile_file) if profile_file else None)
    if not options.verify and (options.require or (samples_file and not options.quantize)):
        raise InvalidOption("require and samples need the check. Leave out verify=false.")
    if "full" in options.require and not rewriting.target.is_accelerator:
        raise InvalidOption("require=full is about an accelerator. Add target=gpu.")
    if options.max_error and not options.quantize:
        raise InvalidOption("max_error is a budget for quantizing. Add quantize=int8, or another mode.")
    progress("reading")
    model = tflite.read(source)
    original = report.file_info(source)
    before = describe.totals(model, original.bytes)
    graph_before = report.graph(model, rewriting.target)

    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".graphopt-") as folder:
        progress("rewriting")
        quantization = None
        if options.quantize:
            job, quantization = quantizing.run(
                rewriting, model, options, Path(folder), samples_file, memory_bytes, progress
            )
        else:
            job = Pass(rewriting, model, options, Path(folder), samples_file, memory_bytes)
            job.repair(progress)
            job.check(progress)
        accelerator = job.accelerator_report()
        candidate = job.candidate
        report.require_runtime(candidate.model, job.rewriting.options.runtime)
        report.require(options, job.verification, accelerator)
        made = report.file_info(candidate.path)
        timed, warnings = None, []
        if options.benchmark:
            progress("timing")
            timed = report.timing(job.origin.load(), job.origin.source, candidate.path, memory_bytes)
            warnings = [f"The model could not be timed: {timed}."] if isinstance(timed, str) else []
        if made.bytes > rewriting.largest_bytes:
            warnings.append(
                f"The file is {made.bytes / original.bytes:.2f}x as large, as the target or unroll demands."
            )
        after = describe.totals(candidate.model, made.bytes)
        candidate.path.replace(destination)

    diff = Diff(
        before=before,
        after=after,
        changes=job.changes(),
        graph_before=graph_before,
        graph_after=report.graph(candidate.model, rewriting.target, accelerator),
    )
    return Result(
        key="",
        version=__version__,
        options=options,
        input=original,
        model=made,
        pinned=job.pinned,
        interface_changes=job.interface_changes,
        verification=job.verification,
        accelerator=accelerator,
        placement=plan.describe(candidate.model, rewriting.devices, job.split()) if options.devices else None,
        quantization=quantization,
        warnings=warnings + report.warnings(candidate, diff),
        hints=report.hints(candidate.journal),
        latency=timed if isinstance(timed, Latency) else None,
        reproducible=not job.hit_limit,
        seconds=round(time.perf_counter() - started, 3),
        diff=diff,
    )
