"""What devices report about a result, and the kits that they measure with."""

from itertools import chain
from operator import attrgetter

from pydantic import Field

from api_schemas import Kit, Measurement
from service.jobs import tasks
from service.jobs.cache import Cache
from service.jobs.records import ANYONE, Stored, now
from service.jobs.results import Record
from service.jobs.store import Store

MOST_KEPT = 100


class _Reported(Stored):
    model: str
    """A tuned result may be made again under its key, as other bytes that were not measured."""
    measurements: list[Measurement] = Field(default_factory=list)
    """Those without an owner, which whoever may read the result may read."""
    by_owner: dict[str, list[Measurement]] = Field(default_factory=dict)


def _reported(record: Record, stored: bytes | None) -> _Reported:
    found = _Reported.decode(stored)
    return found if found and found.model == record.model.sha256 else _Reported(model=record.model.sha256)


class Measurements:
    """Each key has a list of its own, which no other can add to or push out of."""

    def __init__(self, store: Store, cache: Cache, are_private: bool) -> None:
        self._store, self._cache, self._are_private = store, cache, are_private

    def of(self, record: Record, caller: str) -> list[Measurement]:
        """The newest comes first."""
        found = _reported(record, self._store.get("measurements", record.key))
        lists = [own for owner, own in found.by_owner.items() if owner == caller or not self._are_private]
        return sorted(chain(found.measurements, *lists), key=attrgetter("received_at"), reverse=True)

    def add(self, record: Record, caller: str, given: Measurement) -> Measurement:
        dated = given.model_copy(update={"received_at": now()})

        def change(stored: bytes | None) -> bytes:
            found = _reported(record, stored)
            own = found.measurements if caller == ANYONE else found.by_owner.setdefault(caller, [])
            own[:] = [dated, *own][:MOST_KEPT]
            return found.encode()

        self._store.update("measurements", record.key, change)
        return dated

    def kit(self, task: tasks.MakeKit) -> Kit | None:
        """The kit that the task made, if all its files are still there. They count as used now."""
        stored = self._store.get("kits", task.identity())
        kit = Kit.model_validate_json(stored) if stored else None
        return kit if kit and all(map(self._cache.claim_blob, kit.files)) else None

    def add_kit(self, task: tasks.MakeKit, kit: Kit) -> None:
        self._store.put("kits", task.identity(), kit.model_dump_json().encode())
