"""Start the service, post small models, print what they gained, and stop."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

REQUESTS = [("segmenter.tflite", ""), ("decoder.tflite", ""), ("decoder.tflite", "?stream=input_ids:1")]
MOST_RULES = 3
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


def show(url: str, model: Path, query: str) -> None:
    result = json.loads(fetch(f"{url}/v1/optimize{query}", model.read_bytes()))
    diff, check = result["diff"], result["verification"]
    before, after = diff["before"], diff["after"]
    rules = Counter(change["rule"] for change in diff["changes"]).most_common(MOST_RULES)
    print(f"POST /v1/optimize{query} < examples/{model.name}")
    print(f"  {result['latency']['sentence']}")
    print(f"  Ops: {before['ops']} to {after['ops']}. Bytes: {before['bytes']:,} to {after['bytes']:,}.")
    print(f"  {len(diff['changes'])} rewrites, most by {', '.join(f'{rule} ({count})' for rule, count in rules)}.")
    print(f"  Check: {check['status']} on {check['runtime']}, largest error {check['largest_error']:.1g}.\n")


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "service", "serve", "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryDirectory() as data:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHOPT_")}
        environment["GRAPHOPT_DATA_DIR"] = data
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(server, f"http://127.0.0.1:{port}")
                for name, query in REQUESTS:
                    show(f"http://127.0.0.1:{port}", Path(__file__).with_name(name), query)
                print("For your own model, with a diff: .venv/bin/graphopt optimize IN -o OUT --report report.html")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
