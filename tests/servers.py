"""Real servers on loopback, for tests and benchmarks."""

import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import redis

GRAPHOPT = [sys.executable, "-m", "service"]
MLFLOW_PASSWORD = "a long password"


def free_ports(count):
    """All are held at once, since a port that was given back may be handed out again."""
    with ExitStack() as probes:
        return [probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]


def wait_until(condition, tolerated=(), seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(tolerated):
            if found := condition():
                return found
        time.sleep(0.05)
    raise TimeoutError(condition)


def environment(**settings):
    """With these settings and no others. Names in capitals are passed as they are."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GRAPHOPT_", "AWS_"))}
    return kept | {
        name if name.isupper() else f"GRAPHOPT_{name.upper()}": str(value) for name, value in settings.items()
    }


class Process:
    """One that can be killed and started again, with its output in a file."""

    def __init__(self, command, env=None, is_ready=None, cwd=None):
        self._command, self._env, self._is_ready, self._cwd = list(map(str, command)), env, is_ready, cwd
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115 (closed on exit)

    def start(self):
        self.popen = subprocess.Popen(self._command, env=self._env, cwd=self._cwd, stdout=self._log, stderr=self._log)
        if self._is_ready:
            wait_until(
                lambda: self.popen.poll() is not None or self._is_ready(),
                (httpx.TransportError, redis.ConnectionError),
                120,
            )
            assert self.popen.poll() is None, self.output()
        return self

    def output(self):
        return Path(self._log.name).read_text(errors="replace")

    def records(self):
        return [json.loads(line) for line in self.output().splitlines() if line.startswith("{")]

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self, seconds=60):
        self.popen.terminate()
        return self.popen.wait(seconds)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        with suppress(subprocess.TimeoutExpired):
            self.stop(3)
        self.kill()
        print(self.output()[-4000:] * ("PYTEST_CURRENT_TEST" in os.environ), end="")
        self._log.close()


def _answers(url):
    """Loading certificates for each try would take the processor from the server that is starting."""
    return lambda: httpx.get(url, trust_env=False, verify=False).status_code < 500


def redis_process(folder, *more):
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    flags = ["--port", port, "--bind", "127.0.0.1", "--save", "", "--appendonly", "yes", "--dir", folder]
    process = Process(["redis-server", *flags, *more], is_ready=lambda: redis.Redis.from_url(url, retry=None).ping())
    process.url, process.port = url, port
    return process


def nginx_process(folder, location, directives):
    port = free_port()
    temporary = " ".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} http {{ access_log off; {temporary} "
        f"server {{ listen 127.0.0.1:{port}; location / {{ return 404; }} location {location} {{ {directives} }} }} }}"
    )
    url = f"http://127.0.0.1:{port}"
    process = Process(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], is_ready=_answers(url))
    process.url = url
    return process


class SmallDisk:
    """A tmpfs, which can be filled and made read-only."""

    def __init__(self, folder, size="40m"):
        self.folder, self._size = folder, size

    def _run(self, *command):
        return shutil.which(command[0]) and subprocess.run([*command, self.folder], capture_output=True).returncode == 0

    def mount(self):
        self.folder.mkdir()
        return self._run("mount", "-t", "tmpfs", "-o", f"size={self._size}", "tmpfs")

    def remount(self, mode):
        return self._run("mount", "-o", f"remount,{mode}")

    def unmount(self):
        self._run("umount", "--lazy")

    def fill(self, leaving=0):
        with (self.folder / "filler").open("ab", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))
            file.truncate(file.tell() - leaving)

    def free(self):
        (self.folder / "filler").unlink()


def api_process(workers=1, **settings):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*GRAPHOPT, "serve", "--port", port, "--workers", workers]
    process = Process(command, environment(**{"drain_seconds": 1} | settings), _answers(f"{url}/healthz"))
    process.url = url
    return process


def worker_process(**settings):
    return Process([*GRAPHOPT, "worker"], environment(**settings))


@contextmanager
def serving(data_dir, workers=2, **settings):
    """A client of `graphopt serve`. With a `redis_url`, the workers are processes of their own."""
    settings["data_dir"] = data_dir
    with ExitStack() as stack:
        started = [stack.enter_context(worker_process(**settings)) for _ in range(workers * ("redis_url" in settings))]
        api = stack.enter_context(api_process(max(workers, 1), **settings))
        client = stack.enter_context(httpx.Client(base_url=api.url, timeout=120, trust_env=False))
        client.api, client.workers, client.data_dir = api, started, data_dir
        wait_until(lambda: client.get("/readyz").json().get("workers", 0) >= workers)
        yield client


@contextmanager
def s3_server(folder):
    """SeaweedFS with one bucket. Yields the settings that lead to it."""
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    free = free_ports(8)
    ports = {name: free.pop() for name in ("master", "volume", "filer", "s3")}
    url = f"http://127.0.0.1:{ports['s3']}"
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
    for name, port in ports.items():
        command += [f"-{name}.port={port}", f"-{name}.port.grpc={free.pop()}"]
    with Process(command, os.environ | keys, _answers(url), folder) as process:
        filer = f"http://127.0.0.1:{ports['filer']}"
        wait_until(lambda: httpx.post(f"{filer}/buckets/models/", trust_env=False).is_success, httpx.TransportError)
        process.settings = keys | {"blob_url": "s3://models/graphopt", "AWS_ENDPOINT": url}
        yield process


def mlflow_process(program, folder):
    """With workspaces, and with MLflow's own authentication for the user `admin`."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {
        "MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http,https",
        "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true",
        "MLFLOW_WEBHOOK_SECRET_ENCRYPTION_KEY": base64.urlsafe_b64encode(os.urandom(32)).decode(),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "for tests",
        "MLFLOW_AUTH_ADMIN_PASSWORD": MLFLOW_PASSWORD,
    }
    command = [program, "server", "--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///mlflow.db"]
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\nadmin_username = admin\n"
        "auth_cache_ttl_seconds = 600\n"
    )
    command += ["--app-name", "basic-auth", "--enable-workspaces"]
    process = Process(command, os.environ | variables, _answers(f"{url}/health"), folder)
    process.url = url
    return process


@contextmanager
def site(answer):
    """A web server whose `answer(path)` gives a status, headers and a body. `seen` lists what it was asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(
                (self.path, dict(self.headers), self.rfile.read(int(self.headers["content-length"] or 0)))
            )
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            """Tests read `seen`."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
