"""Several processes on one Redis, while some of them die."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import redis

from api_schemas import OptimizeOptions
from service.client import Client
from service.jobs.queue import queue_on
from service.optimize import optimize
from tests.calls import cache_status, endless_model, is_checking, job_when, problem, submit, unique_model
from tests.conftest import slow
from tests.servers import api_process, serving, wait_until, worker_process

pytestmark = slow


def test_without_redis_requests_get_a_503_and_all_recovers(tmp_path, redis_server, wasteful):
    with serving(tmp_path / "data", 1, redis_url=redis_server.url) as client:
        cache_status(client, wasteful)
        redis_server.stop()
        assert client.get("/healthz").status_code == 200
        assert "graphopt_store_up 0" in client.get("/metrics").text
        for response in (client.get("/readyz"), client.post("/v1/optimize", content=wasteful, timeout=3)):
            assert "Redis" in problem(response, 503, "unavailable")
            assert "retry-after" in response.headers
        redis_server.start()
        wait_until(lambda: client.get("/readyz").is_success)
        assert cache_status(client, wasteful) == "graphopt; hit"
        assert cache_status(client, unique_model(0)) == "graphopt; fwd=miss"

        redis_server.popen.send_signal(signal.SIGSTOP)
        problem(client.post("/v1/optimize", content=wasteful, timeout=5), 503, "unavailable")
        redis_server.popen.send_signal(signal.SIGCONT)
        wait_until(lambda: client.get("/readyz").is_success)

        redis.Redis.from_url(redis_server.url).flushall()
        assert cache_status(client, wasteful) == "graphopt; fwd=miss"


def test_a_lock_that_a_killed_worker_left_does_not_stop_redelivery(tmp_path, redis_server):
    with serving(tmp_path / "data", 1, redis_url=redis_server.url) as client:
        url = submit(client, endless_model())
        job_when(client, url, is_checking)
        [worker] = client.workers
        worker.kill()
        connection = redis.Redis.from_url(redis_server.url)
        connection.set(queue_on(connection).registry_cleaning_key, 1, ex=899)
        worker.start()
        assert job_when(client, url, lambda job: job.attempts == 2, seconds=45).status == "running"
        client.delete(url)


def test_200_jobs_while_processes_are_killed_and_redis_restarts(tmp_path, redis_server):
    models = [tmp_path / f"{seed}.tflite" for seed in range(200)]
    for seed, path in enumerate(models):
        path.write_bytes(unique_model(seed))
    settings = {"data_dir": tmp_path / "data", "redis_url": redis_server.url}
    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        workers = [stack.enter_context(worker_process(**settings)) for _ in range(2)]
        apis = [stack.enter_context(api_process(**settings)) for _ in range(2)]
        clients = [stack.enter_context(Client(api.url, retries=8)) for api in apis]

        def submitted(index):
            time.sleep(0.15)
            return clients[index % 2].submit(models[index])

        accepted = threads.map(submitted, range(len(models)))
        pause = random.Random(0)
        for victim in (workers[0], apis[0], redis_server, workers[1], workers[0], redis_server):
            time.sleep(pause.uniform(1, 2.5))
            victim.kill()
            time.sleep(0.5)
            victim.start()
        accepted = list(accepted)
        with httpx.Client(base_url=apis[0].url) as reader:
            wait_until(lambda: reader.get("/readyz").json().get("jobs") == 0, seconds=240)
            for model, job in zip(models, accepted, strict=True):
                optimize(model, tmp_path / "expected", OptimizeOptions(verify=False))
                assert reader.get(f"/v1/jobs/{job.id}/result").content == (tmp_path / "expected").read_bytes()
