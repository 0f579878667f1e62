"""The store in Redis: a string for each record, and a sorted set of times for each table."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

from service.errors import Unavailable
from service.jobs.store import Change, Entry, Table
from service.settings.redis_urls import sentinel_url

_ANSWER_SECONDS = 2
_SHUN_SECONDS = 0.5
_CURE = "Check GRAPHOPT_REDIS_URL, and try again."
_LIMITS: dict[str, Any] = {
    "socket_timeout": _ANSWER_SECONDS,
    "socket_connect_timeout": _ANSWER_SECONDS,
    "max_connections": 4096,
}
# One more try replaces a connection that a restart broke. The default, many with pauses, would make a 503 slow.
_ONCE_MORE: tuple[Any, ...] = (NoBackoff(), 1, (redis.ConnectionError,))


def _client(package: Any, url: str) -> Any:
    """`package` is redis or redis.asyncio."""
    options = _LIMITS | {"retry": package.retry.Retry(*_ONCE_MORE)}
    if not url.partition("://")[0].endswith("+sentinel"):
        return package.Redis.from_url(url, **options)
    found = sentinel_url(url)
    master = options | package.connection.parse_url(found.master_url)
    if master.pop("connection_class", None):
        master["ssl"] = True
    own = {name: value for name, value in master.items() if name not in ("username", "db")}
    own["password"] = found.sentinel_password
    return package.Sentinel(found.sentinels, sentinel_kwargs=own).master_for(found.service, **master)


def connect(url: str) -> redis.Redis:
    client: redis.Redis = _client(redis, url)
    return client


def _cause(error: redis.RedisError) -> str:
    if isinstance(error, redis.OutOfMemoryError) or "maxmemory" in str(error):
        return "Redis is full. The operator can raise its maxmemory, or lower GRAPHOPT_JOB_KEEP_SECONDS."
    if isinstance(
        error, redis.exceptions.ClusterError | redis.exceptions.AskError | redis.exceptions.ClusterCrossSlotError
    ):
        return "GRAPHOPT_REDIS_URL leads to a Redis Cluster, which is not supported. Use one Redis, or Sentinel."
    verb = "refused" if isinstance(error, redis.ResponseError) else "did not answer"
    return f"Redis {verb} ({error}). {_CURE}"


class RedisStore:
    def __init__(self, url: str) -> None:
        self.redis: Any = connect(url)
        self.async_redis: Any = _client(redis.asyncio, url)
        self._silent_until = 0.0
        self._batch: tuple[list[str], asyncio.Task[list[bytes | None]]] | None = None

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """After a timeout, callers fail at once for a moment, so that they do not queue up behind each other's."""
        if time.monotonic() < self._silent_until:
            raise Unavailable(f"Redis did not answer in {_ANSWER_SECONDS} s. {_CURE}")
        try:
            yield
        except redis.RedisError as error:
            if isinstance(error, redis.TimeoutError):
                self._silent_until = time.monotonic() + _SHUN_SECONDS
            raise Unavailable(_cause(error)) from error

    def get(self, table: Table, name: str) -> bytes | None:
        with self.reaching():
            value: bytes | None = self.redis.get(f"graphopt:{table}:{name}")
        return value

    async def get_soon(self, table: Table, name: str) -> bytes | None:
        """Reads that wait at the same moment share one round trip."""
        if self._batch is None:
            self._batch = (fresh := list[str]()), asyncio.create_task(self._get_many(fresh))
        keys, values = self._batch
        index = len(keys)
        keys.append(f"graphopt:{table}:{name}")
        return (await asyncio.shield(values))[index]

    async def _get_many(self, keys: list[str]) -> list[bytes | None]:
        self._batch = None
        with self.reaching():
            values: list[bytes | None] = await self.async_redis.mget(keys)
        return values

    @staticmethod
    def _write(pipe: Any, table: Table, name: str, value: bytes | None, keep_time: bool = False) -> Any:
        if value is None:
            return pipe.delete(f"graphopt:{table}:{name}").zrem(f"graphopt:{table}", name)
        return pipe.set(f"graphopt:{table}:{name}", value).zadd(f"graphopt:{table}", {name: time.time()}, nx=keep_time)

    def put(self, table: Table, name: str, value: bytes) -> None:
        with self.reaching():
            self._write(self.redis.pipeline(), table, name, value).execute()

    def update(self, table: Table, name: str, change: Change) -> bytes | None:
        key = f"graphopt:{table}:{name}"

        def attempt(pipe: Any) -> bytes | None:
            new = change(pipe.get(key))
            pipe.multi()
            self._write(pipe, table, name, new, keep_time=True)
            return new

        with self.reaching():
            value: bytes | None = self.redis.transaction(attempt, key, value_from_callable=True)
        return value

    def stamp(self, table: Table, names: Iterable[str]) -> None:
        if times := dict.fromkeys(names, time.time()):
            with self.reaching():
                self.redis.zadd(f"graphopt:{table}", times)

    def delete(self, table: Table, name: str) -> None:
        with self.reaching():
            # A full Redis refuses every transaction, and deleting is what frees it.
            self._write(self.redis.pipeline(transaction=False), table, name, None).execute()

    def entries(self, table: Table, before: float = math.inf, limit: int | None = None) -> list[Entry]:
        with self.reaching():
            found = self.redis.zrevrangebyscore(
                f"graphopt:{table}", f"({before}", "-inf", start=0, num=limit or -1, withscores=True
            )
        return [Entry(float(score), name.decode()) for name, score in found]

    def count(self, table: Table) -> int:
        with self.reaching():
            return int(self.redis.zcard(f"graphopt:{table}"))

    async def close(self) -> None:
        await self.async_redis.aclose()
