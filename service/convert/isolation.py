"""Running a converter in the sandbox, so that its errors reach the caller in words."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from service import sandbox
from service.errors import CannotConvert, GraphoptError
from service.runtimes.runner import Runner

_T = TypeVar("_T")
_START_SECONDS, _BYTES_A_SECOND = 240, 1 << 20
_LONGEST_MESSAGE = 600
_PLACE = re.compile(r'"?-"?:(\d+):(\d+):(?: error:)?')


def diagnostic(message: str) -> str:
    """MLIR's first error, with its place in words and without the listing that follows it."""
    first = re.split(r'\n\s*(?:"?-"?:\d+:\d+: )?note:', message)[0]
    first = re.sub(r"^(?:Unable to parse module assembly|Failed to [\w ]+):\s*(?:error: )?", "", first)
    return " ".join(_PLACE.sub(r"line \1, column \2:", first).split())[:_LONGEST_MESSAGE].rstrip(".")


def seconds_for(source: Path) -> float:
    """The time limit for a converter that reads this file."""
    return _START_SECONDS + source.stat().st_size / _BYTES_A_SECOND


def _caught(function: Callable[[], _T]) -> _T | GraphoptError:
    try:
        return function()
    except GraphoptError as error:
        return type(error)(str(error))


def run(runner: Runner, tool: str, function: Callable[[], _T], source: Path, fresh: bool = True) -> _T:
    """Run the function, which reads `source`, in the sandbox: with `fresh`, in a new interpreter."""
    outcome = runner.call(tool, partial(_caught, function), seconds_for(source), fresh=fresh)
    if isinstance(outcome, sandbox.Failed):
        outcome.raise_for_limit(tool)
        said = next((line for line in outcome.log.splitlines() if "error" in line.lower()), "")
        raise CannotConvert(f"{tool} failed on this graph: {outcome.reason}. {diagnostic(said)}".strip())
    if isinstance(outcome.value, GraphoptError):
        raise outcome.value
    return outcome.value
