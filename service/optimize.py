"""The main job: a model and options in, a better model and its report out."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from api_schemas import AcceleratorReport, Diff, Latency, OptimizeOptions, Result, Verification
from service import __version__, report
from service.diagnosis import Diagnosis, Doctor, diagnose, unasked
from service.diff import describe
from service.errors import InvalidOption
from service.formats import tflite
from service.ir.graph import Model
from service.repair import repaired
from service.rewrite.driver import Pipeline
from service.rewriting import Attempts, Rewriting
from service.sandbox import DEFAULT_MEMORY_BYTES, Limits
from service.verify import culprit, samples
from service.verify.accelerator import CannotAsk
from service.verify.checker import Checker, limits_for

Progress = Callable[[str], object]


def optimize(
    source: Path,
    destination: Path,
    options: OptimizeOptions,
    samples_file: Path | None = None,
    *,
    progress: Progress = lambda stage: None,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    pipeline: Pipeline | None = None,
) -> Result:
    """Write the optimized model to `destination`, whole or not at all."""
    started = time.perf_counter()
    rewriting = Rewriting(source, options, pipeline)
    if not options.verify and (options.require or samples_file):
        raise InvalidOption("require and samples need the check. Leave out verify=false.")
    if "full" in options.require and not rewriting.target.is_accelerator:
        raise InvalidOption("require=full is about an accelerator. Add target=gpu.")
    progress("reading")
    model = tflite.read(source)
    original = report.file_info(source)
    before = describe.totals(model, original.bytes)
    graph_before = report.graph(model, rewriting.target)
    pinned = list(map(describe.tensor_info, rewriting.pin(model)))

    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".graphopt-") as folder:
        interface_changes = rewriting.change_interface(model, Path(folder))
        model = rewriting.load() if interface_changes else model
        given = samples.load(samples_file, model) if samples_file else {}
        limits = limits_for(model, original.bytes, memory_bytes)
        progress("rewriting")
        job = _Job(Attempts(rewriting, Path(folder)), model, options, given, limits)
        if rewriting.target.is_accelerator:
            job.repair(progress)
        job.check(progress)
        accelerator = job.accelerator_report() if rewriting.target.is_accelerator else None
        candidate = job.candidate
        report.require(options, candidate.model, job.verification, accelerator)
        made = report.file_info(candidate.path)
        timed, warnings = None, []
        if options.benchmark:
            progress("timing")
            timed = report.timing(rewriting.load(), rewriting.source, candidate.path, memory_bytes)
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
        changes=describe.changes(candidate.journal.rewrites, job.checked),
        graph_before=graph_before,
        graph_after=report.graph(candidate.model, rewriting.target, accelerator),
    )
    return Result(
        key="",
        version=__version__,
        options=options,
        input=original,
        model=made,
        pinned=pinned,
        interface_changes=interface_changes,
        verification=job.verification,
        accelerator=accelerator,
        warnings=warnings + report.warnings(candidate, diff),
        hints=report.hints(candidate.journal),
        latency=timed if isinstance(timed, Latency) else None,
        reproducible=not job.hit_limit,
        seconds=round(time.perf_counter() - started, 3),
        diff=diff,
    )


class _Job:
    """The candidate result, as each step leaves it."""

    def __init__(
        self, attempts: Attempts, model: Model, options: OptimizeOptions, given: samples.Samples, limits: Limits
    ) -> None:
        self.attempts, self.options, self.given, self.limits = attempts, options, given, limits
        self.rewriting, self.folder = attempts.rewriting, attempts.path.parent
        self.candidate = attempts.first(model)
        self.verification = Verification(status="skipped")
        self.checked: list[bool] | None = None
        self.hit_limit = False
        self._examined: tuple[Doctor, Diagnosis] | str = "verify=false"

    def repair(self, progress: Progress) -> None:
        if self.options.verify:
            progress("asking the accelerator")
            doctor = Doctor(self.rewriting.target, self.candidate.model, self.folder, self.limits, self.given)
            try:
                self.candidate, found = repaired(self.candidate, self.attempts, doctor)
                self._examined = doctor, found
            except CannotAsk as error:
                self._examined = str(error)
                if doctor.attempts > 1:
                    self.candidate = self.attempts.replay()
            self.hit_limit |= doctor.accelerator.hit_limit

    def check(self, progress: Progress) -> None:
        if not self.candidate.model.edited:
            self.verification = Verification(status="unchanged")
        elif self.options.verify:
            progress("checking on LiteRT")
            rewriting, options = self.rewriting, self.options
            checker = Checker(
                rewriting.load(),
                rewriting.source,
                self.folder,
                self.given,
                options.tolerance,
                self.limits,
                options.reround,
            )
            settled = culprit.settle(self.candidate, self.attempts.replay, checker)
            self.candidate, self.checked = settled.candidate, settled.verdict.rewrites_checked
            self.verification = report.verification(settled, checker)
            self.hit_limit |= checker.runner.hit_limit

    def accelerator_report(self) -> AcceleratorReport:
        model, path = self.candidate.model, self.candidate.path
        if self.verification.dropped:
            return diagnose(self.rewriting.target, model, path, self.folder, self.limits, self.given)
        if isinstance(self._examined, str):
            return unasked(self.rewriting.target, model, self._examined)
        doctor, found = self._examined
        made = doctor.report(found, path)
        self.hit_limit |= doctor.accelerator.hit_limit
        return made
