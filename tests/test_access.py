import hashlib
import socket
import stat
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.calls import cache_status, endless_model, job_when, problem, result_url, submit, unique_model
from tests.conftest import slow
from tests.servers import GRAPHOPT, environment, serving, wait_until

pytestmark = slow

OPEN = {"/healthz", "/readyz", "/metrics", "/v1/hooks/mlflow", "/v1/hooks/generic"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_but_the_probes_and_hooks_needs_a_key(serve, wasteful):
    with serve(api_keys="first-key, second-key") as client:
        routes = client.get("/openapi.json").json()["paths"]
        for path, methods in routes.items():
            for method in methods if path not in OPEN else ():
                for headers in ({}, bearer("first-ke"), {"Authorization": "Basic first-key"}):
                    refused = client.request(method, path, headers=headers)
                    problem(refused, 401, "unauthorized")
                    assert refused.headers["www-authenticate"] == "Bearer"
        client.headers.update(bearer("first-key"))
        url = submit(client, wasteful)
        job_when(client, url)
        client.headers.update(bearer("second-key"))
        problem(client.delete(url), 404, "not-found")
        assert client.get("/v1/jobs").json()["jobs"] == []
        assert "first-key" not in client.api.output()


@pytest.mark.parametrize("private", [False, True])
def test_a_hash_gives_no_right_to_another_key_s_upload(serve, wasteful, private):
    by_hash = f"/v1/optimize?model_sha256={hashlib.sha256(wasteful).hexdigest()}"
    with serve(api_keys="owner,other", **({} if private else {"private_results": False})) as client:
        url = result_url(client.post("/v1/optimize", content=wasteful, headers=bearer("owner")))
        assert client.post(f"{by_hash}&strip=true", headers=bearer("owner")).is_success
        client.headers.update(bearer("other"))
        problem(client.post(f"{by_hash}&passes=dead_code"), 404, "upload-needed")
        answers = [
            client.post(by_hash),
            *(client.get(url + below) for below in ("", "/model", "/diff", "/link", "/kit")),
        ]
        assert {answer.status_code for answer in answers} == {404 if private else 200}
        assert private or answers[-1].json()["models"][0]["sha256"] is None
        assert cache_status(client, wasteful) == ("graphopt; fwd=miss" if private else "graphopt; hit")
        assert cache_status(client, wasteful) == "graphopt; hit"
        assert client.post(f"{by_hash}&passes=dead_code").is_success


def test_a_token_shares_one_result_and_nothing_else(tmp_path, wasteful):
    with serving(tmp_path, 1, api_keys="owner") as client:
        client.headers.update(bearer("owner"))
        url, other = (result_url(client.post("/v1/optimize", content=model)) for model in (wasteful, unique_model(0)))
        client.headers.update(bearer(client.get(f"{url}/share").json()["token"]))
        assert all(client.get(url + below).is_success for below in ("", "/model", "/diff", "/measurements"))
        problem(client.post(f"{url}/alternatives/0"), 404, "not-found")
        for closed in (other, f"{url}/kit", f"{url}/link", f"{url}/share", "/v1/jobs"):
            problem(client.get(closed), 401, "unauthorized")
        problem(client.post(f"{url}/measurements", json={}), 401, "unauthorized")


def test_a_key_does_not_join_another_key_s_run(tmp_path):
    with serving(tmp_path, 1, api_keys="first,second") as client:
        keys = ("first", "second", "first")
        answers = [client.post("/v1/jobs", content=endless_model(), headers=bearer(key)) for key in keys]
    assert ["collapsed" in answer.headers["cache-status"] for answer in answers] == [False, False, True]


@pytest.mark.parametrize(
    ("headers", "refusal"),
    [
        ({"Host": "rebound.example:8000"}, "host-not-allowed"),
        ({"Host": "localhost.rebound.example"}, "host-not-allowed"),
        ({"Host": "rebound.example", "X-Forwarded-Host": "localhost"}, "host-not-allowed"),
        ({"Origin": "https://other.example"}, "cross-site"),
        ({"Origin": "http://127.0.0.1:3000"}, "cross-site"),
        ({"Origin": "null"}, "cross-site"),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, "cross-site"),
        ({"Sec-Fetch-Site": "same-site"}, "cross-site"),
        ({"Host": "LOCALHOST:8000"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Host": f"{socket.gethostname()}:8000"}, None),
        ({"Host": "192.168.1.20:8000", "Origin": "http://192.168.1.20:8000"}, None),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, None),
        ({"Origin": "http://proxy.example", "X-Forwarded-Host": "proxy.example"}, None),
        ({"Origin": "http://proxy.example", "X-Requested-With": "graphopt"}, None),
    ],
)
def test_without_keys_only_the_server_s_own_pages_may_call(embedded, wasteful, headers, refusal):
    for answer in (
        embedded.get("/v1/jobs", headers=headers),
        embedded.post("/v1/jobs", content=wasteful, headers=headers),
    ):
        assert problem(answer, 403, refusal) if refusal else answer.is_success
    assert embedded.get("/healthz", headers=headers).is_success


def test_a_link_from_another_site_opens_a_page_and_its_form_does_not_post(embedded):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert embedded.get("/", headers=headers).is_success
    problem(embedded.post("/v1/jobs", content=b"x", headers=headers), 403, "cross-site")


@pytest.mark.parametrize(
    ("settings", "answered"),
    [
        ({"allowed_hosts": "a.example"}, "a"),
        ({"api_keys": "k"}, "ab"),
        ({"api_keys": "k", "allowed_hosts": "b.example"}, "b"),
    ],
)
def test_the_operator_names_further_hosts(tmp_path, settings, answered):
    with serving(tmp_path, 0, **settings) as client:
        statuses = {name: client.get("/v1/rules", headers=bearer("k") | {"Host": f"{name}.example"}) for name in "ab"}
    assert "".join(name for name, answer in statuses.items() if answer.is_success) == answered


def test_each_key_has_its_own_rate_limit(serve):
    with serve(api_keys="first,second", rate_limit="3/hour") as client:
        *allowed, refused = (client.get("/v1/rules", headers=bearer("first")) for _ in range(4))
        assert all(response.is_success for response in allowed)
        problem(refused, 429, "rate-limited")
        assert 0 < int(refused.headers["retry-after"]) <= 3600
        assert client.get("/v1/rules", headers=bearer("second")).is_success


@pytest.mark.parametrize(
    ("line", "settings", "cause"),
    [
        ("serve --host 0.0.0.0", {}, "--allow-anonymous"),
        ("serve", {"api_keys": ""}, "GRAPHOPT_API_KEYS is empty"),
        ("serve", {"api_key": "sesame"}, "what a client sends"),
        ("serve", {"mlflow_targets": "gpuu"}, "Did you mean 'gpu'"),
        ("worker", {"redis_ur": "redis://127.0.0.1"}, "Did you mean GRAPHOPT_REDIS_URL"),
        ("worker", {}, "GRAPHOPT_REDIS_URL"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(tmp_path, line, settings, cause):
    env = environment(data_dir=tmp_path, **settings)
    done = subprocess.run([*GRAPHOPT, *line.split()], env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("before", "neighbour", "after"), [(0o755, False, 0o700), (0o2775, False, 0o2770), (0o755, True, 0o755)]
)
def test_no_other_account_can_read_the_data_folder(tmp_path, wasteful, before, neighbour, after):
    (tmp_path / "blobs").mkdir(0o755)
    if neighbour:
        (tmp_path / "notes").mkdir(0o700)
    tmp_path.chmod(before)
    with serving(tmp_path, 1) as client:
        cache_status(client, wasteful)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == after
    closed = 0o007 if before & stat.S_IWGRP else 0o077
    assert [path for path in tmp_path.rglob("*") if path.stat().st_mode & closed] == []


def test_metrics_count_requests_and_runs(serve, wasteful):
    def read(name, **labels):
        samples = [each for family in families for each in family.samples]
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    with serve() as client:
        for _ in range(3):
            cache_status(client, wasteful)
        wait_until(lambda: 'graphopt_runs_ended_total{status="succeeded"} 1.0' in client.get("/metrics").text)
        families = list(text_string_to_metric_families(client.get("/metrics").text))
    assert read("graphopt_http_requests_total", route="/v1/optimize", status="200") == 3
    assert read("graphopt_cache_lookups_total", result="hit") == 2
    assert read("graphopt_workers") == 1


def test_a_request_id_follows_the_job_into_the_workers_log(client):
    response = client.post("/v1/optimize", content=unique_model(21), headers={"X-Request-Id": "build-77"})
    assert response.headers["x-request-id"] == "build-77"
    assert client.get("/healthz", headers={"X-Request-Id": 'a"b'}).headers["x-request-id"] != 'a"b'

    def messages():
        records = [record for process in (client.api, *client.workers) for record in process.records()]
        return {record["message"] for record in records if record.get("request_id") == "build-77"}

    wait_until(lambda: messages() >= {"request", "run began", "run ended"}, seconds=5)
