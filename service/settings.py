"""The operator's settings, each read from an environment variable that starts with GRAPHOPT_."""

import base64
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import limits
import platformdirs
from pydantic import (
    AfterValidator,
    AnyUrl,
    BeforeValidator,
    ByteSize,
    Field,
    HttpUrl,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    RedisDsn,
    SecretStr,
    UrlConstraints,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _words(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.lstrip().startswith("["):
        raise ValueError("separate the entries with commas, without brackets or quotes")
    return given.replace(",", " ").split()


def _bare_origin(url: HttpUrl) -> HttpUrl:
    if url.path != "/" or url.query or url.username or "*" in str(url):
        raise ValueError("an origin is a scheme, a host and a port, such as https://models.example:8443")
    return url


def _rate(given: str) -> str:
    limits.parse(given)
    return given


def _webhook_secret(given: SecretStr) -> SecretStr:
    try:
        long_enough = len(base64.b64decode(given.get_secret_value().removeprefix("whsec_"), validate=True)) >= 16
    except ValueError:
        long_enough = False
    if not long_enough:
        raise ValueError("it should be 16 bytes or more in base64, such as `openssl rand -base64 32` prints")
    return given


_WORDS = BeforeValidator(_words)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GRAPHOPT_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("graphopt"))
    redis_url: RedisDsn | None = None
    blob_url: Annotated[AnyUrl, UrlConstraints(allowed_schemes=["s3"], host_required=True)] | None = None
    litertjs_dir: Path = Path(__file__).parent.parent / "node_modules" / "@litertjs"
    cache_bytes: ByteSize = ByteSize(20 << 30)
    cache_grace_seconds: NonNegativeFloat = 300

    workers: PositiveInt = Field(default_factory=lambda: min(os.cpu_count() or 1, 4))
    max_upload_bytes: ByteSize = ByteSize(2 << 30)
    max_jobs: PositiveInt = 1000
    job_seconds: PositiveFloat = 900
    job_memory_bytes: ByteSize = ByteSize(8 << 30)
    job_keep_seconds: PositiveFloat = 7 * 24 * 3600
    drain_seconds: PositiveInt = 60

    api_keys: Annotated[list[SecretStr], NoDecode, _WORDS] = []
    rate_limit: Annotated[str, AfterValidator(_rate)] = "6000/minute"
    link_seconds: PositiveInt = 1800
    allow_anonymous: bool = False
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    allowed_origins: Annotated[list[Annotated[HttpUrl, AfterValidator(_bare_origin)]], NoDecode, _WORDS] = []
    hook_secret: Annotated[SecretStr, AfterValidator(_webhook_secret)] | None = None
    mlflow_url: HttpUrl | None = None
    mlflow_secret: SecretStr | None = None
    mlflow_token: SecretStr | None = None
    mlflow_targets: Annotated[list[str], NoDecode, _WORDS] = ["cpu"]

    @model_validator(mode="after")
    def _mlflow_is_whole(self) -> Self:
        if (self.mlflow_url is None) != (self.mlflow_secret is None):
            raise ValueError("GRAPHOPT_MLFLOW_URL and GRAPHOPT_MLFLOW_SECRET go together")
        return self
