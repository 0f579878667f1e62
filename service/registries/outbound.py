"""Every request that the service itself makes goes through here, and only to allowed origins."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from pydantic import HttpUrl

from service import __version__
from service.errors import InvalidOption, OriginNotAllowed, RegistryRefused, TooLarge, Unavailable

_TIMEOUT = httpx.Timeout(60, connect=10)
_MOST_REDIRECTS = 5
_LONGEST_REASON = 500
_WORTH_REPEATING = (408, 425, 429)


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _shown(url: httpx.URL) -> str:
    """Without the query and the user, which may be credentials."""
    return _origin(url) + url.path


def _reason(refusal: httpx.Response) -> str:
    """The start of the body, where a registry names the cause, as the end of a sentence."""
    start = " ".join(next(refusal.iter_text(_LONGEST_REASON), "").split())
    return f": {start}" if start else "."


def require_allowed(url: str | httpx.URL, allowed: Iterable[HttpUrl]) -> None:
    # Parsed by the library that will make the request, so that the two cannot read it differently.
    try:
        origin = _origin(httpx.URL(url))
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidOption(f"That is not a URL: {error}.") from error
    if origin not in {_origin(httpx.URL(str(each))) for each in allowed}:
        raise OriginNotAllowed(f"{origin} is not in GRAPHOPT_ALLOWED_ORIGINS. The operator can add it.")


class Outbound:
    def __init__(self, allowed: list[HttpUrl], **client_options: Any) -> None:
        self._client = httpx.Client(
            follow_redirects=True,
            max_redirects=_MOST_REDIRECTS,
            timeout=_TIMEOUT,
            event_hooks={"request": [lambda request: require_allowed(request.url, allowed)]},
            **client_options,
        )
        self._client.headers["User-Agent"] = f"graphopt/{__version__}"

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def stream(
        self, method: str, url: str, tolerated: tuple[int, ...] = (), **options: Any
    ) -> Iterator[httpx.Response]:
        """A successful answer. What may pass by itself is Unavailable."""
        where = _shown(self._client.build_request(method, url).url)
        try:
            with self._client.stream(method, url, **options) as response:
                if not response.is_success and response.status_code not in tolerated:
                    passing = response.is_server_error or response.status_code in _WORTH_REPEATING
                    raise (Unavailable if passing else RegistryRefused)(
                        f"{method} {where} answered {response.status_code} {response.reason_phrase}{_reason(response)}"
                    )
                yield response
        except httpx.TransportError as error:
            raise Unavailable(f"{where} did not answer ({error}).") from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise RegistryRefused(f"{method} {where} failed: {error}") from error

    def download(self, url: str, destination: Path, most_bytes: int) -> Path:
        with self.stream("GET", url) as response, destination.open("wb") as file:
            for chunk in response.iter_bytes():
                if file.tell() + len(chunk) > most_bytes:
                    raise TooLarge(
                        f"The model is over {most_bytes:,} bytes. The operator can raise GRAPHOPT_MAX_UPLOAD_BYTES."
                    )
                file.write(chunk)
        return destination
