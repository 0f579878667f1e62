"""Real servers on loopback, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, tolerated=(), seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(tolerated):
            if found := condition():
                return found
        time.sleep(0.03)
    raise TimeoutError(condition)


@contextmanager
def serving(data_dir, workers=2, **settings):
    """A client of `graphopt serve`, which runs with these settings and no others."""
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHOPT_")}
    environment |= {
        f"GRAPHOPT_{name.upper()}": str(value) for name, value in (settings | {"data_dir": data_dir}).items()
    }
    command = [sys.executable, "-m", "service", "serve", "--port", str(port), "--workers", str(workers)]
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            wait_until(lambda: client.get("/healthz"), httpx.TransportError)
            client.process = process
            yield client
        finally:
            process.terminate()
