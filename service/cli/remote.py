"""The command's connection to a server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from service.cli.failures import Failure
from service.client import Client, ClientError


@contextmanager
def asking() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise Failure(error.problem) from error


@contextmanager
def connected(url: str, retries: int = 6) -> Iterator[Client]:
    with asking(), Client(url, os.environ.get("GRAPHOPT_API_KEY", "").strip(), retries=retries) as client:
        yield client
