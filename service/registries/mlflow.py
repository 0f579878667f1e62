"""One model version in MLflow, through its REST API and its artifact proxy.

Results go to a run of graphopt's own and to tags on the version. No version is made, so no event comes back.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import quote, urlsplit

from api_schemas import Job, OptimizeOptions, Result
from service import queries
from service.errors import InvalidOption, RegistryRefused, TooLarge
from service.registries.outbound import Outbound
from service.report import markdown
from service.settings import Settings

EXPERIMENT = "graphopt"
_ARTIFACTS = "api/2.0/mlflow-artifacts/artifacts"
_MOST_FOLDERS, _MOST_MODELS = 1000, 64
_SUFFIXES = (".tflite", ".onnx")
_LONGEST_KEY_PART = 150
_RUN_STATUS = {"succeeded": "FINISHED", "failed": "FAILED", "cancelled": "KILLED"}


def options_of(entry: str) -> OptimizeOptions:
    """From an entry of GRAPHOPT_MLFLOW_TARGETS: a target, and perhaps a query, as in `gpu?io=narrow`."""
    return queries.parse(OptimizeOptions, f"target={entry.replace('?', '&', 1)}")


def _key_part(artifact: str) -> str:
    """MLflow allows few characters in a tag's key. The hash keeps paths apart that would otherwise meet."""
    safe = re.sub(r"[^\w.\- /]", "_", artifact)[-_LONGEST_KEY_PART:]
    return safe if safe == artifact else f"{safe}-{hashlib.sha256(artifact.encode()).hexdigest()[:8]}"


class Version:
    def __init__(self, settings: Settings, name: str, version: str, workspace: str | None, job_id: str) -> None:
        if settings.mlflow_url is None:
            raise InvalidOption("This worker has no GRAPHOPT_MLFLOW_URL. Give the workers the API's settings.")
        token, user, password = settings.mlflow_token, settings.mlflow_username, settings.mlflow_password
        headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        self._http = Outbound(
            [settings.mlflow_url, *settings.allowed_origins],
            base_url=str(settings.mlflow_url),
            headers=headers | ({"X-MLFLOW-WORKSPACE": workspace} if workspace else {}),
            auth=(user, password.get_secret_value()) if user and password else None,
        )
        self._version, self._job_id = {"name": name, "version": version}, job_id
        self._most_bytes = settings.max_upload_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def _json(self, method: str, url: str, tolerated: tuple[int, ...] = (), **options: Any) -> Any:
        with self._http.stream(method, url, tolerated, **options) as response:
            try:
                return json.loads(response.read() or b"{}")
            except ValueError as error:
                raise RegistryRefused("GRAPHOPT_MLFLOW_URL does not answer as MLflow does.") from error

    def _get(self, route: str, tolerated: tuple[int, ...] = (), **params: str) -> Any:
        return self._json("GET", f"api/2.0/mlflow/{route}", tolerated, params=params)

    def _post(self, route: str, tolerated: tuple[int, ...] = (), **body: Any) -> Any:
        return self._json("POST", f"api/2.0/mlflow/{route}", tolerated, json=body)

    def _tag(self, key: str, value: str) -> None:
        self._post("model-versions/set-tag", (), **self._version, key=f"graphopt.{key}", value=value)

    def _proxied(self, uri: str) -> PurePosixPath:
        """Where the artifact proxy has `uri`. Whatever host it names, only the configured server is asked."""
        parts = urlsplit(uri)
        if parts.scheme == "runs":
            run_id, _, below = parts.path.strip("/").partition("/")
            return self._proxied(self._get("runs/get", run_id=run_id)["run"]["info"]["artifact_uri"]) / below
        if parts.scheme == "models":
            return self._proxied(self._behind(parts.path.strip("/").split("/")))
        if parts.scheme == "mlflow-artifacts":
            return PurePosixPath(parts.path.strip("/"))
        if _ARTIFACTS in parts.path:
            return PurePosixPath(parts.path.partition(_ARTIFACTS)[2].strip("/"))
        raise RegistryRefused(
            f"MLflow keeps these files at a {parts.scheme or 'file'}: address, not behind its artifact proxy. "
            "Run `mlflow server` with --serve-artifacts, its default."
        )

    @staticmethod
    def _url(path: PurePosixPath) -> str:
        if ".." in path.parts:
            raise RegistryRefused(f"The artifact path {path} leaves its folder.")
        return f"{_ARTIFACTS}/{quote(str(path))}"

    def _behind(self, path: list[str]) -> str:
        """Where `models:/ID`, `models:/NAME/VERSION` or `models:/NAME@ALIAS` leads."""
        name, _, alias = path[0].rpartition("@") if "@" in path[0] else (path[0], "", "")
        if not (alias or path[1:]):
            return str(self._get(f"logged-models/{quote(name, safe='')}")["model"]["info"]["artifact_uri"])
        version = (
            self._get("registered-models/alias", name=name, alias=alias)["model_version"]["version"]
            if alias
            else path[1]
        )
        return str(self._get("model-versions/get-download-uri", name=name, version=version)["artifact_uri"])

    def _logged_model(self, run_id: str, name: str) -> str | None:
        """The address of the model that the run logged under that name, if it did."""
        experiment = self._get("runs/get", run_id=run_id)["run"]["info"]["experiment_id"]
        page: dict[str, str] = {}
        while True:
            found = self._post(
                "logged-models/search", (), experiment_ids=[experiment], filter=f"name = {name!r}", **page
            )
            for info in (model["info"] for model in found.get("models", [])):
                if info.get("source_run_id") == run_id:
                    return str(info["artifact_uri"])
            if not found.get("next_page_token"):
                return None
            page = {"page_token": found["next_page_token"]}

    def _sources(self) -> list[PurePosixPath]:
        """As for MLflow's client, `runs:/RUN/NAME` holds the run's files and, over them, its logged model's."""
        uri = self._get("model-versions/get-download-uri", (), **self._version)["artifact_uri"]
        run_id, _, inside = urlsplit(uri).path.strip("/").partition("/")
        name, _, below = inside.partition("/")
        logged = self._logged_model(run_id, name) if uri.startswith("runs:") and name else None
        return [self._proxied(uri), *([self._proxied(logged) / below] if logged else [])]

    def _experiment(self) -> Any:
        return self._get("experiments/get-by-name", (404,), experiment_name=EXPERIMENT).get("experiment")

    def _listed(self, folder: PurePosixPath) -> list[Any]:
        """Nothing, for a file and for what is not there."""
        return list(self._json("GET", _ARTIFACTS, params={"path": str(folder)}).get("files", []))

    def _files(self, source: PurePosixPath) -> Iterator[tuple[str, PurePosixPath]]:
        folders = [source]
        for folder in folders:
            listed = self._listed(folder)
            if (
                not listed
                and folder == source
                and any(file["path"] == source.name for file in self._listed(source.parent))
            ):
                yield source.name, source
            for path, file in ((folder / file["path"], file) for file in listed):
                if file.get("is_dir"):
                    folders.append(path)
                else:
                    yield str(path.relative_to(source)), path
            if len(folders) > _MOST_FOLDERS:
                raise TooLarge(f"A version may hold {_MOST_FOLDERS:,} folders.")

    def models(self) -> dict[str, PurePosixPath]:
        """The version's models by their names in it. None if graphopt made them."""
        sources, own = self._sources(), self._experiment()
        if own and sources[0].is_relative_to(self._proxied(own["artifact_location"])):
            return {}
        files = {name: path for source in sources for name, path in self._files(source)}
        if not files:
            raise RegistryRefused("The version's source holds no file, in its run or in a logged model.")
        found = {name: path for name, path in files.items() if path.suffix.lower() in _SUFFIXES}
        if len(found) > _MOST_MODELS:
            raise TooLarge(f"A version may hold {_MOST_MODELS} models.")
        return found

    def download(self, path: PurePosixPath, destination: Path) -> Path:
        return self._http.download(self._url(path), destination, self._most_bytes)

    def _existing_run(self) -> Any:
        if (experiment := self._experiment()) is None:
            return None
        wanted = f"tags.`graphopt.job` = '{self._job_id}'"
        runs = self._post("runs/search", experiment_ids=[experiment["experiment_id"]], filter=wanted).get("runs")
        return runs[0]["info"] if runs else None

    @cached_property
    def _run(self) -> Any:
        """The same one in every attempt at the job."""
        if found := self._existing_run():
            return found
        self._post("experiments/create", (400,), name=EXPERIMENT)
        experiment = self._experiment()
        if experiment is None or experiment["lifecycle_stage"] != "active":
            raise RegistryRefused(f"MLflow's experiment {EXPERIMENT!r} is deleted or cannot be made. Restore it.")
        tags = {"job": self._job_id, "model": self._version["name"], "version": self._version["version"]}
        return self._post(
            "runs/create",
            experiment_id=experiment["experiment_id"],
            run_name=f"{self._version['name']} v{self._version['version']}",
            start_time=int(time.time() * 1000),
            tags=[{"key": f"graphopt.{key}", "value": value} for key, value in tags.items()],
        )["run"]["info"]

    def publish(self, artifact: str, model: Path, result_json: bytes) -> None:
        result = Result.model_validate_json(result_json)
        target = result.options.target
        name = f"{target}/{artifact}" + ".tflite" * artifact.lower().endswith(".onnx")
        folder = self._proxied(self._run["artifact_uri"])
        with model.open("rb") as file:
            contents = {"": file, ".json": result_json, ".md": markdown.of_result(artifact, result).encode()}
            for suffix, content in contents.items():
                self._json("PUT", self._url(folder / f"{name}{suffix}"), content=content)
        key = f"{target}.{_key_part(artifact)}"
        self._tag(f"{key}.uri", f"runs:/{self._run['run_id']}/{name}")
        self._tag(f"{key}.ops", f"{result.diff.before.ops} -> {result.diff.after.ops}")
        self._tag(f"{key}.check", result.verification.status)
        if result.accelerator:
            self._tag(f"{key}.verdict", result.accelerator.verdict)

    def conclude(self, job: Job) -> None:
        """`graphopt.status` comes last, so that whoever waits for it finds the rest."""
        if run := self._existing_run():
            ended = int(time.time() * 1000)
            self._post("runs/update", run_id=run["run_id"], status=_RUN_STATUS[job.status], end_time=ended)
            self._tag("run_id", run["run_id"])
        if job.error:
            self._tag("error", job.error.detail)
        self._tag("status", "skipped" if job.status == "succeeded" and not job.results else job.status)
