"""The operator's settings, each read from an environment variable that starts with GRAPHOPT_."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    AnyUrl,
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    UrlConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from api_schemas.size import Size
from service.errors import InvalidOption
from service.settings import redis_urls, values

_PREFIX = "GRAPHOPT_"
_FREE_TEXT = ("mlflow_secret", "mlflow_password")
# Those of the client, the example builds, the image and the tests, and what Kubernetes sets for a service of our name.
_OF_OTHERS = re.compile(
    r"API_KEY|URL|COMMAND|PACKAGE|EXTRAS|TEST_\w+|(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_[0-9]+_(TCP|UDP|SCTP)\w*)"
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, validate_default=False)

    data_dir: values.Folder = Field(default_factory=lambda: platformdirs.user_cache_path("graphopt"))
    redis_url: Annotated[str, AfterValidator(redis_urls.checked)] | None = None
    blob_url: Annotated[AnyUrl, UrlConstraints(allowed_schemes=["s3"], host_required=True)] | None = None
    litertjs_dir: values.Folder = Path(__file__).parents[2] / "node_modules" / "@litertjs"
    tpu_python: FilePath | None = None
    """`extras` reads the variable itself, since the command needs it too."""
    cache_bytes: Size = ByteSize(20 << 30)
    cache_grace_seconds: values.Seconds = 300

    workers: values.Count = Field(default_factory=lambda: min(os.cpu_count() or 1, 4))
    max_upload_bytes: Size = ByteSize(2 << 30)
    upload_idle_seconds: values.PositiveSeconds = 60
    max_jobs: values.Count = 1000
    job_seconds: values.PositiveSeconds = 900
    job_memory_bytes: Size = ByteSize(8 << 30)
    job_keep_seconds: values.PositiveSeconds = 7 * 24 * 3600
    drain_seconds: values.Count = 60

    api_keys: values.Keys = []
    operator_keys: values.Keys = []
    private_results: bool = True
    rate_limit: values.Rate = "6000/minute"
    link_seconds: values.Count = 1800
    allow_anonymous: bool = False
    allowed_hosts: values.Hosts = []
    root_path: Annotated[str, Field(pattern=f"^{values.PATH_PREFIX}$")] = ""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    allowed_origins: values.Origins = []
    hook_secret: values.WebhookSecret | None = None
    mlflow_url: HttpUrl | None = None
    mlflow_secret: SecretStr | None = None
    mlflow_token: SecretStr | None = None
    mlflow_username: str | None = None
    mlflow_password: SecretStr | None = None
    mlflow_targets: values.Words = ["cpu"]

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, given: Any, field: ValidationInfo) -> Any:
        if not isinstance(given, str):
            return given
        if field.field_name in _FREE_TEXT:
            return given.strip("\r\n")
        if not (text := values.bare(given)):
            raise ValueError("it is blank. Give it a value, or unset it")
        return text

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if (self.mlflow_url is None) != (self.mlflow_secret is None):
            raise ValueError("GRAPHOPT_MLFLOW_URL and GRAPHOPT_MLFLOW_SECRET go together")
        if (self.mlflow_username is None) != (self.mlflow_password is None):
            raise ValueError("GRAPHOPT_MLFLOW_USERNAME and GRAPHOPT_MLFLOW_PASSWORD go together")
        wants_privacy = self.private_results and "private_results" in self.model_fields_set
        if (wants_privacy or self.operator_keys) and not self.api_keys:
            raise ValueError("GRAPHOPT_PRIVATE_RESULTS and GRAPHOPT_OPERATOR_KEYS need GRAPHOPT_API_KEYS")
        return self

    @property
    def keeps_callers_apart(self) -> bool:
        return self.private_results and bool(self.api_keys)


def read(**flags: Any) -> Settings:
    """The environment's settings, which the command's flags replace. An error names the variable."""
    _require_known_names()
    try:
        return Settings(**flags)
    except ValidationError as error:
        raise InvalidOption(" ".join(_sentence(each["loc"], each["msg"], flags) for each in error.errors())) from None


def _sentence(place: tuple[int | str, ...], message: str, flags: dict[str, Any]) -> str:
    message = message.removeprefix("Value error, ")
    if not place:
        return f"{message}."
    name = str(place[0])
    return f"--{name}: {message}." if name in flags else f"{_PREFIX}{name.upper()}: {message}."


def _require_known_names() -> None:
    known = [name.upper() for name in Settings.model_fields]
    for variable, value in os.environ.items():
        name = variable.upper().removeprefix(_PREFIX)
        is_link = name.endswith("PORT") and value.startswith(("tcp://", "udp://"))
        if name == variable.upper() or name in known or _OF_OTHERS.fullmatch(name) or is_link:
            continue
        if name in ("HOST", "PORT"):
            raise InvalidOption(f"{variable} is no setting. Unset it, and pass --{name.lower()}.")
        nearest = difflib.get_close_matches(name, known, 1)
        raise InvalidOption(
            f"{variable} is no setting. " + (f"Did you mean {_PREFIX}{nearest[0]}?" if nearest else "Unset it.")
        )
