"""Blobs in an S3-compatible store. obstore reads the endpoint and credentials from the usual AWS_ variables."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from service.errors import Unavailable
from service.jobs.blobs import SHA256
from service.logs import log

_CHUNK_BYTES = 1 << 20
_PARTS_AT_ONCE = 4


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        log.warning("the blob store failed", extra={"error": str(error)})
        raise Unavailable("The blob store failed. Check GRAPHOPT_BLOB_URL; the server's log has more.") from error


class S3Blobs:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _bucket(self) -> S3Store:
        """Made on first use, because its threads would not survive a worker's fork."""
        return S3Store.from_url(
            self._url,
            # Plain HTTP is used only if the operator's AWS_ENDPOINT says so.
            client_options={"allow_http": True, "timeout": timedelta(hours=1), "read_timeout": timedelta(seconds=30)},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )

    def size(self, sha256: str) -> int | None:
        with _reaching(), suppress(FileNotFoundError):
            return self._bucket.head(sha256)["size"]
        return None

    def adopt(self, finished: Path, sha256: str) -> None:
        try:
            with _reaching():
                self._bucket.put(sha256, finished, max_concurrency=_PARTS_AT_ONCE)
        except FileNotFoundError as error:
            raise Unavailable("The bucket in GRAPHOPT_BLOB_URL does not exist.") from error

    def fetch(self, sha256: str, spare: Path) -> Path:
        with _reaching():
            chunks = self._bucket.get(sha256).stream(_CHUNK_BYTES)
            with spare.open("wb") as file:
                file.writelines(chunks)
        return spare

    def read(self, sha256: str) -> bytes:
        with _reaching():
            return bytes(self._bucket.get(sha256).bytes())

    def delete(self, sha256: str) -> None:
        with _reaching(), suppress(FileNotFoundError):
            self._bucket.delete(sha256)

    def sizes(self) -> Iterator[tuple[str, int]]:
        with _reaching():
            for page in self._bucket.list():
                yield from ((each["path"], each["size"]) for each in page if SHA256.fullmatch(each["path"]))

    def probe(self) -> None:
        with _reaching():
            next(iter(self._bucket.list(prefix="probe", chunk_size=1)), None)
