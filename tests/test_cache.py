import hashlib
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from obstore.store import S3Store

from api_schemas import OptimizeOptions
from service.jobs.keys import Environment
from service.jobs.tasks import Optimize
from tests.calls import cache_status, endless_model, is_checking, job_when, problem, result_url, submit, unique_model
from tests.conftest import need, slow
from tests.servers import api_process, s3_server, serving, wait_until

pytestmark = slow

HIT, MISS = "graphopt; hit", "graphopt; fwd=miss"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def blob(client, content):
    return client.data_dir / "blobs" / sha256(content)[:2] / sha256(content)


def test_the_cache_goes_by_bytes_and_options(client):
    model = unique_model(1)
    assert cache_status(client, model, "disable=fold,pack") == MISS
    assert cache_status(client, model, "disable=pack&disable=fold&target=cpu") == HIT
    assert cache_status(client, model, "disable=pack") == MISS


def test_identical_requests_in_flight_run_once(client):
    with ThreadPoolExecutor(6) as threads:
        statuses = list(threads.map(cache_status, [client] * 6, [unique_model(2)] * 6))
    assert statuses.count(MISS) == 1


def test_identical_requests_run_once_across_replicas(tmp_path, redis_server):
    with (
        serving(tmp_path, 2, redis_url=redis_server.url) as first,
        api_process(data_dir=tmp_path, redis_url=redis_server.url) as other,
        httpx.Client(base_url=other.url, timeout=60) as second,
        ThreadPoolExecutor(8) as threads,
    ):
        list(threads.map(cache_status, [first, second] * 4, [unique_model(3)] * 8))
        assert sum(record["message"] == "run began" for worker in first.workers for record in worker.records()) == 1


def test_the_cache_outlives_the_server_and_a_lost_blob_is_a_miss(serve, wasteful):
    with serve() as first:
        cache_status(first, wasteful)
    with serve() as second:
        assert cache_status(second, wasteful) == HIT
        shutil.rmtree(second.data_dir / "blobs")
        assert cache_status(second, wasteful) == MISS
    assert not list((second.data_dir / "incoming").iterdir())


DAMAGE = {
    "a flipped bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "cut short": lambda content: content[:100],
    "emptied": lambda content: b"",
}


@pytest.mark.parametrize("width", [8, 300], ids=["small", "streamed"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_corrupt_blob_is_computed_again(client, damage, width):
    model = unique_model(100 + list(DAMAGE).index(damage), width)
    first = client.post("/v1/optimize", content=model)
    for content in (model, first.content):
        blob(client, content).write_bytes(DAMAGE[damage](content))
    problem(client.get(f"{result_url(first)}/model"), 404, "not-found")
    again = client.post("/v1/optimize", content=model)
    assert (again.headers["cache-status"], again.content) == (MISS, first.content)


def test_the_hash_first_and_the_file_only_on_a_miss(client):
    model = unique_model(4)
    by_hash = f"model_sha256={sha256(model)}"
    problem(client.post(f"/v1/optimize?{by_hash}"), 404, "upload-needed")
    assert "SHA-256" in problem(client.post(f"/v1/optimize?{by_hash}", content=unique_model(5)), 422, "invalid-option")
    assert cache_status(client, model, by_hash) == MISS
    assert cache_status(client, b"", by_hash) == HIT
    assert cache_status(client, b"", f"{by_hash}&strip=true") == MISS


def test_eviction_takes_the_least_recently_used_and_spares_a_running_job(serve):
    with serve(2, cache_bytes="1MB", cache_grace_seconds=2) as client:
        job_when(client, submit(client, endless_model()), is_checking)
        favourite, *others = (unique_model(seed, 200) for seed in range(6))
        made = [client.post("/v1/optimize", content=model).content for model in (favourite, others[0])]
        # Uses are saved once a second, and those that are saved together are equally old.
        time.sleep(1.5)
        for model in others[1:]:
            assert cache_status(client, favourite) == HIT
            cache_status(client, model)
        wait_until(lambda: cache_status(client, favourite) and not blob(client, made[1]).exists())
        assert blob(client, endless_model()).exists()
        wait_until(
            lambda: (
                cache_status(client, favourite) == HIT
                and sum(path.stat().st_size for path in client.data_dir.glob("blobs/*/*")) <= 1e6
            ),
            FileNotFoundError,
        )
        assert cache_status(client, others[0]) == MISS


def test_redis_holds_the_results(tmp_path, wasteful, redis_server):
    with serving(tmp_path / "data", 1, redis_url=redis_server.url) as client:
        key = result_url(client.post("/v1/optimize", content=wasteful)).rpartition("/")[2]
        assert redis.Redis.from_url(redis_server.url).delete(f"graphopt:results:{key}") == 1
        assert cache_status(client, wasteful) == MISS


def test_blobs_in_s3(serve, tmp_path):
    need(shutil.which("weed"), "SeaweedFS")
    model = unique_model(6, 1800)
    with s3_server(tmp_path) as s3, serve(**s3.settings) as client:
        first = client.post("/v1/optimize", content=model).raise_for_status()
        again = client.post("/v1/optimize", params={"model_sha256": sha256(model)})
        assert (again.headers["cache-status"], again.content) == (HIT, first.content)
        assert not (client.data_dir / "blobs").exists()

        access = {name.lower(): value for name, value in s3.settings.items() if name.isupper()}
        bucket = S3Store.from_url(s3.settings["blob_url"], client_options={"allow_http": True}, **access)
        assert bytes(bucket.get(sha256(model)).bytes()) == model
        bucket.put(sha256(first.content), first.content[::-1])
        healed = client.post("/v1/optimize", content=model)
        assert (healed.headers["cache-status"], healed.content) == (MISS, first.content)

        s3.kill()
        problem(client.get("/readyz"), 503, "unavailable")
        assert "blob store" in problem(client.post("/v1/optimize", content=model), 503, "unavailable")


# Each list holds spellings that may or may not mean the same, and some differ only in their order.
SPELLINGS = {
    "shape": st.lists(st.sampled_from(["2x6x6x3", "image:2x6x6x3"]), max_size=2),
    "disable": st.lists(st.sampled_from(["affine_after_linear", "fuse_activation"]), max_size=2),
    "passes": st.lists(st.sampled_from(["linear", "activation"]), max_size=2),
    "io": st.lists(st.sampled_from(["narrow", "flatten"]), max_size=2),
}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.fixed_dictionaries(SPELLINGS), st.sampled_from(list(SPELLINGS)), st.sampled_from([-1, 2]))
def test_requests_with_one_key_give_one_result(wasteful, result_of, options, name, respelling):
    other = options | {name: options[name][::-1] if respelling < 0 else options[name] * respelling}
    tasks = [Optimize(options=OptimizeOptions(verify=False, **each)) for each in (options, other)]
    if len({Environment("any", None).result_key(task) for task in tasks}) == 1:
        first, second = (result_of(wasteful, verify=False, **each) for each in (options, other))
        assert first.model_dump(exclude={"options", "seconds"}) == second.model_dump(exclude={"options", "seconds"})


def test_the_adapter_is_in_every_key_because_a_graph_can_pin_ops_to_the_gpu():
    task = Optimize(options=OptimizeOptions())
    assert Environment("any", None).result_key(task) != Environment("any", "an adapter").result_key(task)
