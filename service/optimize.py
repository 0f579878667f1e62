"""The main job: a model and options in, a better model and its report out."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from api_schemas import Diff, DroppedRewrite, FileInfo, OptimizeOptions, Result, Verification
from service import __version__
from service.diff import describe
from service.errors import InvalidOption, RequirementNotMet
from service.formats import tflite
from service.formats.tflite.metadata import MEMORY_PLAN
from service.ir.graph import Model
from service.ir.releases import parse_release
from service.rewrite.context import Site
from service.rewrite.driver import Pipeline
from service.rewriting import Rewriting
from service.verify import culprit, samples
from service.verify.checker import Checker, limits_for
from service.verify.culprit import Candidate

DEFAULT_MEMORY_BYTES = 8 << 30
_MAX_WARNINGS = 100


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
    original = _file_info(source)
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
            checker = Checker(reference, source, Path(folder), given, options.tolerance, limits)
            settled = culprit.settle(candidate, attempts.replay, checker)
            candidate, checked = settled.candidate, settled.verdict.rewrites_checked
            verification, reproducible = _verification(settled, checker), not checker.runner.hit_limit
        if "verified" in options.require and verification.unchecked_rewrites:
            raise RequirementNotMet(f"require=verified, and this went unchecked: {' '.join(verification.not_checked)}")
        if not candidate.model.edited:
            shutil.copyfile(source, candidate.path)
        made = _file_info(candidate.path)
        after = describe.totals(candidate.model, made.bytes)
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
        warnings=_warnings(candidate, diff),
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
        """Each rewrite may add a few bytes. If together they break the promise on size, none may."""
        candidate = self._made(model, frozenset(), None)
        if model.edited and self.path.stat().st_size > 1.1 * self.rewriting.source.stat().st_size + 4096:
            self.rewriting.context = replace(self.rewriting.context, may_grow=False)
            return self.replay(frozenset(), None)
        return candidate


def _file_info(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(sha256=hashlib.file_digest(file, "sha256").hexdigest(), bytes=file.tell())


def _verification(settled: culprit.Settled, checker: Checker) -> Verification:
    verdict = settled.verdict
    unchecked = verdict.rewrites_checked.count(False)
    return Verification(
        status="verified" if not unchecked else "partial" if any(verdict.rewrites_checked) else "unchecked",
        runtime=f"ai-edge-litert {metadata.version('ai-edge-litert')}",
        checked=verdict.checked,
        not_checked=verdict.not_checked,
        unchecked_rewrites=unchecked,
        largest_error=verdict.largest_error,
        tolerance=checker.band.tolerance,
        dropped=[
            DroppedRewrite(rule=rewrite.rule.name, ops=[op.kind for op in rewrite.removed], reason=reason)
            for rewrite, reason in settled.dropped
        ],
    )


def _warnings(candidate: Candidate, diff: Diff) -> list[str]:
    model = candidate.model
    found = list(candidate.journal.warnings)
    if parse_release(diff.after.oldest_runtime) > parse_release(diff.before.oldest_runtime):
        found.append(
            f"The result needs LiteRT {diff.after.oldest_runtime}; the input needed {diff.before.oldest_runtime}."
        )
    if model.edited and any(name == MEMORY_PLAN for name, _ in model.metadata):
        found.append("The offline memory plan no longer fits the graph, so it now leaves every tensor to the runtime.")
    more = len(model.warnings) - _MAX_WARNINGS
    return found + model.warnings[:_MAX_WARNINGS] + ([f"And {more} more defects."] if more > 0 else [])
