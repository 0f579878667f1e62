"""The `graphopt` command. Each subcommand imports what it needs, so that start-up stays short."""

import io
import os
import sys
from collections.abc import Sequence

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
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        return 130
