"""The operator's settings, each read from an environment variable that starts with GRAPHOPT_."""

import os
from pathlib import Path

import platformdirs
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, RedisDsn
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GRAPHOPT_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("graphopt"))
    redis_url: RedisDsn | None = None
    workers: PositiveInt = Field(default_factory=lambda: min(os.cpu_count() or 1, 4))
    max_upload_bytes: ByteSize = ByteSize(2 << 30)
    job_seconds: PositiveFloat = 900
    job_memory_bytes: ByteSize = ByteSize(8 << 30)
