"""What proxies and load balancers expect: a path prefix, and HEAD wherever GET works."""

import re
from contextvars import ContextVar

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from service.settings.values import PATH_PREFIX

_prefix: ContextVar[str] = ContextVar("prefix", default="")


def public(path: str) -> str:
    """One of this server's paths, as the present request's caller reaches it."""
    return _prefix.get() + path


class BehindProxy:
    """The proxy may pass the prefix on with the path, or strip it."""

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root_path = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            forwarded = Headers(scope=scope).get("x-forwarded-prefix", "")
            prefix = (self._root_path or (forwarded if re.fullmatch(PATH_PREFIX, forwarded) else "")).rstrip("/")
            _prefix.set(prefix)
            path = scope["path"] if scope["path"].startswith(f"{prefix}/") else prefix + scope["path"]
            # The server keeps its own scope, and so still leaves out the body of an answer to HEAD.
            method = "GET" if scope["method"] == "HEAD" else scope["method"]
            scope = {**scope, "root_path": prefix, "path": path, "method": method}
        await self._app(scope, receive, send)
