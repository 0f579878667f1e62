"""Optimizing through the cache. Identical requests in flight run once."""

import asyncio
from typing import Literal

from api_schemas import OptimizeOptions
from service import targets
from service.jobs import keys, work
from service.jobs.blobs import BlobStore
from service.jobs.index import DiskIndex, Index, Record, RedisIndex
from service.jobs.pool import Pool
from service.jobs.uploads import Inbox
from service.settings import Settings
from service.verify import accelerator

Source = Literal["hit", "miss", "collapsed"]


class Jobs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        folder = settings.data_dir.resolve()
        self._incoming = folder / "incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)
        self.blobs = BlobStore(folder / "blobs")
        self._index: Index = (
            RedisIndex(str(settings.redis_url)) if settings.redis_url else DiskIndex(folder / "results")
        )
        self.pool = Pool(settings)
        self._known_adapter: str | None = None
        self._running: dict[str, asyncio.Task[tuple[Record, Source]]] = {}

    def inbox(self) -> Inbox:
        return Inbox(self._incoming)

    async def result(self, key: str) -> Record | None:
        record = await self._index.get(key)
        return record if record and self.blobs.holds(record.model_sha256, record.model_bytes) else None

    async def _adapter(self) -> str:
        """Only a worker may load a GPU driver."""
        if self._known_adapter is None:
            self._known_adapter = await self.pool.run(accelerator.adapter) or ""
        return self._known_adapter

    async def optimize(self, inbox: Inbox, options: OptimizeOptions) -> tuple[Record, Source]:
        samples = inbox.uploads.get("samples")
        adapter = await self._adapter() if targets.find(options.target).is_accelerator else None
        key = keys.result_key(inbox.uploads["model"].sha256, samples.sha256 if samples else None, options, adapter)
        # Shielded, so that a caller who hangs up does not cancel the work that others wait for.
        if key in self._running:
            record, source = await asyncio.shield(self._running[key])
            return record, "hit" if source == "hit" else "collapsed"
        inbox.handed_over = True
        self._running[key] = asyncio.create_task(self._look_up_or_run(key, inbox, options))
        return await asyncio.shield(self._running[key])

    async def _look_up_or_run(self, key: str, inbox: Inbox, options: OptimizeOptions) -> tuple[Record, Source]:
        try:
            if record := await self.result(key):
                return record, "hit"
            model = await inbox.path("model")
            samples = await inbox.path("samples") if "samples" in inbox.uploads else None
            memory = self._settings.job_memory_bytes
            made = await self.pool.run(work.run_optimize, key, model, samples, options, self.blobs, memory)
            await self._index.put(made)
            return made, "miss"
        finally:
            del self._running[key]
            await inbox.discard()

    async def close(self) -> None:
        await asyncio.to_thread(self.pool.close)
        await self._index.close()
