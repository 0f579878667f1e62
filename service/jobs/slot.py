"""One warm worker process of the embedded mode. It holds one run at a time, so ending it can hit no other."""

import asyncio
import gc
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from service import logs, sandbox
from service.jobs import keys, work
from service.jobs.storage import Storage
from service.runtimes import litert
from service.settings import Settings

_storage: Storage


def _start_worker(settings: Settings) -> None:
    global _storage
    # A terminal and systemd signal the whole group, and the server decides when its workers end.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logs.configure(settings.log_level)
    litert.warm_up()
    keys.environment()
    _storage = Storage(settings)
    sandbox.confine(settings.job_memory_bytes)
    gc.freeze()


def _attempt(run_id: str, folder: Path) -> None:
    work.attempt(_storage, run_id, folder)
    # A graph is full of cycles and maps its file, whose disk space stays taken until they are collected.
    gc.collect()


class Slot:
    """Its futures raise `BrokenProcessPool` if the process dies."""

    def __init__(self, settings: Settings) -> None:
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker, (settings,))
        others = multiprocessing.active_children()
        self.ready = asyncio.wrap_future(self._executor.submit(keys.environment))
        [self._process] = (each for each in multiprocessing.active_children() if each not in others)

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def attempt(self, run_id: str, folder: Path) -> asyncio.Future[None]:
        return asyncio.wrap_future(self._executor.submit(_attempt, run_id, folder))

    async def end(self) -> int:
        """Return its exit code, once it is gone."""
        self.ready.cancel()
        self._process.kill()
        await asyncio.to_thread(self._executor.shutdown)
        return self._process.exitcode or 0
