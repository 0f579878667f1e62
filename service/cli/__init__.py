"""The `graphopt` command. Each subcommand imports what it needs, so that start-up stays short."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from service.cli import commands, failures


def main(argv: Sequence[str] | None = None) -> int:
    # The sandbox forks, which is only safe without a pool of native threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = commands.parser().parse_args(argv)
    try:
        with failures.explained():
            return int(args.run(args) or 0)
    except failures.Failure as failure:
        return failure.report()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def program() -> int:
    """`main` as a process of its own. A signal to end it unwinds the work, which removes every temporary file."""
    # Noted apart from the exception, which a native module that is being imported turns into an ImportError.
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        received.append(number)
        sys.exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, unwind)
    try:
        return main()
    finally:
        if received:
            # systemd takes an end by the signal for a clean stop, and the code 143 for a failure.
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])
