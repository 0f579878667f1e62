"""A warm pool of worker processes. A job that kills or hangs its worker fails alone."""

import asyncio
import multiprocessing
from collections.abc import Callable
from typing import Any, TypeVar

import pebble

from service.errors import JobDied
from service.jobs import work
from service.settings import Settings

_T = TypeVar("_T")


class Pool:
    def __init__(self, settings: Settings) -> None:
        # By default pebble polls ten times a second, and waits three for a worker that will never end by itself.
        pebble.CONSTS.sleep_unit = 0.01
        pebble.CONSTS.term_timeout = 0.2
        self._settings = settings
        context: Any = multiprocessing.get_context("spawn")
        self._pool: Any = pebble.ProcessPool(
            settings.workers, initializer=work.start, initargs=[settings.job_memory_bytes], context=context
        )

    async def run(self, function: Callable[..., _T], *args: Any) -> _T:
        seconds = self._settings.job_seconds
        try:
            answer: _T = await asyncio.wrap_future(self._pool.schedule(function, list(args), timeout=seconds))
        except TimeoutError as error:
            raise JobDied(f"The job ran past {seconds:g} s. The operator can raise GRAPHOPT_JOB_SECONDS.") from error
        except MemoryError as error:
            limit = self._settings.job_memory_bytes.human_readable()
            raise JobDied(
                f"The job needed more than {limit}. The operator can raise GRAPHOPT_JOB_MEMORY_BYTES."
            ) from error
        except pebble.ProcessExpired as error:
            raise JobDied(f"The worker died on this model (exit code {error.exitcode}). Other jobs go on.") from error
        return answer

    async def warm_up(self) -> None:
        """Start the workers now, so that the first request does not wait for their imports."""
        await asyncio.gather(*(asyncio.wrap_future(self._pool.schedule(int)) for _ in range(self._settings.workers)))

    def close(self) -> None:
        self._pool.stop()
        self._pool.join()
