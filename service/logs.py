"""Logs as lines of JSON on standard error, each with the id of the request that led to it."""

import logging
from contextvars import ContextVar

from pythonjsonlogger.json import JsonFormatter

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
log = logging.getLogger("graphopt")


def _add_request_id(record: logging.LogRecord) -> bool:
    if found := request_id.get():
        record.request_id = found
    return True


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(["levelname", "message"], rename_fields={"levelname": "level"}, timestamp="time")
    )
    handler.addFilter(_add_request_id)
    # Libraries speak only of trouble: at INFO, httpx would log URLs, whose queries may hold credentials.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
