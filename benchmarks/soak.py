"""Many small jobs while things break: `python -m benchmarks.soak [JOBS]`. It needs redis-server, and root for a tmpfs.

Two API processes and two workers share a Redis and a small disk. Every half minute a worker is killed, an API
process is killed, Redis is killed and restarted, or the disk is full for five seconds. Every tenth job is checked on
LiteRT.
"""

import hashlib
import itertools
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
import redis

from api_schemas import OptimizeOptions
from service.client import Client
from service.optimize import optimize
from tests.calls import unique_model
from tests.servers import SmallDisk, api_process, redis_process, worker_process

CALLERS, SECONDS_BETWEEN_FAULTS, CACHE = 8, 30, "8MB"
# A job that a killed worker held waits 15 s for its lease. One that takes this long is stuck.
STUCK_SECONDS = 120


def restart(process):
    process.kill()
    time.sleep(1)
    process.start()


def fill(disk):
    disk.fill()
    time.sleep(5)
    disk.free()


def cause(faults, done, counts):
    for name, fault in itertools.cycle(faults):
        if done.wait(SECONDS_BETWEEN_FAULTS):
            return
        fault()
        counts[name] += 1


def one_job(client, folder, seed):
    """How it ended, after how many seconds. A job is never submitted twice, so one that is lost shows."""
    model, made = folder / f"{seed}.tflite", folder / f"{seed}.out"
    model.write_bytes(unique_model(seed))
    began = time.monotonic()
    try:
        job = client.wait(client.submit(model, OptimizeOptions(verify=seed % 10 == 0)))
        if job.status == "succeeded":
            client.download(client.result(job.results[0].key), made)
        outcome = job.error.detail if job.error else job.status
    except Exception as error:
        outcome = str(error)
    digest = hashlib.sha256(made.read_bytes()).digest() if made.exists() else None
    for path in (model, made):
        path.unlink(missing_ok=True)
    return outcome, time.monotonic() - began, digest


def expected(folder, seed):
    (folder / "given").write_bytes(unique_model(seed))
    return bytes.fromhex(optimize(folder / "given", folder / "made", OptimizeOptions(verify=False)).model.sha256)


def memory(steady, store):
    """In MB. Only processes that are never killed can show a leak."""
    sizes = {name: psutil.Process(process.popen.pid).memory_info().rss for name, process in steady.items()}
    return {name: round(size / 1e6, 1) for name, size in (sizes | {"Redis": store.info()["used_memory"]}).items()}


def main(count):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disk = SmallDisk(folder / "data", "256m")
        assert disk.mount(), "mounting a tmpfs needs root"
        stack.callback(disk.unmount)
        server = stack.enter_context(redis_process(folder, "--appendfsync", "always"))
        settings = {"data_dir": disk.folder, "redis_url": server.url, "cache_bytes": CACHE, "log_level": "warning"}
        settings |= {"cache_grace_seconds": STUCK_SECONDS, "job_keep_seconds": STUCK_SECONDS}
        workers = [stack.enter_context(worker_process(**settings)) for _ in range(2)]
        apis = [stack.enter_context(api_process(**settings)) for _ in range(2)]
        clients = [stack.enter_context(Client(api.url, retries=8)) for api in apis]
        store = redis.Redis.from_url(server.url, retry=redis.retry.Retry(redis.backoff.ConstantBackoff(1), 10))
        faults = {
            "a worker killed": lambda: restart(workers[0]),
            "Redis killed": lambda: restart(server),
            "the disk full": lambda: fill(disk),
            "an API process killed": lambda: restart(apis[0]),
        }
        done, counts, results, began = threading.Event(), Counter(), [], time.monotonic()
        with ThreadPoolExecutor(CALLERS + 1) as threads:
            causing = threads.submit(cause, faults.items(), done, counts)
            for result in threads.map(lambda seed: one_job(clients[seed % 2], folder, seed), range(count)):
                results.append(result)
                if len(results) % (count // 10) == 0:
                    print(
                        f"{len(results):6} jobs, MB:", memory({"API": apis[1], "worker": workers[1]}, store), flush=True
                    )
            done.set()
            causing.result()
        outcomes, times, digests = zip(*results, strict=True)
        print(f"{count} jobs in {time.monotonic() - began:.0f} s, with {dict(counts)}")
        print(f"Outcomes: {dict(Counter(outcomes))}. Median {median(times):.1f} s, longest {max(times):.0f} s.")
        print(f"Runs left: {store.zcard('graphopt:active')}. Files left: {len(list(disk.folder.glob('incoming/*')))}.")
        wrong = sum(digest != expected(folder, seed) for seed, digest in enumerate(digests))
        print(f"Results that differ from the command's, or are missing: {wrong}.")
        return int(wrong > 0 or max(times) > STUCK_SECONDS)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
