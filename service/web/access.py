"""Who is calling, and how often they may."""

import hashlib
import hmac
import math
import time
from contextlib import AbstractContextManager, nullcontext

import limits
from fastapi import Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import FixedWindowRateLimiter

from service.errors import RateLimited, Unauthorized, Unavailable
from service.jobs.redis_store import RedisStore
from service.jobs.store import Store
from service.settings import Settings

ANYONE = "anyone"
ERRORS = (Unauthorized, RateLimited, Unavailable)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Gate:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._digests = [_digest(key.get_secret_value()) for key in settings.api_keys]
        self._rate = limits.parse(settings.rate_limit)
        self._redis = store if isinstance(store, RedisStore) else None
        self._limiter = FixedWindowRateLimiter(
            RedisStorage(
                f"async+{settings.redis_url}",
                implementation="redispy",
                key_prefix="graphopt:rate",
                connection_pool=self._redis.async_redis.connection_pool,
            )
            if self._redis
            else MemoryStorage()
        )

    def _reaching(self) -> AbstractContextManager[None]:
        return self._redis.reaching() if self._redis else nullcontext()

    async def admit(self, authorization: str) -> str:
        """The caller's name, which says nothing of its key."""
        if not self._digests:
            return ANYONE
        scheme, _, key = authorization.partition(" ")
        given = _digest(key.strip())
        # Digests are of one length and all are compared, so the time tells nothing about any key.
        if not sum(hmac.compare_digest(given, known) for known in self._digests) or scheme.lower() != "bearer":
            cause = "That API key is not known." if key else "This server needs an API key."
            raise Unauthorized(f"{cause} Send the header `Authorization: Bearer KEY`.")
        caller = given.hex()[:12]
        with self._reaching():
            if not await self._limiter.hit(self._rate, caller):
                reset = (await self._limiter.get_window_stats(self._rate, caller)).reset_time
                seconds = max(1, math.ceil(reset - time.time()))
                raise RateLimited(f"A key may make {self._rate}. Try again in {seconds} s.", seconds)
        return caller


class _Admission(SecurityBase):
    """One dependency that both admits a request and puts the scheme in the OpenAPI document."""

    scheme_name = "API key"
    model = HTTPBearer(description="One of GRAPHOPT_API_KEYS. A server without keys needs none.")

    async def __call__(self, request: Request) -> None:
        gate: Gate = request.app.state.gate
        request.state.caller = await gate.admit(request.headers.get("authorization", ""))


admit = _Admission()
