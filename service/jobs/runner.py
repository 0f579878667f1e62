"""Who gets runs to workers."""

from collections.abc import Sequence
from typing import Protocol

from service.jobs.keys import Environment
from service.jobs.records import Run


class Runner(Protocol):
    environments: Sequence[Environment]
    """Those of the workers, as last heard. Only they know what shapes a result."""

    @property
    def workers(self) -> int: ...

    async def start(self) -> None: ...

    def refresh(self) -> None: ...

    def dispatch(self, run: Run) -> None:
        """Make sure that a worker has the run or will get it. Any thread may call this, any number of times."""

    def prepare_to_stop(self) -> None:
        """This process was asked to stop. Callers on the line are still answered, and then `drain` follows."""

    async def drain(self) -> None: ...
