"""What the command prints. A reader that has gone away changes neither the work nor the exit code."""

import os
import sys
import time
from typing import TextIO

_SECONDS_BETWEEN_LINES = 3


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        # What is still buffered, and all that follows, then goes nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class ProgressLine:
    """On a terminal it is one line that is overwritten. In a log it is a line now and then, once the work lasts."""

    def __init__(self) -> None:
        self._last_logged = time.monotonic()

    def show(self, stage: str) -> None:
        if sys.stderr.isatty():
            say(f"\r\033[K{stage and stage + '...'}", sys.stderr)
        elif stage and time.monotonic() - self._last_logged >= _SECONDS_BETWEEN_LINES:
            self._last_logged = time.monotonic()
            say(f"graphopt: {stage}\n", sys.stderr)
