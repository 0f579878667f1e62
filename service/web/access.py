"""Who is calling, and how often they may."""

import hashlib
import hmac
import math
import time
from contextlib import suppress
from datetime import datetime, timedelta

import limits
from fastapi import Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from itsdangerous import BadSignature, SignatureExpired, TimestampSigner
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import FixedWindowRateLimiter

from service.errors import CrossSite, HostNotAllowed, RateLimited, Unauthorized, Unavailable
from service.jobs.records import ANYONE, now
from service.jobs.redis_store import RedisStore
from service.jobs.store import Store
from service.settings import Settings

ERRORS = (Unauthorized, HostNotAllowed, CrossSite, RateLimited, Unavailable)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _name(digest: bytes) -> str:
    return digest.hex()[:12]


def _signer(digest: bytes, result: str) -> TimestampSigner:
    return TimestampSigner(digest, salt=f"measure {result}", key_derivation="hmac", digest_method=hashlib.sha256)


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

    async def admit(self, authorization: str, result: str | None = None) -> str:
        """The caller's name, which says nothing of its key. With `result`, a token for that result will do."""
        if not self._digests:
            return ANYONE
        scheme, _, key = authorization.partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        given = _digest(key)
        # Digests are of one length and all are compared, so the time tells nothing about any key.
        if sum(hmac.compare_digest(given, known) for known in self._digests):
            return await self._counted(_name(given))
        if result and (issuer := self._issuer(key, result)):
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

    def token_for(self, caller: str, result: str) -> tuple[str, datetime] | None:
        """A token and its end, on a server with keys. The caller's key signs it, so it also ends with that key."""
        for digest in (digest for digest in self._digests if _name(digest) == caller):
            return _signer(digest, result).sign("m").decode(), now() + timedelta(seconds=self._link_seconds)
        return None

    def _issuer(self, token: str, result: str) -> str | None:
        for digest in self._digests:
            try:
                _signer(digest, result).unsign(token, max_age=self._link_seconds)
            except SignatureExpired as error:
                raise Unauthorized("This link has expired. Open the result's page for a new one.") from error
            except BadSignature:
                continue
            return _name(digest)
        return None


class _Admission(SecurityBase):
    """One dependency that both admits a request and puts the scheme in the OpenAPI document."""

    scheme_name = "API key"
    model = HTTPBearer(description="One of GRAPHOPT_API_KEYS. A server without keys needs none.")

    def __init__(self, takes_tokens: bool) -> None:
        self._takes_tokens = takes_tokens

    async def __call__(self, request: Request) -> None:
        gate: Gate = request.app.state.gate
        result = request.path_params["key"] if self._takes_tokens else None
        request.state.caller = await gate.admit(request.headers.get("authorization", ""), result)


admit, admit_device = _Admission(takes_tokens=False), _Admission(takes_tokens=True)
