"""`graphopt serve`: refusing settings that cannot work, then listening."""

import ipaddress
import os
import socket
import sys
from typing import cast

import uvicorn
from fastapi import FastAPI

from service import logs, targets
from service.errors import InvalidOption
from service.registries import mlflow
from service.settings import Settings
from service.web.app import create_app

_FAILED_TO_START = 3


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The application hears of the stop only after the last caller has left, and a kill may come before that."""
        cast(FastAPI, self.config.app).state.jobs.runner.prepare_to_stop()
        await super().shutdown(sockets)


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    except socket.gaierror as error:
        raise InvalidOption(f"--host {host}: {error.strerror}.") from error
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _require_no_keys_are_meant(host: str) -> None:
    cure = "Set GRAPHOPT_API_KEYS, or pass --allow-anonymous."
    if not _is_loopback(host):
        raise InvalidOption(f"Anyone who can reach {host} could use this server. {cure}")
    if "GRAPHOPT_API_KEYS" in os.environ:
        raise InvalidOption(f"GRAPHOPT_API_KEYS is empty, so this server would ask for no key. {cure}")
    if os.environ.get("GRAPHOPT_API_KEY"):
        raise InvalidOption(f"GRAPHOPT_API_KEY is what a client sends, so this server would ask for no key. {cure}")


def _check(settings: Settings, host: str) -> None:
    if not (settings.api_keys or settings.allow_anonymous):
        _require_no_keys_are_meant(host)
    wanted = list(map(mlflow.options_of, settings.mlflow_targets))
    for options in wanted:
        targets.validate(options)
    if len({options.target for options in wanted}) < len(wanted):
        raise InvalidOption("GRAPHOPT_MLFLOW_TARGETS names a target twice, and one result would replace the other.")


def serve(settings: Settings, host: str, port: int) -> None:
    _check(settings, host)
    mode = "queue" if settings.redis_url else "embedded"
    logs.log.info("starting", extra={"url": f"http://{host}:{port}", "mode": mode})
    if settings.redis_url:
        logs.log.info("jobs wait for `graphopt worker` processes")
    config = uvicorn.Config(
        create_app(settings, host),
        host=host,
        port=port,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    server = _Server(config)
    server.run()
    if not server.started:
        sys.exit(_FAILED_TO_START)
