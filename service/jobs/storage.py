"""What the settings say about where things are kept."""

from service.jobs import disks
from service.jobs.blobs import Blobs, FolderBlobs
from service.jobs.cache import Cache
from service.jobs.ledger import Ledger
from service.jobs.measurements import Measurements
from service.jobs.redis_store import RedisStore
from service.jobs.s3_blobs import S3Blobs
from service.jobs.scratch import Scratch
from service.jobs.senders import Senders
from service.jobs.store import DiskStore, Store
from service.settings import Settings


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = settings.data_dir.resolve()
        self.scratch = Scratch(self.folder / "incoming", settings.job_seconds)
        self.store: Store = RedisStore(settings.redis_url) if settings.redis_url else DiskStore(self.folder)
        blobs: Blobs = S3Blobs(str(settings.blob_url)) if settings.blob_url else FolderBlobs(self.folder / "blobs")
        self.cache = Cache(self.store, blobs, self.scratch)
        self.measurements = Measurements(self.store, self.cache, settings.keeps_callers_apart)
        self.senders = Senders(self.cache, settings.keeps_callers_apart)
        self.ledger = Ledger(self.store, settings.max_jobs)

    def probe_store(self) -> None:
        """Raise `Unavailable` unless the store takes a record. Without that, no job can begin or end."""
        self.store.put("totals", "probe", b"probe")

    def probe(self) -> None:
        """Raise `Unavailable` unless everything that a new job writes to has room."""
        self.probe_store()
        self.cache.blobs.probe()
        disks.probe(self.folder)
