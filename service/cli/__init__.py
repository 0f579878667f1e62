"""The `graphopt` command. Each subcommand imports what it needs, so that start-up stays short."""

import os
from collections.abc import Sequence

from service.cli import commands, failures


def main(argv: Sequence[str] | None = None) -> int:
    # The sandbox forks, which is only safe without a pool of native threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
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
