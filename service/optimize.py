"""The main job: a model and options in, a better model and its report out."""

import hashlib
import platform
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from api_schemas import Diff, DroppedRewrite, FileInfo, Hint, Latency, OptimizeOptions, Result, Verification
from service import __version__
from service.diff import describe
from service.errors import InvalidOption, RequirementNotMet
from service.formats import tflite
from service.formats.tflite.metadata import MEMORY_PLAN
from service.ir.graph import Model
from service.ir.releases import first_release, parse_release, release_text
from service.rewrite.context import Site
from service.rewrite.driver import Pipeline
from service.rewrite.journal import Journal
from service.rewriting import Rewriting
from service.verify import culprit, latency, samples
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
            checker = Checker(reference, source, Path(folder), given, options.tolerance, limits, options.reround)
            settled = culprit.settle(candidate, attempts.replay, checker)
            candidate, checked = settled.candidate, settled.verdict.rewrites_checked
            verification, reproducible = _verification(settled, checker), not checker.runner.hit_limit
        _require_runtime(candidate.model, options.runtime)
        if "verified" in options.require and verification.unchecked_rewrites:
            raise RequirementNotMet(f"require=verified, and this went unchecked: {' '.join(verification.not_checked)}")
        if not candidate.model.edited:
            shutil.copyfile(source, candidate.path)
        made = _file_info(candidate.path)
        after = describe.totals(candidate.model, made.bytes)
        timed, warnings = None, []
        if options.benchmark:
            progress("timing")
            timed = _latency(rewriting.load(), source, candidate.path, memory_bytes)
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
        warnings=warnings + _warnings(candidate, diff),
        hints=_hints(candidate.journal),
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


def _require_runtime(model: Model, runtime: str | None) -> None:
    if runtime in (None, "keep", "latest"):
        return
    wanted = parse_release(str(runtime))
    needs = Counter((first_release(op.kind, op.version), op.kind.name, op.version) for op in model.ops())
    too_new = [
        f"{kind} version {version} needs {release_text(release)} ({count} op{'s' * (count > 1)})"
        for (release, kind, version), count in sorted(needs.items(), reverse=True)
        if release > wanted
    ]
    if too_new:
        raise RequirementNotMet(f"runtime={runtime}, and these have no older form: {'; '.join(too_new)}.")


def _hints(journal: Journal) -> list[Hint]:
    unlocked: dict[str, Counter[str]] = {}
    for miss in journal.near_misses.values():
        if miss.option:
            unlocked.setdefault(miss.option, Counter())[miss.rule.name] += 1
    return [
        Hint(
            option=option,
            rewrites=counts,
            sentence=f"{option} would allow " + ", ".join(f"{name} ({count}x)" for name, count in counts.items()) + ".",
        )
        for option, counts in unlocked.items()
    ]


def _latency(model: Model, before: Path, after: Path, memory_bytes: int) -> Latency | str:
    times = latency.measure(model, [before, after], limits_for(model, before.stat().st_size, memory_bytes))
    if isinstance(times, str):
        return times
    method = f"Best run of each, in turns, on one {platform.machine()} thread under XNNPACK."
    return Latency(before_ms=round(times[0] * 1e3, 5), after_ms=round(times[1] * 1e3, 5), method=method)
