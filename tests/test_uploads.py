"""Bodies that are packed, cut short or stalled, and a proxy in front."""

import gzip
import shutil
import socket

import httpx
import pytest

from service.client import Client
from tests.calls import job_when, problem, result_url, unique_model
from tests.conftest import need, slow
from tests.servers import nginx_process, serving, wait_until

pytestmark = slow

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), 1, max_upload_bytes="5MB", upload_idle_seconds=1) as client:
        yield client


def test_a_gzip_body_is_unpacked_up_to_the_limit(strict):
    model = unique_model(1, 900)
    plain, packed = (
        strict.post("/v1/optimize", content=model),
        gzip.compress(model[:999], 1) + gzip.compress(model[999:], 1),
    )
    assert result_url(strict.post("/v1/optimize", content=packed, headers=GZIP)) == result_url(plain)
    assert "ends too early" in problem(
        strict.post("/v1/optimize", content=packed[:-9], headers=GZIP), 400, "bad-request"
    )
    problem(strict.post("/v1/optimize", content=model, headers=GZIP), 400, "bad-request")
    problem(strict.post("/v1/optimize", content=gzip.compress(bytes(6_000_000)), headers=GZIP), 413, "too-large")
    problem(strict.post("/v1/optimize", content=b"x", headers={"Content-Encoding": "br"}), 415, "unsupported-encoding")


@pytest.mark.parametrize("missing", [4, 45, 60])
def test_a_form_that_is_cut_before_its_last_boundary_is_refused(strict, missing):
    form = strict.build_request("POST", "/v1/optimize", files={"model": unique_model(2), "samples": bytes(99)})
    cut = strict.post(
        "/v1/optimize", content=form.read()[:-missing], headers={"Content-Type": form.headers["content-type"]}
    )
    assert "last boundary" in problem(cut, 400, "bad-request")


def test_a_stalled_upload_is_ended_and_leaves_no_file(strict):
    with socket.create_connection((strict.base_url.host, strict.base_url.port), timeout=20) as connection:
        connection.sendall(
            b"POST /v1/optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 90000\r\n\r\n" + bytes(5000)
        )
        answer = connection.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 408")
    assert not list(strict.data_dir.glob("incoming/*"))


@pytest.mark.parametrize("end", ["hang up", "stop", "kill"])
def test_an_upload_that_is_broken_off_leaves_no_file(tmp_path, end):
    with serving(tmp_path, 1) as client, socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000000\r\n\r\n")
        connection.sendall(bytes(9 << 20))
        wait_until(lambda: list(tmp_path.glob("incoming/*/model")))
        if end == "kill":
            client.api.kill()
            client.api.start()
        else:
            client.api.stop() if end == "stop" else connection.close()
        wait_until(lambda: not list(tmp_path.glob("incoming/*")), seconds=5)


def test_head_works_wherever_get_does_and_values_may_be_in_capitals(embedded):
    url = result_url(embedded.post("/v1/optimize?target=CPU&quantize=FP16", content=unique_model(3)))
    for path in ("/healthz", "/readyz", f"{url}/model?format=C", f"{url}/diff?format=TEXT"):
        answer = embedded.head(path)
        assert (answer.status_code, answer.content) == (200, b""), path


@pytest.mark.parametrize(
    ("directives", "settings"),
    [
        ("proxy_pass {url}/; proxy_set_header X-Forwarded-Prefix /ml/opt;", {}),
        ("proxy_pass {url}/;", {"root_path": "/ml/opt"}),
        ("proxy_pass {url};", {"root_path": "/ml/opt/"}),
    ],
    ids=["header", "stripped", "passed on"],
)
def test_behind_a_prefix_every_url_stays_inside_it(directives, settings, tmp_path, saved):
    need(shutil.which("nginx"), "nginx")
    with (
        serving(tmp_path / "data", 1, **settings) as direct,
        nginx_process(tmp_path, "/ml/opt/", directives.format(url=direct.api.url)) as nginx,
        httpx.Client(base_url=nginx.url, timeout=60, trust_env=False) as outside,
        Client(f"{nginx.url}/ml/opt") as python,
    ):
        location = outside.post("/ml/opt/v1/jobs", content=unique_model(4)).headers["location"]
        assert outside.get(f"{job_when(outside, location).results[0].url}/model").is_success
        assert outside.get(result_url(outside.get(location))).json()["key"]
        docs = outside.get("/ml/opt/docs").text
        for asset in ("/ml/opt/openapi.json", "/ml/opt/static-offline-docs/swagger-ui-bundle.js"):
            assert (asset in docs, outside.get(asset).status_code) == (True, 200)
        assert outside.get("/ml/opt/openapi.json").json()["servers"] == [{"url": "/ml/opt"}]
        assert outside.get("/ml/opt/static/page.css").is_success
        assert python.optimize(saved(unique_model(5)), tmp_path / "out").diff.after.ops == 1
