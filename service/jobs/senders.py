"""Which caller has sent which file. A file's hash is no secret, so naming it gives no right to its content."""

from collections.abc import Iterable

from service.jobs.cache import Cache
from service.jobs.records import ANYONE, HOOKS


class Senders:
    """Its records are evicted by last use, as results are."""

    def __init__(self, cache: Cache, are_apart: bool) -> None:
        self._cache, self.are_apart = cache, are_apart

    def owner(self, caller: str) -> str | None:
        """Whose a caller's results are. None if they are everyone's."""
        return caller if self.are_apart else None

    def note(self, caller: str, hashes: Iterable[str]) -> None:
        for sha256 in (sha256 for sha256 in hashes if not self.has_sent(caller, sha256)):
            self._cache.add_entry("senders", f"{caller}.{sha256}", b"sent")

    def has_sent(self, caller: str, sha256: str) -> bool:
        return caller == ANYONE or self._cache.entry("senders", f"{caller}.{sha256}") is not None

    def may_read(self, caller: str, hashes: Iterable[str]) -> bool:
        """What a registry sent is every key's to read, as its jobs are."""
        return all(self.has_sent(caller, sha256) or self.has_sent(HOOKS, sha256) for sha256 in hashes)
