"""Workers on a shared Redis: reaching it, differing in what they have, and stopping."""

import subprocess
import time

import httpx
import pytest
import redis

from service.jobs.queue import queue_on
from tests.calls import JSON, cache_status, job_when, problem, submit, unique_model
from tests.conftest import slow
from tests.servers import Process, free_port, free_ports, redis_process, serving, wait_until, worker_process

pytestmark = slow


def test_a_job_goes_to_the_worker_that_has_the_adapter(gpu, tmp_path, redis_server):
    def verdict(seed):
        answer = client.post("/v1/optimize?target=gpu", content=unique_model(seed), headers=JSON)
        return answer.json()["accelerator"]["verdict"]

    shared = {"redis_url": redis_server.url}
    with serving(tmp_path / "data", 1, VK_ICD_FILENAMES=tmp_path / "none.json", **shared) as client:
        assert verdict(0) == "unasked"
        with worker_process(data_dir=tmp_path / "data", **shared):
            wait_until(lambda: client.get("/readyz").json()["workers"] == 2)
            assert [verdict(seed) for seed in range(4)] == ["right"] * 4
        assert sum(record["message"] == "run began" for record in client.workers[0].records()) > 1


def test_a_job_that_a_worker_took_and_never_started_is_queued_again(tmp_path, redis_server):
    with serving(tmp_path / "data", 0, redis_url=redis_server.url) as client:
        url, store = submit(client, unique_model(0)), redis.Redis.from_url(redis_server.url)
        assert store.lpop(queue_on(store).key)
        with worker_process(data_dir=tmp_path / "data", redis_url=redis_server.url):
            assert job_when(client, url).status == "succeeded"


@pytest.mark.parametrize("redis_is", ["up", "down"])
def test_an_idle_worker_ends_on_sigterm(redis_is, tmp_path, redis_server):
    with serving(tmp_path / "data", 1, redis_url=redis_server.url) as client:
        if redis_is == "down":
            redis_server.kill()
            time.sleep(0.5)
        assert client.workers[0].stop(seconds=20) == 0


def test_redis_on_a_unix_socket(tmp_path_factory, redis_server):
    folder = tmp_path_factory.mktemp("r")
    with (
        redis_process(folder, "--unixsocket", folder / "s"),
        serving(folder, 1, redis_url=f"unix://{folder}/s?db=2", api_keys="k") as client,
    ):
        client.headers["Authorization"] = "Bearer k"
        assert cache_status(client, unique_model(0)) == "graphopt; fwd=miss"


def test_sentinel_leads_to_the_new_master_after_a_failover(tmp_path, redis_server):
    (folder := tmp_path / "replica").mkdir()
    port, config = free_port(), tmp_path / "sentinel.conf"
    config.write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor jobs 127.0.0.1 {redis_server.port} 1\n"
        "sentinel down-after-milliseconds jobs 1000\nsentinel failover-timeout jobs 3000\n"
    )
    redis.Redis.from_url(redis_server.url).config_set("repl-diskless-sync-delay", 0)
    with redis_process(folder, "--replicaof", "127.0.0.1", redis_server.port) as replica:
        wait_until(lambda: redis.Redis.from_url(replica.url).info()["master_link_status"] == "up")
        url = f"redis+sentinel://127.0.0.1:{port}/jobs/1"
        with Process(["redis-server", config, "--sentinel"]), serving(tmp_path / "data", 1, redis_url=url) as client:
            cache_status(client, unique_model(0))
            redis_server.kill()
            assert wait_until(lambda: cache_status(client, unique_model(0)), httpx.HTTPStatusError) == "graphopt; hit"
            assert wait_until(lambda: cache_status(client, unique_model(1)), httpx.HTTPStatusError)


def test_tls_parameters_reach_the_sentinels_and_the_master(tmp_path, redis_server):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1"]
    made = ["-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", *subject, *made], check=True, capture_output=True)
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    (master, port), config = free_ports(2), tmp_path / "sentinel.conf"
    config.write_text(f"bind 127.0.0.1\nport 0\ntls-replication yes\nsentinel monitor jobs 127.0.0.1 {master} 1\n")
    parameters = f"ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}&socket_timeout=5"
    url = f"rediss+sentinel://127.0.0.1:{port}/jobs/1?{parameters}"
    (folder := tmp_path / "master").mkdir()
    with (
        redis_process(folder, "--tls-port", master, *tls),
        Process(["redis-server", config, "--sentinel", "--tls-port", port, *tls]),
        serving(tmp_path / "data", 1, redis_url=url, api_keys="k") as client,
    ):
        client.headers["Authorization"] = "Bearer k"
        assert [cache_status(client, unique_model(0)) for _ in range(2)] == ["graphopt; fwd=miss", "graphopt; hit"]


def test_a_cluster_is_named_as_the_cause(tmp_path, redis_server):
    (folder := tmp_path / "cluster").mkdir()
    with (
        redis_process(folder, "--cluster-enabled", "yes", "--cluster-port", free_port()) as node,
        serving(folder, 0, redis_url=node.url) as client,
    ):
        assert "Cluster, which is not supported" in problem(client.get("/readyz"), 503, "unavailable")
