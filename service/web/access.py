"""Who is calling, and how often they may."""

import hashlib
import hmac
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import limits
from fastapi import Depends, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from itsdangerous import BadSignature, SignatureExpired, TimestampSigner
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import FixedWindowRateLimiter

from service.errors import CrossSite, HostNotAllowed, RateLimited, Unauthorized, Unavailable
from service.jobs.records import ANYONE
from service.jobs.redis_store import RedisStore
from service.jobs.store import Store
from service.settings import Settings

ERRORS = (Unauthorized, HostNotAllowed, CrossSite, RateLimited, Unavailable)
Purpose = Literal["measure", "share"]
"""What a token opens of one result: its kit and measurements for a short time, or its report and models for good."""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _name(digest: bytes) -> str:
    return digest.hex()[:12]


def _signer(digest: bytes, purpose: Purpose, result: str) -> TimestampSigner:
    return TimestampSigner(digest, salt=f"{purpose} {result}", key_derivation="hmac", digest_method=hashlib.sha256)


class Gate:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._digests = [_digest(key.get_secret_value()) for key in (*settings.api_keys, *settings.operator_keys)]
        self._operators = {_name(_digest(key.get_secret_value())) for key in settings.operator_keys}
        self._link_seconds = settings.link_seconds
        self._rate = limits.parse(settings.rate_limit)
        self._redis = store if isinstance(store, RedisStore) else None
        self._own_limiter = FixedWindowRateLimiter(MemoryStorage())
        self._shared_limiter = self._redis and FixedWindowRateLimiter(
            # The pool decides where Redis is. The URL only names the protocol.
            RedisStorage(
                "async+redis://",
                implementation="redispy",
                key_prefix="graphopt:rate",
                connection_pool=self._redis.async_redis.connection_pool,
            )
        )

    def is_operator(self, caller: str) -> bool:
        return caller == ANYONE or caller in self._operators

    async def admit(self, authorization: str, result: str, purposes: Sequence[Purpose]) -> str:
        """The caller's name, which says nothing of its key. A token for the result stands for its issuer."""
        if not self._digests:
            return ANYONE
        scheme, _, key = authorization.partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        given = _digest(key)
        # Digests are of one length and all are compared, so the time tells nothing about any key.
        if sum(hmac.compare_digest(given, known) for known in self._digests):
            return await self._counted(_name(given))
        for purpose in purposes:
            if issuer := self._issuer(key, purpose, result):
                return await self._counted(issuer, "links")
        cause = "That API key is not known." if key else "This server needs an API key."
        raise Unauthorized(f"{cause} Send the header `Authorization: Bearer KEY`.")

    async def _counted(self, caller: str, *share: str) -> str:
        """A key's links have a rate of their own, so that whoever holds one cannot use up the key's."""
        wait = None
        if self._redis and self._shared_limiter:
            with suppress(Unavailable), self._redis.reaching():
                wait = await self._seconds_to_wait(self._shared_limiter, caller, *share)
        if wait is None:
            # A full Redis still answers from the cache, so each process then counts for itself.
            wait = await self._seconds_to_wait(self._own_limiter, caller, *share)
        if wait:
            raise RateLimited(f"A key may make {self._rate}. Try again in {wait} s.", wait)
        return caller

    async def _seconds_to_wait(self, limiter: FixedWindowRateLimiter, *names: str) -> int:
        if await limiter.hit(self._rate, *names):
            return 0
        return max(1, math.ceil((await limiter.get_window_stats(self._rate, *names)).reset_time - time.time()))

    def token_for(self, caller: str, purpose: Purpose, result: str) -> str | None:
        """None on a server without keys. The caller's key signs it, so it ends with that key."""
        for digest in (digest for digest in self._digests if _name(digest) == caller):
            return _signer(digest, purpose, result).sign(purpose[0]).decode()
        return None

    def _issuer(self, token: str, purpose: Purpose, result: str) -> str | None:
        for digest in self._digests:
            try:
                _signer(digest, purpose, result).unsign(token, self._link_seconds if purpose == "measure" else None)
            except SignatureExpired as error:
                raise Unauthorized("This link has expired. Open the result's page for a new one.") from error
            except BadSignature:
                continue
            return _name(digest)
        return None


class Admission(SecurityBase):
    """One dependency that both admits a request and puts the scheme in the OpenAPI document."""

    scheme_name = "API key"
    model = HTTPBearer(description="One of GRAPHOPT_API_KEYS. A server without keys needs none.")

    def __init__(self, *purposes: Purpose) -> None:
        self._purposes = purposes

    async def __call__(self, request: Request) -> None:
        gate: Gate = request.app.state.gate
        authorization, result = request.headers.get("authorization", ""), request.path_params.get("key", "")
        request.state.caller = await gate.admit(authorization, result, self._purposes)


BY_KEY = Depends(Admission())
