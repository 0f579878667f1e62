"""One attempt at a run, inside a worker process. The same code serves the embedded pool and RQ."""

import hashlib
import secrets
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath

import tenacity

from api_schemas import FileInfo, InspectOptions, JobResult, OptimizeOptions
from service import inspection, logs
from service.convert.onnx import external
from service.errors import Bug, GraphoptError, JobDied, Unavailable, UploadNeeded
from service.files import file_info
from service.jobs import disks, fleet, keys, tasks
from service.jobs.records import HOOKS, Outcome, Run, under_prefix
from service.jobs.results import Record
from service.jobs.storage import Storage
from service.measuring.kit import KitMaker
from service.optimize import optimize
from service.registries import generic, mlflow
from service.report.page import documents
from service.runtimes.runner import Runner
from service.settings import Settings

# Long enough for Redis to restart, so that finished work is not thrown away.
_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    wait=tenacity.wait_fixed(0.25),
    stop=tenacity.stop_after_delay(30),
    reraise=True,
)


def ran_too_long(settings: Settings) -> Outcome:
    error = JobDied(f"The job ran past {settings.job_seconds:g} s. The operator can raise GRAPHOPT_JOB_SECONDS.")
    return Outcome(error=error.problem())


def cause_of_death(exit_code: int) -> str:
    return signal.strsignal(-exit_code) or "a signal" if exit_code < 0 else f"exit code {exit_code}"


def result_of(record: Record, name: str, target: str) -> JobResult:
    return JobResult(name=name, target=target, key=record.key, url=f"/v1/results/{record.key}", model=record.model)


def attempt(storage: Storage, run_id: str, folder: Path) -> None:
    """Errors are recorded, not raised: only the death of this process is worth a retry."""
    ledger = storage.ledger
    run = _patiently(ledger.begin)(run_id)
    if run is None:
        return
    logs.request_id.set(run.request_id)
    logs.log.info("run began", extra={"run": run.id, "kind": run.task.kind, "attempt": run.attempts, "jobs": run.jobs})
    try:
        with disks.needing_space():
            outcome = _Work(storage, run, folder).perform()
    except Unavailable as error:
        logs.log.warning("run put off", extra={"run": run.id, "error": str(error)})
        _patiently(ledger.put_off)(run_id, error)
        return
    except fleet.WrongWorker as wrong:
        _patiently(ledger.hand_on)(run_id, wrong.needs)
        return
    except GraphoptError as error:
        outcome = Outcome(error=error.problem())
    except MemoryError:
        limit = storage.settings.job_memory_bytes.human_readable()
        cause = f"The job needed more than {limit}. The operator can raise GRAPHOPT_JOB_MEMORY_BYTES."
        outcome = Outcome(error=JobDied(cause).problem())
    except Exception:
        logs.log.exception("run failed", extra={"run": run.id})
        outcome = Outcome(error=Bug().problem())
    _patiently(ledger.finish)(run_id, outcome)


class _Work:
    def __init__(self, storage: Storage, run: Run, folder: Path) -> None:
        self._run, self._folder = run, folder
        self._settings, self._cache, self._ledger = storage.settings, storage.cache, storage.ledger
        self._measurements, self._senders, self._fleet = (
            storage.measurements,
            storage.senders,
            fleet.Fleet(storage.store),
        )

    def perform(self) -> Outcome:
        match task := self._run.task:
            case tasks.Optimize():
                record, from_cache = self._optimized(task, self._input)
                return Outcome(results=[result_of(record, "model", task.options.target)], from_cache=from_cache)
            case tasks.Inspect():
                profile = self._input("profile") if "profile" in task.files else None
                given = self._input("model"), task.options, profile, self._settings.job_memory_bytes
                self._require_able(task.options, given[0])
                is_text = task.format == "text"
                return self._text(
                    inspection.listing(*given) if is_text else inspection.inspect(*given).model_dump_json()
                )
            case tasks.Compare():
                before, after = self._input("before"), self._input("after")
                self._require_able(InspectOptions(), before, after)
                diff = inspection.compare(before, after, self._settings.job_memory_bytes)
                return self._text(documents.comparison(diff, task.format))
            case tasks.MakeKit():
                return self._kit(task)
            case tasks.GenericEvent():
                self._progress("fetching the model")
                model = generic.fetch(self._settings, task.event, self._folder / "model")
                record = self._optimized_file(model, task.event.options)
                return Outcome(results=[result_of(record, "model", task.event.options.target)])
            case tasks.MlflowVersion():
                return self._mlflow(task)
            case tasks.Announce():
                return self._announce(task.subject)

    def _require_able(self, options: InspectOptions, *models: Path) -> None:
        """What an earlier worker handed the run on for still counts, so that two do not pass it back and forth."""
        needs = set(self._run.needs).union(*(fleet.needs_of(options, model) for model in models))
        self._fleet.require_none_better(needs, keys.environment())

    def _progress(self, stage: str) -> None:
        with suppress(Unavailable):
            self._ledger.report(self._run.id, stage)

    def _input(self, name: str) -> Path:
        path = self._cache.fetch(self._run.task.files[name], self._folder / name)
        if path is None:
            raise UploadNeeded(
                f"The stored file {name!r} is gone or was corrupt. Send it again. "
                "If that fails too, the API and the workers do not share one blob store."
            )
        return path

    def _text(self, text: str) -> Outcome:
        path = self._folder / "answer"
        path.write_text(text, "utf-8")
        blob = file_info(path)
        self._cache.add_blob(path, blob)
        return Outcome(text=blob)

    def _kit(self, task: tasks.MakeKit) -> Outcome:
        maker = KitMaker(self._folder, Runner(self._settings.job_memory_bytes), task.for_browser)
        original = self._input("original") if "original" in task.files else None
        self._require_able(task.options, *filter(None, [original]))
        kit = maker.kit(original, self._input("result"), task.options)
        for path in (self._folder / sha256 for sha256 in kit.files):
            self._cache.add_blob(path, FileInfo(sha256=path.name, bytes=path.stat().st_size))
        self._measurements.add_kit(task, kit)
        return Outcome()

    def _optimized(self, task: tasks.Optimize, file: Callable[[str], Path]) -> tuple[Record, bool]:
        """The result, and whether the cache had it."""
        model = file("model")
        self._require_able(task.options, model)
        key, made = keys.environment().result_key(task), self._folder / "optimized.tflite"
        if (record := self._cache.record(key)) and self._cache.fetch(record.model.sha256, made):
            self._cache.save_uses()
            return record, True
        samples, profile, recipe = (
            file(name) if name in task.files else None for name in ("samples", "profile", "recipe")
        )
        result = optimize(
            model,
            made,
            task.options.stating(task.stated),
            samples,
            profile_file=profile,
            recipe_file=recipe,
            progress=self._progress,
            memory_bytes=self._settings.job_memory_bytes,
        )
        # Under a key that no request leads to, the result can be fetched and is never a hit.
        is_repeatable = result.reproducible and not task.options.benchmark
        result.key = key if is_repeatable else hashlib.sha256(secrets.token_bytes()).hexdigest()
        self._progress("storing")
        _patiently(self._cache.add_blob)(made, result.model)
        return _patiently(self._cache.add_result)(result, self._folder / "report.json.gz"), False

    def _optimized_file(self, model: Path, options: OptimizeOptions) -> Record:
        """The model is stored as an upload would be, so that devices can measure it beside the result."""
        blob = file_info(model)
        if not self._cache.claim_blob(blob.sha256):
            self._cache.add_blob(Path(shutil.copyfile(model, self._folder / "original")), blob)
        self._senders.note(HOOKS, [blob.sha256])
        task = tasks.Optimize(files={"model": blob.sha256}, options=options, owner=self._senders.owner(HOOKS))
        return self._optimized(task, lambda name: model)[0]

    def _mlflow(self, task: tasks.MlflowVersion) -> Outcome:
        """One file that fails does not hold back the others."""
        outcome = Outcome()
        with mlflow.Version(self._settings, task.name, task.version, task.workspace, task.job) as version:
            for artifact, path in self._wanted(version.models()).items():
                self._progress(f"fetching {artifact}")
                model = version.download(path, self._folder / "model")
                whole = cache(partial(self._with_its_weights, model, version, path.parent))
                for options in task.options:
                    try:
                        record = self._optimized_file(whole(), options)
                    except Unavailable:
                        raise
                    except GraphoptError as error:
                        error.args = (f"{artifact} for {options.target}: {error}",)
                        outcome.error = outcome.error or error.problem()
                        continue
                    made = self._cache.fetch(record.model.sha256, self._folder / "result")
                    if made is None:
                        raise Unavailable("The result was evicted before it reached MLflow.")
                    outcome.results.append(result_of(record, artifact, options.target))
                    version.publish(artifact, made, record.result_json)
        return outcome

    def _wanted(self, models: dict[str, PurePosixPath]) -> dict[str, PurePosixPath]:
        """Where no worker takes ONNX, a version that has .tflite files too does not fail for that."""
        ready = {name: path for name, path in models.items() if path.suffix.lower() != ".onnx"}
        takes_onnx = any("onnx" in each.abilities for each in (keys.environment(), *self._fleet.alive()))
        return models if takes_onnx or not ready else ready

    def _with_its_weights(self, model: Path, version: mlflow.Version, folder: PurePosixPath) -> Path:
        def fetch(location: PurePosixPath) -> Path:
            return version.download(folder / location, self._folder / "weights")

        return external.packed(model, fetch, self._folder / "model.zip")

    def _announce(self, subject: tasks.MlflowVersion | tasks.GenericEvent) -> Outcome:
        job = self._ledger.job(subject.job, HOOKS)
        if job is None:
            raise Unavailable("The job to announce is not recorded yet.")
        if isinstance(subject, tasks.GenericEvent):
            generic.call_back(self._settings, subject.event, under_prefix(job, self._settings.root_path))
        else:
            with mlflow.Version(
                self._settings, subject.name, subject.version, subject.workspace, subject.job
            ) as version:
                version.conclude(job)
        return Outcome()
