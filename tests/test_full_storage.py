"""A disk or a Redis that has no room left."""

import sys

import pytest
import redis

from service.client import Client, ClientError
from tests.calls import cache_status, endless_model, is_checking, job_when, problem, result_url, submit, unique_model
from tests.conftest import ROOT, need, slow
from tests.servers import SmallDisk, serving, wait_until

pytestmark = slow


@pytest.fixture
def small_disk(tmp_path):
    """A factory of them. The server's own folder is `data`."""
    disks = []

    def mount(name):
        disks.append(SmallDisk(tmp_path / name))
        need(sys.platform == "linux" and disks[-1].mount(), "the right to mount a tmpfs")
        return disks[-1]

    yield mount
    for disk in disks:
        disk.unmount()


def assert_not_ready(client, cause):
    assert cause in problem(client.get("/readyz"), 503, "unavailable")
    assert "graphopt_ready 0" in client.get("/metrics").text


def test_a_data_folder_that_is_full_or_read_only_is_a_503_and_the_cache_still_answers(serve, small_disk, wasteful):
    disk, large = small_disk("data"), unique_model(1, 600)
    with serve() as client:
        cache_status(client, wasteful)
        # The upload finds no room, then the result, and then the job's record.
        for free in (1_000_000, 2_000_000, 0):
            disk.fill(leaving=free)
            assert "No space left" in problem(client.post("/v1/optimize", content=large), 503, "unavailable")
            assert_not_ready(client, "data folder")
            assert cache_status(client, wasteful) == "graphopt; hit"
        disk.free()
        assert cache_status(client, large)
        wait_until(lambda: client.get("/readyz").json()["jobs"] == 0 and disk.remount("ro"))
        assert "Read-only" in problem(client.post("/v1/optimize", content=unique_model(2)), 503, "unavailable")
        assert_not_ready(client, "Read-only")
        assert client.post("/v1/jobs", content=wasteful).json()["status"] == "succeeded"
        disk.remount("rw")
        assert cache_status(client, unique_model(2))


def test_a_full_temporary_folder_is_a_503_and_an_accepted_job_waits_for_room(serve, small_disk):
    disk = small_disk("tmp")
    with serve(TMPDIR=disk.folder) as client:
        disk.fill()
        spooled = client.post("/v1/optimize", files={"model": unique_model(1, 600)})
        for answer in (spooled, client.post("/v1/optimize", content=unique_model(2))):
            assert "temporary folder" in problem(answer, 503, "unavailable")
        assert_not_ready(client, "TMPDIR")
        url = submit(client, unique_model(3))
        job_when(client, url, lambda job: "No space left" in (job.stage or ""))
        disk.free()
        job = job_when(client, url)
        assert (job.status, job.attempts) == ("succeeded", 1)


def test_a_full_redis_answers_from_the_cache_and_tells_those_who_wait(tmp_path, redis_server, saved, wasteful):
    store = redis.Redis.from_url(redis_server.url)
    with (
        serving(tmp_path / "data", 1, redis_url=redis_server.url, api_keys="key") as client,
        Client(client.api.url, "key", retries=1) as python,
    ):
        client.headers["Authorization"] = "Bearer key"
        cache_status(client, wasteful)
        blocker = submit(client, endless_model())
        job_when(client, blocker, is_checking)
        waiting = python.submit(saved(unique_model(1), "other.tflite"))
        store.config_set("maxmemory", 1)
        assert cache_status(client, wasteful) == "graphopt; hit"
        assert python.optimize(saved(wasteful), tmp_path / "out").diff.after.ops == 1
        assert "Redis is full" in problem(client.post("/v1/optimize", content=unique_model(2)), 503, "unavailable")
        assert_not_ready(client, "Redis is full")
        with pytest.raises(ClientError, match="Redis is full"):
            python.wait(waiting)
        store.config_set("maxmemory", 0)
        client.delete(blocker)
        assert job_when(client, f"/v1/jobs/{waiting.id}").status == "succeeded"


def test_redis_holds_only_an_index_and_a_lost_report_is_a_miss(tmp_path, redis_server):
    model = (ROOT / "examples" / "segmenter.tflite").read_bytes()
    with serving(tmp_path / "data", 1, redis_url=redis_server.url) as client:
        url = result_url(client.post("/v1/optimize", content=model))
        assert redis.Redis.from_url(redis_server.url).strlen(f"graphopt:results:{url[-64:]}") < 300
        [report] = [path for path in client.data_dir.glob("blobs/*/*") if path.read_bytes().startswith(b"\x1f\x8b")]
        assert report.stat().st_size < len(client.get(url).content) / 5
        report.write_bytes(report.read_bytes()[:-1])
        assert cache_status(client, model) == "graphopt; fwd=miss"
