"""What went wrong, as a line and an exit code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from api_schemas import Problem
from service import errors
from service.cli.streams import say

EXIT_CODES = """exit codes:
  0  done
  1  `diff --exit-code` found a difference
  2  a wrong option or profile, a missing extra, or a file that cannot be read or written
  3  a bad model or bad samples
  4  a gate is not met: --require, --runtime, --max-size or --release
  5  the server cannot be reached, refused, or lost the job"""
_BY_NAME = {
    "invalid-option": 2,
    "invalid-profile": 2,
    "missing-extra": 2,
    "invalid-model": 3,
    "cannot-convert": 3,
    "cannot-measure": 3,
    "unsafe-graph": 3,
    "invalid-samples": 3,
    "requirement-not-met": 4,
}
_SERVER = 5


class Failure(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.detail)
        self.exit_code = _BY_NAME.get(problem.type.removeprefix(errors.PROBLEM_PREFIX), _SERVER)

    def report(self, subject: str = "") -> int:
        say(f"graphopt: {subject and f'{subject}: '}{self}\n", sys.stderr)
        return self.exit_code


@contextmanager
def explained() -> Iterator[None]:
    """Turn every error that is the user's to cure into a Failure."""
    try:
        yield
    except errors.GraphoptError as error:
        raise Failure(error.problem()) from error
    except ValidationError as error:
        raise Failure(errors.InvalidOption.from_validation(error.errors()).problem()) from error
    except OSError as error:
        name = error.filename2 or error.filename
        cause = errors.InvalidOption(f"{name or 'A file cannot be written'}: {error.strerror}.")
        raise Failure(cause.problem()) from error
