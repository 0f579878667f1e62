"""Showing the stage that the work has reached."""

import sys
import time

_SECONDS_BETWEEN_LINES = 3


class ProgressLine:
    """On a terminal it is one line that is overwritten. In a log it is a line now and then, once the work lasts."""

    def __init__(self) -> None:
        self._last_logged = time.monotonic()

    def show(self, stage: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\033[K{stage and stage + '...'}", end="", file=sys.stderr, flush=True)
        elif stage and time.monotonic() - self._last_logged >= _SECONDS_BETWEEN_LINES:
            self._last_logged = time.monotonic()
            print(f"graphopt: {stage}", file=sys.stderr, flush=True)
