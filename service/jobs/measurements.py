"""What devices report about a result, and the kits that they measure with."""

from api_schemas import Kit, Measurement
from service.jobs import tasks
from service.jobs.cache import Cache
from service.jobs.records import Stored, now
from service.jobs.results import Record
from service.jobs.store import Store

MOST_KEPT = 100


class _Reported(Stored):
    model: str
    """A tuned result may be made again under its key, as other bytes that were not measured."""
    measurements: list[Measurement]


def _of(record: Record, stored: bytes | None) -> list[Measurement]:
    found = _Reported.decode(stored)
    return found.measurements if found and found.model == record.model.sha256 else []


class Measurements:
    def __init__(self, store: Store, cache: Cache) -> None:
        self._store, self._cache = store, cache

    def of(self, record: Record) -> list[Measurement]:
        """The newest comes first."""
        return _of(record, self._store.get("measurements", record.key))

    def add(self, record: Record, given: Measurement) -> Measurement:
        dated = given.model_copy(update={"received_at": now()})

        def change(stored: bytes | None) -> bytes:
            return _Reported(model=record.model.sha256, measurements=[dated, *_of(record, stored)][:MOST_KEPT]).encode()

        self._store.update("measurements", record.key, change)
        return dated

    def kit(self, task: tasks.MakeKit) -> Kit | None:
        """The kit that the task made, if all its files are still there. They count as used now."""
        stored = self._store.get("kits", task.identity())
        kit = Kit.model_validate_json(stored) if stored else None
        return kit if kit and all(map(self._cache.claim_blob, kit.files)) else None

    def add_kit(self, task: tasks.MakeKit, kit: Kit) -> None:
        self._store.put("kits", task.identity(), kit.model_dump_json().encode())
