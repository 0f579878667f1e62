import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from api_schemas import Job, JobList
from tests.calls import (
    JSON,
    busy_processes,
    cache_status,
    endless_model,
    is_checking,
    job_when,
    kill_the_job,
    problem,
    submit,
    unique_model,
)
from tests.conftest import slow
from tests.graphs import GraphMaker
from tests.servers import wait_until

pytestmark = slow


def test_a_job_gives_what_optimize_gives(client):
    model = unique_model(10)
    url = submit(client, model, "strip=true")
    job = job_when(client, url)
    assert (job.status, job.attempts, job.error) == ("succeeded", 1, None)
    direct = client.post("/v1/optimize?strip=true", content=model)
    assert direct.headers["cache-status"] == "graphopt; hit"
    assert client.get(f"{url}/result").content == client.get(f"{job.results[0].url}/model").content == direct.content
    assert client.get(f"{url}/result", headers=JSON).json()["options"]["strip"] is True


def test_prefer_respond_async(client):
    model = unique_model(11)
    response = client.post("/v1/optimize", content=model, headers={"Prefer": "wait=1, respond-async"})
    assert (response.status_code, response.headers["preference-applied"]) == (202, "respond-async")
    job_when(client, response.headers["location"])
    cached = client.post("/v1/jobs", content=model).json()
    assert (cached["status"], cached["attempts"]) == ("succeeded", 0)


def test_a_bad_model_fails_its_job_at_the_first_try(client):
    url = submit(client, b"<html>")
    job = job_when(client, url)
    assert (job.status, job.attempts) == ("failed", 1)
    assert problem(client.get(f"{url}/result"), 422, "invalid-model") == job.error.detail


def test_the_list_has_pages_and_a_filter(client):
    urls = [submit(client, body) for body in (unique_model(12), b"bad", unique_model(13))]
    ids = [job_when(client, url).id for url in urls]
    first = JobList.model_validate_json(client.get("/v1/jobs?limit=2").content)
    second = JobList.model_validate_json(client.get("/v1/jobs", params={"limit": 1, "cursor": first.next}).content)
    assert [job.id for job in first.jobs + second.jobs] == ids[::-1]
    assert client.get("/v1/jobs?status=failed").json()["jobs"][0]["id"] == ids[1]
    problem(client.get("/v1/jobs/" + "0" * 32), 404, "not-found")


def test_events_follow_a_job_until_it_is_cancelled(client):
    url = submit(client, endless_model(5))
    seen = []
    with client.stream("GET", f"{url}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        for line in stream.iter_lines():
            if line.startswith("data:"):
                seen.append(Job.model_validate_json(line[5:]))
                if is_checking(seen[-1]):
                    problem(client.get(f"{url}/result"), 409, "not-finished")
                    wait_until(lambda: busy_processes(client))
                    client.delete(url)
    assert [job.status for job in seen[-2:]] == ["running", "cancelled"]
    problem(client.get(f"{url}/result"), 409, "cancelled")
    wait_until(lambda: not busy_processes(client), seconds=5)


def test_cancelling_spares_another_callers_job_and_allows_a_new_one(client):
    mine, theirs = submit(client, endless_model(6)), submit(client, endless_model(6))
    job_when(client, mine, is_checking)
    assert client.delete(mine).json()["status"] == "cancelled"
    assert client.get(theirs).json()["status"] == "running"
    client.delete(theirs)
    again = submit(client, endless_model(6))
    assert job_when(client, again, is_checking).attempts == 1
    client.delete(again)


def test_a_caller_that_hangs_up_loses_nothing(client):
    model = unique_model(14, 1000)
    with pytest.raises(httpx.ReadTimeout):
        client.post("/v1/optimize", content=model, timeout=httpx.Timeout(10, read=0.001))
    wanted = wait_until(
        lambda: [
            job
            for job in client.get("/v1/jobs?limit=1").json()["jobs"]
            if job["results"] and job["results"][0]["model"]["bytes"] > 4e6
        ]
    )
    assert wanted[0]["status"] == "succeeded"
    assert cache_status(client, model) == "graphopt; hit"


def test_a_full_queue_says_when_to_come_back(serve, wasteful):
    with serve(max_jobs=2) as client:
        cache_status(client, wasteful)
        running, queued = submit(client, endless_model()), submit(client, unique_model(0))
        refused = client.post("/v1/jobs", content=unique_model(1))
        problem(refused, 503, "queue-full")
        assert int(refused.headers["retry-after"]) > 0
        assert cache_status(client, wasteful) == "graphopt; hit"
        assert client.delete(queued).json()["attempts"] == 0
        client.delete(running)
        assert job_when(client, submit(client, unique_model(1))).status == "succeeded"


def test_cancelled_jobs_do_not_take_the_next_one_with_them(serve):
    with serve() as client:
        running = submit(client, endless_model())
        job_when(client, running, is_checking)
        queued, wanted = submit(client, unique_model(0)), submit(client, unique_model(1))
        client.delete(queued)
        client.delete(running)
        job = job_when(client, wanted)
        assert (job.status, job.attempts) == ("succeeded", 1)


def test_a_job_past_a_limit_fails_alone(serve, wasteful):
    g = GraphMaker()
    long = g.input(4)
    for _ in range(20_000):
        long = g.exp(long)
    with serve(2, job_seconds=3) as client, ThreadPoolExecutor() as threads:
        hanging = threads.submit(client.post, "/v1/optimize", content=endless_model())
        assert client.post("/v1/optimize", content=wasteful).status_code == 200
        assert "ran past 3 s" in problem(hanging.result(), 422, "job-died")
        wait_until(lambda: not busy_processes(client), seconds=5)
    with serve(job_memory_bytes="64MB") as client:
        problem(client.post("/v1/optimize", content=g.file(long)), 422, "job-died")


def test_a_job_that_kills_its_worker_every_time_fails_after_three_tries(serve, wasteful):
    with serve() as client:
        url = submit(client, endless_model())
        for attempt in (1, 2, 3):
            job_when(client, url, lambda job, attempt=attempt: job.attempts == attempt and is_checking(job))
            kill_the_job(client, signal.SIGSEGV)
        job = job_when(client, url)
        assert (job.status, job.attempts) == ("failed", 3)
        assert "each of 3 tries (Segmentation fault)" in job.error.detail
        assert client.post("/v1/optimize", content=wasteful).status_code == 200


def test_sigterm_finishes_the_job_in_hand(serve):
    with serve(drain_seconds=60) as client:
        url = submit(client, endless_model())
        job_when(client, url, is_checking)
        [busy] = wait_until(lambda: busy_processes(client))
        [stopping] = client.workers or [client.api]
        stopping.popen.terminate()

        def has_stopped():
            # Ending each run of the endless loop only spares the wait for its time limit.
            with suppress(psutil.NoSuchProcess):
                for child in busy.children():
                    child.send_signal(signal.SIGSEGV)
            return stopping.popen.poll() is not None

        wait_until(has_stopped, seconds=120)
        assert stopping.popen.returncode in (0, -signal.SIGTERM)
    with serve() as client:
        job = Job.model_validate_json(client.get(url).content)
        assert (job.status, job.attempts) == ("succeeded", 1)


def test_orderly_restarts_never_fail_a_job(serve):
    """Every process gets SIGTERM, as from systemd, and those that outlast their grace are killed."""
    with serve(drain_seconds=1) as client:
        url = submit(client, endless_model())
        [stopping] = client.workers or [client.api]
        for attempt in (1, 2, 3):
            job_when(client, url, lambda job, attempt=attempt: job.attempts == attempt and is_checking(job))
            for process in (main := psutil.Process(stopping.popen.pid), *main.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            with suppress(subprocess.TimeoutExpired):
                stopping.popen.wait(3)
            stopping.kill()
            stopping.start()
        assert job_when(client, url, lambda job: job.attempts == 4 or job.done).status == "running"
        client.delete(url)
        wait_until(lambda: not list(client.data_dir.glob("incoming/*")), seconds=20)


def test_inspecting_and_comparing_do_not_wait_behind_jobs(serve, wasteful):
    with serve(max_jobs=2) as client:
        running, queued = submit(client, endless_model()), submit(client, endless_model(5))
        job_when(client, running, is_checking)
        assert client.post("/v1/inspect", content=wasteful).json()["rewrites"]
        assert client.post("/v1/diff", files={"before": wasteful, "after": wasteful}).is_success
        assert [client.get(url).json()["status"] for url in (running, queued)] == ["running", "queued"]
        client.delete(queued), client.delete(running)


def test_a_cancel_that_meets_the_end_of_its_job_harms_no_other(embedded):
    pause = random.Random(0)
    for seed in range(100, 112):
        cancelled, wanted = submit(embedded, unique_model(seed)), submit(embedded, unique_model(seed, 9))
        time.sleep(pause.uniform(0, 0.2))
        said = embedded.delete(cancelled).json()["status"]
        job = job_when(embedded, wanted)
        assert (job.status, job.attempts, embedded.get(cancelled).json()["status"]) == ("succeeded", 1, said)
    wait_until(lambda: not list(embedded.data_dir.glob("incoming/*")), seconds=5)


def test_queued_jobs_survive_a_killed_server(serve):
    with serve() as client:
        blocker = submit(client, endless_model())
        job_when(client, blocker, is_checking)
        url = submit(client, unique_model(0))
        [busy] = wait_until(lambda: busy_processes(client))
        for process in (client.api, *client.workers):
            process.kill()
        wait_until(lambda: not busy.is_running() or busy.status() == psutil.STATUS_ZOMBIE, psutil.NoSuchProcess, 5)
    with serve(2) as client:
        assert job_when(client, url).status == "succeeded"
        assert job_when(client, blocker, lambda job: job.attempts == 2, seconds=40).status == "running"
        client.delete(blocker)
