"""The main job: a model and options in, a better model and its report out."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from api_schemas import Diff, Latency, OptimizeOptions, Result, Verification
from service import __version__, report
from service.diff import describe
from service.errors import InvalidOption, RequirementNotMet
from service.formats import tflite
from service.ir.graph import Model
from service.rewrite.context import Site
from service.rewrite.driver import Pipeline
from service.rewriting import Rewriting
from service.verify import culprit, samples
from service.verify.checker import Checker, limits_for
from service.verify.culprit import Candidate

DEFAULT_MEMORY_BYTES = 8 << 30


def optimize(
    source: Path,
    destination: Path,
    options: OptimizeOptions,
    samples_file: Path | None = None,
    *,
    progress: Callable[[str], object] = lambda stage: None,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    pipeline: Pipeline | None = None,
) -> Result:
    """Write the optimized model to `destination`, whole or not at all."""
    started = time.perf_counter()
    if not options.verify and (options.require or samples_file):
        raise InvalidOption("require=verified and samples need the check. Leave out verify=false.")
    rewriting = Rewriting(source, options, pipeline)
    progress("reading")
    model = tflite.read(source)
    original = report.file_info(source)
    before = describe.totals(model, original.bytes)
    pinned = list(map(describe.tensor_info, rewriting.pin(model)))
    given = samples.load(samples_file, model) if samples_file else {}
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".graphopt-") as folder:
        attempts = _Attempts(rewriting, Path(folder))
        progress("rewriting")
        candidate = attempts.first(model)
        verification, checked, reproducible = Verification(status="skipped"), None, True
        if not candidate.model.edited:
            verification = Verification(status="unchanged")
        elif options.verify:
            progress("checking on LiteRT")
            reference = rewriting.load()
            limits = limits_for(reference, original.bytes, memory_bytes)
            checker = Checker(reference, source, Path(folder), given, options.tolerance, limits, options.reround)
            settled = culprit.settle(candidate, attempts.replay, checker)
            candidate, checked = settled.candidate, settled.verdict.rewrites_checked
            verification, reproducible = report.verification(settled, checker), not checker.runner.hit_limit
        report.require_runtime(candidate.model, options.runtime)
        if "verified" in options.require and verification.unchecked_rewrites:
            raise RequirementNotMet(f"require=verified, and this went unchecked: {' '.join(verification.not_checked)}")
        if not candidate.model.edited:
            shutil.copyfile(source, candidate.path)
        made = report.file_info(candidate.path)
        after = describe.totals(candidate.model, made.bytes)
        timed, warnings = None, []
        if options.benchmark:
            progress("timing")
            timed = report.timing(rewriting.load(), source, candidate.path, memory_bytes)
            warnings = [f"The model could not be timed: {timed}."] if isinstance(timed, str) else []
        candidate.path.replace(destination)
    diff = Diff(before=before, after=after, changes=describe.changes(candidate.journal.rewrites, checked))
    return Result(
        key="",
        version=__version__,
        options=options,
        input=original,
        model=made,
        pinned=pinned,
        verification=verification,
        warnings=warnings + report.warnings(candidate, diff),
        hints=report.hints(candidate.journal),
        latency=timed if isinstance(timed, Latency) else None,
        reproducible=reproducible,
        seconds=round(time.perf_counter() - started, 3),
        diff=diff,
    )


class _Attempts:
    def __init__(self, rewriting: Rewriting, folder: Path) -> None:
        self.rewriting = rewriting
        self.path = folder / "result.tflite"

    def _made(self, model: Model, banned: frozenset[Site], limit: int | None) -> Candidate:
        journal = self.rewriting.apply(model, banned, limit)
        if model.edited:
            tflite.write(model, self.path)
        return Candidate(model, journal, self.path)

    def replay(self, banned: frozenset[Site], limit: int | None) -> Candidate:
        return self._made(self.rewriting.load(), banned, limit)

    def first(self, model: Model) -> Candidate:
        """Each rewrite may add a few bytes. If together they break the promise on size, each may add fewer."""
        candidate = self._made(model, frozenset(), None)
        rewriting = self.rewriting
        largest = rewriting.source.stat().st_size + rewriting.spare_bytes
        while candidate.model.edited and self.path.stat().st_size > largest and not rewriting.options.unroll:
            if not rewriting.be_more_frugal():
                return self.replay(frozenset(), 0)
            candidate = self.replay(frozenset(), None)
        return candidate
