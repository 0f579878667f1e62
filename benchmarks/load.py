"""The service under load, in both modes: `python -m benchmarks.load`. It needs wrk and redis-server."""

import itertools
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.common import ROOT, seconds
from tests.calls import unique_model
from tests.servers import redis_process, serving

ROUNDS = 5
JOBS, JOB_ROUNDS = 40, 3
# Bytes behind a model are ignored, and give it a new hash.
_new_endings = (str(number).encode() for number in itertools.count())


def requests_a_second(url, script=None):
    command = ["wrk", "-t1", "-c8", "-d2s", *(["-s", script] if script else []), url]
    report = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])


def cached_throughput(client, folder):
    model, script = Path(folder, "small.tflite"), Path(folder, "post.lua")
    model.write_bytes(unique_model(0))
    script.write_text(f'wrk.method = "POST"\nwrk.body = io.open("{model}", "rb"):read("*a")\n')
    client.post("/v1/optimize", content=model.read_bytes()).raise_for_status()
    url = client.api.url
    rounds = [
        (requests_a_second(f"{url}/v1/optimize", script), requests_a_second(f"{url}/healthz")) for _ in range(ROUNDS)
    ]
    hits, probes = map(median, zip(*rounds, strict=True))
    print(f"  cached answers {hits:.0f}/s, /healthz {probes:.0f}/s: {hits / probes:.2f}x")


def run_jobs(client):
    """The seconds for all, and the times of /healthz meanwhile."""
    model = (ROOT / "examples" / "decoder.tflite").read_bytes()
    started, probes = time.perf_counter(), []
    for _ in range(JOBS):
        client.post("/v1/jobs", content=model + next(_new_endings)).raise_for_status()
    while client.get("/readyz").json()["jobs"]:
        probes.append(probe(client))
    return time.perf_counter() - started, probes


def probe(client):
    time.sleep(0.1)
    return seconds(client.get, "/healthz")


def upload_memory(client):
    api = psutil.Process(client.api.popen.pid)
    before = peak = api.memory_info().rss
    with ThreadPoolExecutor() as threads:
        upload = threads.submit(client.post, "/v1/jobs", content=itertools.repeat(bytes(10**6), 1000))
        while not upload.done():
            peak = max(peak, api.memory_info().rss)
            time.sleep(0.01)
    upload.result().raise_for_status()
    print(f"  the API's memory during a 1 GB upload: {before >> 20} to {peak >> 20} MiB: {peak / before:.2f}x")


def measure(folder, **mode):
    with serving(Path(folder, "one"), 1, **mode) as client:
        alone = median(run_jobs(client)[0] for _ in range(JOB_ROUNDS))
    with serving(Path(folder, "two"), 2, **mode) as client:
        idle = median(probe(client) for _ in range(20))
        together, probes = sorted(run_jobs(client) for _ in range(JOB_ROUNDS))[JOB_ROUNDS // 2]
        print(f"  {JOBS} jobs: one worker {alone:.1f} s, two {together:.1f} s: {alone / together:.2f}x")
        busy, worst = median(probes), quantiles(probes, n=20, method="inclusive")[-1]
        print(f"  /healthz under load, over {idle * 1e3:.1f} ms idle: {busy / idle:.1f}x; p95 {worst / idle:.1f}x")
        cached_throughput(client, folder)
        upload_memory(client)


def main():
    with tempfile.TemporaryDirectory() as folder:
        print("Embedded")
        measure(folder)
    with tempfile.TemporaryDirectory() as folder, redis_process(folder) as redis:
        print("With Redis")
        measure(folder, redis_url=redis.url)


if __name__ == "__main__":
    main()
