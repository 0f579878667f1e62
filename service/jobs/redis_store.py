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

_ANSWER_SECONDS = 2
_SHUN_SECONDS = 0.5
_LIMITS: dict[str, Any] = {
    "socket_timeout": _ANSWER_SECONDS,
    "socket_connect_timeout": _ANSWER_SECONDS,
    "max_connections": 4096,
}
# One more try replaces a connection that a restart broke. The default, many with pauses, would make a 503 slow.
_ONCE_MORE: tuple[Any, ...] = (NoBackoff(), 1, (redis.ConnectionError,))


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, retry=redis.retry.Retry(*_ONCE_MORE), **_LIMITS)


class RedisStore:
    def __init__(self, url: str) -> None:
        self.redis: Any = connect(url)
        self.async_redis: Any = redis.asyncio.Redis.from_url(
            url, retry=redis.asyncio.retry.Retry(*_ONCE_MORE), **_LIMITS
        )
        self._silent_until = 0.0
        self._batch: tuple[list[str], asyncio.Task[list[bytes | None]]] | None = None

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """After a timeout, callers fail at once for a moment, so that they do not queue up behind each other's."""
        cure = "Check GRAPHOPT_REDIS_URL, and try again."
        if time.monotonic() < self._silent_until:
            raise Unavailable(f"Redis did not answer in {_ANSWER_SECONDS} s. {cure}")
        try:
            yield
        except redis.RedisError as error:
            if isinstance(error, redis.TimeoutError):
                self._silent_until = time.monotonic() + _SHUN_SECONDS
            raise Unavailable(f"Redis did not answer ({error}). {cure}") from error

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
            self._write(self.redis.pipeline(), table, name, None).execute()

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
