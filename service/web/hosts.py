"""Keeping other web sites away from a server that asks for no key.

A page in the owner's browser has two ways in. It can send requests to this server's address, which the browser marks as
cross-site. Or it can point a name of its own at this machine (DNS rebinding), and that name is then the `Host`.
"""

import ipaddress
import socket
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from service.errors import CrossSite, GraphoptError, HostNotAllowed
from service.settings import Settings
from service.web import problems

# Hooks are signed, and probes tell nothing. Registries and load balancers call them by any name.
_OPEN = ("/v1/hooks/", "/healthz", "/readyz")


@lru_cache(maxsize=64)
def _name(host: str) -> str:
    """Without the port. Empty if it is no host at all."""
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class OwnHostsOnly:
    """With keys a browser has nothing that a page could borrow, so only the operator's list of hosts then applies."""

    def __init__(self, app: ASGIApp, settings: Settings, listening_on: str) -> None:
        machine = socket.gethostname().lower()
        short = machine.partition(".")[0]
        self._app, self._has_keys, self._listed = app, bool(settings.api_keys), settings.allowed_hosts
        self._own = ["localhost", "*.localhost", machine, short, f"{short}.local", listening_on.lower(), *self._listed]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (problems.answer_for(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> GraphoptError | None:
        if (self._has_keys and not self._listed) or scope["path"].removeprefix(scope["root_path"]).startswith(_OPEN):
            return None
        headers = Headers(scope=scope)
        name = _name(headers.get("host", "localhost"))
        # An address cannot be rebound, and it is how a phone on the same network calls.
        if not (_is_address(name) or any(fnmatchcase(name, own) for own in self._own)):
            return HostNotAllowed(f"This server does not answer to {name!r}. Add it to GRAPHOPT_ALLOWED_HOSTS.")
        if self._has_keys or _follows_a_link(scope["method"], headers) or not self._is_cross_site(headers):
            return None
        return CrossSite(
            "A page of another site sent this request. If that page is this server's own, behind a proxy, "
            "add the proxy's name to GRAPHOPT_ALLOWED_HOSTS."
        )

    def _is_cross_site(self, headers: Headers) -> bool:
        """Browsers send Sec-Fetch-Site only over HTTPS and to localhost."""
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        # Another site's page cannot add a header without a preflight, which this server never grants.
        if "origin" not in headers or "x-requested-with" in headers:
            return False
        origin = headers["origin"].lower().partition("://")[2]
        is_own = origin in (headers.get("host", "").lower(), headers.get("x-forwarded-host", "?").lower())
        return not is_own and _name(origin) not in self._listed


def _follows_a_link(method: str, headers: Headers) -> bool:
    return method == "GET" and headers.get("sec-fetch-dest") == "document"
