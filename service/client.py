"""The Python client of a graphopt server. `Client` and `ClientError` are public, as docs/usage.md promises.

with Client("https://graphopt.example", api_key) as client:
    result = client.optimize("in.tflite", "out.tflite", OptimizeOptions(target="gpu"))
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import tenacity
from pydantic import BaseModel, ValidationError

from api_schemas import Health, Job, Kit, Measurement, OptimizeOptions, Problem, Result
from service import __version__, files
from service.errors import PROBLEM_PREFIX, InvalidOption

__all__ = ["Client", "ClientError"]

_T = TypeVar("_T")
_Answer = TypeVar("_Answer", bound=BaseModel)
_File = str | os.PathLike[str]
# A stream of events sends a comment every 15 s, but a large upload is answered only once it is stored.
_TIMEOUT = httpx.Timeout(300, connect=10)
_PASSING = (408, 429, 502, 503, 504)
_LONGEST_BUSY_SECONDS = 900
_BACK_OFF = tenacity.wait_exponential(0.25, max=30) + tenacity.wait_random(0, 0.25)
_SUBMISSIONS = 3


class ClientError(Exception):
    """The server refused, a job failed, or no server answered. `problem.type` is stable."""

    def __init__(self, problem: Problem, retry_after: float = 0) -> None:
        super().__init__(problem.detail)
        self.problem = problem
        self._retry_after = retry_after

    def _is(self, *names: str) -> bool:
        return self.problem.type.removeprefix(PROBLEM_PREFIX) in names


def _error(name: str, status: int, detail: str) -> ClientError:
    title = name.replace("-", " ").capitalize()
    return ClientError(Problem(type=PROBLEM_PREFIX + name, title=title, status=status, detail=detail))


def _refusal(response: httpx.Response) -> ClientError:
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:
        cause = f"{response.url.host} answered {response.status_code} {response.reason_phrase}, not as graphopt does."
        problem = _error("unreachable", response.status_code, cause).problem
    wait = response.headers.get("retry-after", "")
    return ClientError(problem, int(wait) if wait.isdecimal() else 0)


def _failure(state: tenacity.RetryCallState) -> ClientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, ClientError)
    return error


def _parsed(kind: type[_Answer], content: str | bytes) -> _Answer:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        raise _error("unreachable", 400, "The server does not answer as graphopt does. Check its URL.") from error


def _sha256(path: _File) -> str:
    return files.file_info(Path(path)).sha256


class Client:
    """Threads may share one.

    A request that finds no server is repeated `retries` times, with growing pauses. A full queue or a rate limit is
    waited out for up to 15 minutes.
    """

    def __init__(self, url: str, api_key: str | None = None, *, retries: int = 6) -> None:
        headers = {"User-Agent": f"graphopt/{__version__}"} | (
            {"Authorization": f"Bearer {api_key}"} if api_key else {}
        )
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise _error("invalid-option", 422, f"The server's URL or the API key is not valid: {error}.") from error
        if self._http.base_url.scheme not in ("http", "https"):
            raise _error("invalid-option", 422, f"{url!r} should start with http:// or https://.")
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def optimize(
        self,
        model: _File,
        destination: _File,
        options: OptimizeOptions | None = None,
        samples: _File | None = None,
        *,
        profile: _File | None = None,
        recipe: _File | None = None,
        progress: Callable[[Job], object] | None = None,
    ) -> Result:
        """Write the optimized model to `destination`, whole or not at all, and return its report.

        Of the files that are sent, the destination may only be the model, and only if both are a .tflite.
        """
        sent = {"the model": model, "the samples": samples, "the profile": profile, "the recipe": recipe}
        if files.is_tflite(Path(model)) and not (options and (options.format == "mlir" or options.pipeline)):
            del sent["the model"]
        try:
            files.require_spared(
                "The result", Path(destination), ((role, Path(file)) for role, file in sent.items() if file)
            )
        except InvalidOption as error:
            raise ClientError(error.problem()) from None

        def whole_way() -> Result:
            job = self.wait(self.submit(model, options, samples, profile=profile, recipe=recipe), progress)
            if job.status != "succeeded":
                raise ClientError(job.error) if job.error else _error("cancelled", 409, "The job was cancelled.")
            result = self.result(job.results[0].key)
            self.download(result, destination)
            return result

        # The server may lose a job or a file on the way: to eviction, to corruption, or with Redis's memory.
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, ClientError) and error._is("not-found", "upload-needed")
            ),
            stop=tenacity.stop_after_attempt(_SUBMISSIONS),
            reraise=True,
        )(whole_way)

    def submit(
        self,
        model: _File,
        options: OptimizeOptions | None = None,
        samples: _File | None = None,
        *,
        profile: _File | None = None,
        recipe: _File | None = None,
    ) -> Job:
        """Start a job. The files are uploaded only if the server has neither them nor the result."""
        given = {"model": model, "samples": samples, "profile": profile, "recipe": recipe}
        paths = {name: Path(file) for name, file in given.items() if file}
        options = options or OptimizeOptions()
        # Beside a recipe even a default counts, but the server takes `npu` only with its target.
        stated = options.model_fields_set - {"npu"} if recipe else ()
        query = options.stating(stated).model_dump(exclude_unset=True, exclude_none=True)
        query |= {f"{name}_sha256": _sha256(path) for name, path in paths.items()}

        def upload() -> Job:
            with ExitStack() as stack:
                opened = {name: stack.enter_context(path.open("rb")) for name, path in paths.items()}
                # A raw body spares the server a copy.
                body: dict[str, Any] = {"files": opened} if len(opened) > 1 else {"content": opened["model"]}
                return self._ask(Job, "POST", "/v1/jobs", params=query, **body)

        try:
            return self._retrying(lambda: self._ask(Job, "POST", "/v1/jobs", params=query))
        except ClientError as error:
            if not error._is("upload-needed"):
                raise
        return self._retrying(upload)

    def wait(self, job: Job, progress: Callable[[Job], object] | None = None) -> Job:
        """The job when it has ended, in whatever way. `progress` sees each change."""

        def follow() -> Job | None:
            seen = None
            try:
                with self._stream("GET", f"/v1/jobs/{job.id}/events") as response:
                    for line in response.iter_lines():
                        if line.startswith("data:"):
                            seen = _parsed(Job, line.removeprefix("data:"))
                            if progress:
                                progress(seen)
            except ClientError:
                # A proxy may cut every long stream. Only one that brought nothing counts as a failed try.
                if seen is None:
                    raise
            return seen

        while not job.done:
            job = self._retrying(follow) or self.job(job.id)
        return job

    def job(self, job_id: str) -> Job:
        return self._retrying(lambda: self._ask(Job, "GET", f"/v1/jobs/{job_id}"))

    def cancel(self, job_id: str) -> Job:
        return self._retrying(lambda: self._ask(Job, "DELETE", f"/v1/jobs/{job_id}"))

    def result(self, key: str) -> Result:
        return self._retrying(lambda: self._ask(Result, "GET", f"/v1/results/{key}"))

    def version(self) -> str:
        """The server's release."""
        return self._retrying(lambda: self._ask(Health, "GET", "/healthz")).version

    def download(self, result: Result, destination: _File) -> None:
        """Write a result's model, whole and with its hash checked, or not at all."""
        with tempfile.TemporaryDirectory(dir=Path(destination).parent, prefix=".graphopt-") as folder:
            self._fetch(f"/v1/results/{result.key}/model", result.model.sha256, partial := Path(folder, "model"))
            partial.replace(destination)

    def download_kit(self, key: str, folder: _File) -> Kit:
        """What it takes to measure a result on this machine. Each of its files goes to `folder`, named by its hash."""
        kit = self._retrying(lambda: self._ask(Kit, "GET", f"/v1/results/{key}/kit"))
        for sha256 in kit.files:
            self._fetch(f"/v1/results/{key}/kit/{sha256}", sha256, Path(folder, sha256))
        return kit

    def add_measurement(self, key: str, measurement: Measurement) -> Measurement:
        """Report a measurement. `result(key).measurements` then lists it."""
        path, body = f"/v1/results/{key}/measurements", measurement.model_dump(mode="json")
        return self._retrying(lambda: self._ask(Measurement, "POST", path, json=body))

    def _fetch(self, path: str, sha256: str, destination: Path) -> None:
        def fetch() -> None:
            with self._stream("GET", path) as response, destination.open("wb") as file:
                file.writelines(response.iter_bytes())
            if _sha256(destination) != sha256:
                raise _error("unreachable", 502, "The model was changed on its way from the server.")

        self._retrying(fetch)

    @contextmanager
    def _stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx.HTTPError as error:
            server = self._http.base_url.netloc.decode()
            raise _error("unreachable", 503, f"{server} did not answer ({error}).") from error

    def _ask(self, kind: type[_Answer], method: str, path: str, **options: Any) -> _Answer:
        with self._stream(method, path, **options) as response:
            return _parsed(kind, response.read())

    def _retrying(self, request: Callable[[], _T]) -> _T:
        def gives_up(state: tenacity.RetryCallState) -> bool:
            if _failure(state)._is("queue-full", "rate-limited"):
                return state.idle_for + _failure(state)._retry_after > _LONGEST_BUSY_SECONDS
            return state.attempt_number > self._retries

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, ClientError) and error.problem.status in _PASSING
            ),
            wait=lambda state: _failure(state)._retry_after + _BACK_OFF(state),
            stop=gives_up,
            reraise=True,
        )(request)
