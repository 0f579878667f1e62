"""The routes and the command with which a device measures a result."""

import json
import subprocess

import pytest

from service.jobs.measurements import MOST_KEPT
from tests.calls import problem, result_url, unique_model
from tests.conftest import slow
from tests.servers import GRAPHOPT, environment, serving, wait_until

pytestmark = slow


def measurement(device="Pixel 10", after_ms=5):
    times = {"original": 10, "result": after_ms}
    trials = [{"model": model, "processor": "cpu", "latency_ms": ms, "error": 0} for model, ms in times.items()]
    return {"device": device, "kind": "browser", "runtime": "LiteRT.js", "trials": trials}


def optimized(client, model, query=""):
    return result_url(client.post(f"/v1/optimize?{query}", content=model))


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def measure(*arguments, **variables):
    command = [*GRAPHOPT, "measure", *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=120)


def test_measurements_survive_a_restart_and_every_report_lists_them(serve):
    with serve() as client:
        url = optimized(client, unique_model(1))
        assert client.get(f"{url}/measurements").json() == []
        assert client.post(f"{url}/measurements", json=measurement("[Pixel](x) @all")).status_code == 201
    with serve() as client:
        [found] = client.get(f"{url}/measurements").json()
        assert client.get(url).json()["measurements"] == [found]
        assert found["received_at"]
        text = client.get(f"{url}?format=markdown").text
        assert r"\[Pixel\](x) @&#8288;all (browser times): 2.0x faster on the CPU: 10 ms before and 5 ms after" in text
        assert "(browser times)" in client.get(f"{url}/diff?format=html").text


def test_measurements_are_limited_in_size_and_number(client):
    url = f"{optimized(client, unique_model(70))}/measurements"
    assert "device" in problem(client.post(url, json=measurement("x" * 121)), 422, "invalid-option")
    problem(client.post(url, content=json.dumps(measurement(after_ms=float("nan")))), 422, "invalid-option")
    problem(client.post(url, json=measurement() | {"padding": "x" * 40_000}), 413, "too-large")
    problem(client.post(f"/v1/results/{'0' * 64}/measurements", json=measurement()), 404, "not-found")
    for turn in range(MOST_KEPT + 2):
        client.post(url, json=measurement(f"phone {turn}")).raise_for_status()
    devices = [each["device"] for each in client.get(url).json()]
    assert devices == [f"phone {turn}" for turn in range(MOST_KEPT + 1, 1, -1)]


@pytest.mark.parametrize("private", [True, False])
def test_a_key_s_measurements_are_its_own(tmp_path, private):
    def devices(key):
        return [each["device"] for each in client.get(url, headers=bearer(key)).json()["measurements"]]

    with serving(tmp_path, 1, api_keys="owner,other", private_results=private) as client:
        client.headers.update(bearer("owner"))
        url = optimized(client, unique_model(1))
        token = client.get(f"{url}/link").json()["token"]
        client.post(f"{url}/measurements", json=measurement("mine"), headers=bearer(token)).raise_for_status()
        client.headers.update(bearer("other"))
        optimized(client, unique_model(1))
        for _ in range(MOST_KEPT):
            client.post(f"{url}/measurements", json=measurement("theirs")).raise_for_status()
        theirs = ["theirs"] * MOST_KEPT
        assert devices("owner") == (["mine"] if private else [*theirs, "mine"])
        assert devices("other") == (theirs if private else [*theirs, "mine"])


def test_a_token_opens_one_result_s_kit_and_measurements_for_a_short_time(serve):
    with serve(api_keys="sesame", link_seconds=3) as client:
        client.headers.update(bearer("sesame"))
        url, other = optimized(client, unique_model(1)), optimized(client, unique_model(2))
        foreign = client.get(f"{other}/kit").json()["models"][0]["sha256"]
        own = client.get(f"{url}/kit").json()["models"][0]["sha256"]
        token = bearer(client.get(f"{url}/link").json()["token"])
        assert client.get(f"{url}/kit/{own}", headers=token).content == unique_model(1)
        assert client.post(f"{url}/measurements", json=measurement(), headers=token).status_code == 201
        problem(client.get(f"{url}/kit/{foreign}", headers=token), 404, "not-found")
        for closed in (url, f"{url}/link", f"{url}/model", f"{other}/kit", f"{other}/measurements", "/v1/jobs"):
            problem(client.get(closed, headers=token), 401, "unauthorized")
        wait_until(lambda: "expired" in client.get(f"{url}/measurements", headers=token).text)


def test_a_kit_does_without_an_original_that_is_gone_until_it_is_posted_again(tmp_path):
    with serving(tmp_path, 1) as client:
        url = optimized(client, unique_model(1))
        sha256 = client.get(url).json()["input"]["sha256"]
        (tmp_path / "blobs" / sha256[:2] / sha256).unlink()
        original, result = client.get(f"{url}/kit").json()["models"]
        assert ("Post it again" in original["failure"], result["failure"]) == (True, None)
        client.post("/v1/jobs", content=unique_model(1)).raise_for_status()
        assert client.get(f"{url}/kit").json()["models"][0]["sha256"] == sha256


def test_the_command_measures_a_result_and_reports_it(gpu, tmp_path, wasteful):
    with serving(tmp_path, 1, api_keys="sesame") as client:
        client.headers.update(bearer("sesame"))
        url = optimized(client, wasteful, "shape=3x6x6x3")
        ran = measure(url[-64:], "--server", client.base_url, "--device", "Jetson", api_key="sesame")
        assert ran.stdout.startswith("Jetson (native times):"), ran.stderr
        [found] = client.get(f"{url}/measurements").json()
    assert [trial["fully_accelerated"] for trial in found["trials"]] == [None, None, True, True]
    assert all(trial["latency_ms"] > 0 and trial["error"] < 0.01 for trial in found["trials"])
    assert "[3,6,6,3]" in found["notes"][0]


def test_the_command_compares_two_files_and_says_when_there_is_no_gpu(saved, tmp_path):
    before, after = saved(unique_model(1), "a.tflite"), saved(unique_model(2), "b.tflite")
    ran = measure(before, after, "--format", "json", VK_ICD_FILENAMES=tmp_path / "none.json")
    original, other, *on_gpu = json.loads(ran.stdout)["trials"]
    assert (original["error"], other["error"] > 0.1) == (0, True)
    assert all("no GPU" in trial["failure"] for trial in on_gpu)
    assert before.read_bytes() == unique_model(1)


@pytest.mark.parametrize(
    "arguments", [["a.tflite"], ["none.tflite", "none.tflite"], ["key", "--server", "http://127.0.0.1"]]
)
def test_the_command_names_a_wrong_argument(arguments):
    ran = measure(*arguments)
    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
