"""`graphopt optimize`: one model or many, here or on a server, through the same gates."""

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from api_schemas import OptimizeOptions, Result
from api_schemas.options import FILES
from api_schemas.size import Size
from service import __version__, files
from service.cli import paths
from service.cli.failures import Failure, explained
from service.cli.streams import ProgressLine, say
from service.errors import InvalidOption, RequirementNotMet
from service.formats import c_array
from service.report import markdown, summary
from service.report.diff import render

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_AT_ONCE_ON_A_SERVER = 8
_Progress = Callable[[str], None]
_Optimizer = Callable[[Path, Path, _Progress], Result]


class Batch(BaseModel, defer_build=True):
    models: list[Path]
    output: str
    report: Path | None = None
    samples: Path | None = None
    profile: Path | None = None
    recipe: Path | None = None
    quiet: bool = False
    server: str | None = None
    retries: NonNegativeInt = 6
    max_size: Size | None = None
    release: str | None = None

    def destinations(self, suffix: str | None) -> list[Path]:
        """In a folder, a result is named as its model is, with the suffix of its format."""
        output = Path(self.output)
        if len(self.models) == 1 and not (output.is_dir() or self.output.endswith("/")):
            return [output]
        converted = (".mlir", ".mlirbc", ".zip", ".pb", ".pbtxt", ".onnx")
        names = [
            model.with_suffix(suffix or ".tflite").name if suffix or model.suffix.lower() in converted else model.name
            for model in self.models
        ]
        [(name, count)] = Counter(names).most_common(1)
        if count > 1:
            raise InvalidOption(f"{count} models are named {name}, and one would replace the other in {output}.")
        return [output / name for name in names]

    def require_nothing_replaced(self, destinations: list[Path], is_mlir: bool) -> None:
        """Of all that is read, only a .tflite may be replaced, and only by its own result as a .tflite."""
        read = [(f"the {name}", path) for name in FILES if (path := getattr(self, name))]
        read += [("a model's weights", path) for model in self.models for path in paths.weights_beside(model)]
        models = [("a model", path) for path in self.models]
        for model, destination in zip(self.models, destinations, strict=True):
            stays_tflite = files.is_tflite(model) and not is_mlir and destination.suffix.lower() not in c_array.SUFFIXES
            others = [each for each in models if each[1] != model] if stays_tflite else models
            files.require_spared("-o", destination, read + others)
        if self.report:
            files.require_spared(
                "--report", self.report, read + models + [("the output", path) for path in destinations]
            )
        if self.report and self.report.is_dir():
            raise InvalidOption(f"--report {self.report} is a folder. Give it a file's path.")

    def require_release(self, found: str) -> None:
        if self.release not in (None, found):
            raise RequirementNotMet(f"--release asks for graphopt {self.release}, and this is {found}.")

    def require(self, result: Result) -> None:
        self.require_release(result.version)
        if self.max_size is not None and result.model.bytes > self.max_size:
            raise RequirementNotMet(f"The result has {result.model.bytes:,} bytes, over --max-size {self.max_size:,}.")


@dataclass(frozen=True)
class _Done:
    model: Path
    result: Result | None
    failure: Failure | None


def _one(batch: Batch, optimizer: _Optimizer, model: Path, destination: Path) -> _Done:
    result, line = None, ProgressLine()
    label = f"{model.name}: " if len(batch.models) > 1 else ""
    try:
        with explained(), paths.whole_model(model) as source, paths.writing(destination) as made:
            result = optimizer(source, made, lambda stage: None if batch.quiet else line.show(label + stage))
            batch.require(result)
            if destination.suffix.lower() in c_array.SUFFIXES:
                with made.rename(made.with_name("model")).open("rb") as model_file, made.open("w") as file:
                    file.writelines(c_array.source(model_file, destination.stem, result))
    except Failure as failure:
        return _Done(model, result, failure)
    return _Done(model, result, None)


def _here(batch: Batch, options: OptimizeOptions, destinations: list[Path]) -> Iterator[_Done]:
    # The IR lives until a model is done, so looking for garbage as often as Python does only takes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from service.optimize import optimize

    def optimizer(model: Path, made: Path, progress: _Progress) -> Result:
        return optimize(
            model, made, options, batch.samples, profile_file=batch.profile, recipe_file=batch.recipe, progress=progress
        )

    batch.require_release(__version__)
    for model, destination in zip(batch.models, destinations, strict=True):
        yield _one(batch, optimizer, model, destination)


def _on_server(batch: Batch, options: OptimizeOptions, destinations: list[Path]) -> Iterator[_Done]:
    from multiprocessing.pool import ThreadPool

    from service.cli import remote

    @remote.asking()
    def optimizer(model: Path, made: Path, progress: _Progress) -> Result:
        return client.optimize(
            model,
            made,
            options,
            batch.samples,
            profile=batch.profile,
            recipe=batch.recipe,
            progress=lambda job: progress(job.stage or job.status),
        )

    # Unlike an executor's, this pool's threads do not hold the process after Ctrl-C.
    with remote.connected(str(batch.server), batch.retries) as client:
        batch.require_release(client.version())
        with ThreadPool(_AT_ONCE_ON_A_SERVER) as threads:
            yield from threads.imap(
                lambda pair: _one(batch, optimizer, *pair), zip(batch.models, destinations, strict=True)
            )


def _markdown(done: _Done) -> Iterable[str]:
    if done.failure:
        yield markdown.of_failure(done.model.name, str(done.failure))
    if done.result:
        yield markdown.of_result(done.model.name, done.result)


def _html(outcomes: list[_Done]) -> str:
    from service.report.page import documents, views

    failed = [views.of_failure(done.model.name, str(done.failure)) for done in outcomes if done.failure]
    return documents.report(
        failed + [views.of_result(done.model.name, done.result) for done in outcomes if done.result]
    )


def _report(suffix: str, outcomes: list[_Done]) -> str:
    results = [done.result for done in outcomes if done.result]
    if suffix in (".html", ".htm"):
        return _html(outcomes)
    if suffix == ".md":
        return "\n".join(section for done in outcomes for section in _markdown(done))
    if form := {".txt": render.as_text, ".diff": render.as_text, ".dot": render.as_dot}.get(suffix):
        return "\n".join(form(result.diff) for result in results)
    texts = [done.result.model_dump_json(indent=1) if done.result else "null" for done in outcomes]
    return texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"


def _say_findings(result: Result, subject: str) -> None:
    for each in result.findings:
        say(f"graphopt: {subject}{each.severity}: {each.text} [{each.code}]\n", sys.stderr)


def run(batch: Batch, options: OptimizeOptions) -> int:
    """The highest exit code of any model. One that fails does not hold back the others."""
    is_mlir = options.format == "mlir" or bool(options.pipeline)
    destinations = batch.destinations(".mlir" if is_mlir else None)
    batch.require_nothing_replaced(destinations, is_mlir)
    written = list(filter(None, (destinations[0], batch.report)))
    for path in written:
        path.parent.mkdir(parents=True, exist_ok=True)
    stream = sys.stderr if any(map(paths.is_standard_output, written)) else sys.stdout
    outcomes, exit_code, is_many = [], 0, len(batch.models) > 1
    with ExitStack() as stack:
        sent = {name: stack.enter_context(paths.readable(path)) for name in FILES if (path := getattr(batch, name))}
        for done in (_on_server if batch.server else _here)(batch.model_copy(update=sent), options, destinations):
            outcomes.append(done)
            if not batch.quiet:
                ProgressLine().show("")
            if done.failure:
                exit_code = max(exit_code, done.failure.report(str(done.model) if is_many else ""))
            elif done.result and batch.quiet:
                _say_findings(done.result, f"{done.model}: " * is_many)
            elif done.result:
                say(f"{done.model}:\n" * is_many + summary.of_result(done.result) + "\n" * is_many, stream)
    if batch.report:
        with paths.writing(batch.report) as made:
            made.write_text(_report(batch.report.suffix.lower(), outcomes), "utf-8", "backslashreplace")
    return exit_code
