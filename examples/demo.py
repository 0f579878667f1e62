"""Start the service, post a small transformer for the GPU, print the diff, and stop."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

MODEL = Path(__file__).with_name("decoder.tflite")
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str, body: bytes | None = None) -> str:
    with LOCAL.open(urllib.request.Request(url, body, {"Accept": "application/json"})) as response:
        return response.read().decode()


def wait_for(server: subprocess.Popen[bytes], url: str) -> None:
    while server.poll() is None:
        try:
            fetch(f"{url}/healthz")
            return
        except OSError:
            time.sleep(0.1)
    sys.exit("The service did not start. Run `graphopt serve` to see why.")


def show(url: str) -> None:
    before = json.loads(fetch(f"{url}/v1/inspect?target=gpu", MODEL.read_bytes()))["accelerator"]
    result = json.loads(fetch(f"{url}/v1/optimize?target=gpu", MODEL.read_bytes()))
    print(fetch(f"{url}/v1/results/{result['key']}/diff?format=text"))
    check = result["verification"]
    print(f"{MODEL.name}: {check['status']} on {check['runtime']}, largest error {check['largest_error']:.1g}.")
    print(f"Before: {before['sentence']}\nAfter: {result['accelerator']['sentence']}")


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "service", "serve", "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryDirectory() as data:
        environment = os.environ | {"GRAPHOPT_DATA_DIR": data, "GRAPHOPT_REDIS_URL": ""}
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(server, f"http://127.0.0.1:{port}")
                show(f"http://127.0.0.1:{port}")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
