"""The operator's settings, each read from an environment variable that starts with GRAPHOPT_."""

import base64
import os
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import parse_qsl, unquote, urlsplit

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


def _redis_url(given: str) -> str:
    url = urlsplit(given)
    if "cluster" in url.scheme:
        raise ValueError(
            "Redis Cluster is not supported, as jobs change several keys at once. Use one Redis, or Sentinel"
        )
    if url.scheme.endswith("+sentinel"):
        sentinel_url(given)
    elif url.scheme not in ("redis", "rediss", "unix") or url.port == 0:
        raise ValueError("it should start with redis://, rediss://, unix:// or redis+sentinel://")
    return given


class SentinelUrl(NamedTuple):
    sentinels: list[tuple[str, int]]
    service: str
    master_url: str
    """It has the master's scheme, credentials and database, and no host."""
    sentinel_password: str | None


def sentinel_url(given: str) -> SentinelUrl:
    url = urlsplit(given)
    credentials, at, hosts = url.netloc.rpartition("@")
    service, _, database = url.path.strip("/").partition("/")
    if not (hosts and service):
        raise ValueError("it should look like redis+sentinel://host:26379,other:26379/SERVICE/0")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    return SentinelUrl(
        [(str(address.hostname), address.port or 26379) for address in addresses],
        unquote(service),
        f"{url.scheme.removesuffix('+sentinel')}://{credentials}{at}/{database}",
        dict(parse_qsl(url.query)).get("sentinel_password"),
    )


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


PATH_PREFIX = r"(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*/?"
_WORDS = BeforeValidator(_words)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GRAPHOPT_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("graphopt"))
    redis_url: Annotated[str, AfterValidator(_redis_url)] | None = None
    blob_url: Annotated[AnyUrl, UrlConstraints(allowed_schemes=["s3"], host_required=True)] | None = None
    litertjs_dir: Path = Path(__file__).parent.parent / "node_modules" / "@litertjs"
    cache_bytes: ByteSize = ByteSize(20 << 30)
    cache_grace_seconds: NonNegativeFloat = 300

    workers: PositiveInt = Field(default_factory=lambda: min(os.cpu_count() or 1, 4))
    max_upload_bytes: ByteSize = ByteSize(2 << 30)
    upload_idle_seconds: PositiveFloat = 60
    max_jobs: PositiveInt = 1000
    job_seconds: PositiveFloat = 900
    job_memory_bytes: ByteSize = ByteSize(8 << 30)
    job_keep_seconds: PositiveFloat = 7 * 24 * 3600
    drain_seconds: PositiveInt = 60

    api_keys: Annotated[list[SecretStr], NoDecode, _WORDS] = []
    operator_keys: Annotated[list[SecretStr], NoDecode, _WORDS] = []
    private_results: bool = False
    rate_limit: Annotated[str, AfterValidator(_rate)] = "6000/minute"
    link_seconds: PositiveInt = 1800
    allow_anonymous: bool = False
    root_path: Annotated[str, Field(pattern=f"^{PATH_PREFIX}$")] = ""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    allowed_origins: Annotated[list[Annotated[HttpUrl, AfterValidator(_bare_origin)]], NoDecode, _WORDS] = []
    hook_secret: Annotated[SecretStr, AfterValidator(_webhook_secret)] | None = None
    mlflow_url: HttpUrl | None = None
    mlflow_secret: SecretStr | None = None
    mlflow_token: SecretStr | None = None
    mlflow_username: str | None = None
    mlflow_password: SecretStr | None = None
    mlflow_targets: Annotated[list[str], NoDecode, _WORDS] = ["cpu"]

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if (self.mlflow_url is None) != (self.mlflow_secret is None):
            raise ValueError("GRAPHOPT_MLFLOW_URL and GRAPHOPT_MLFLOW_SECRET go together")
        if (self.mlflow_username is None) != (self.mlflow_password is None):
            raise ValueError("GRAPHOPT_MLFLOW_USERNAME and GRAPHOPT_MLFLOW_PASSWORD go together")
        if (self.private_results or self.operator_keys) and not self.api_keys:
            raise ValueError("GRAPHOPT_PRIVATE_RESULTS and GRAPHOPT_OPERATOR_KEYS need GRAPHOPT_API_KEYS")
        return self
