import base64
import hashlib
import hmac
import json
import os
import time
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from standardwebhooks.webhooks import Webhook

from api_schemas import Callback, Result
from service.formats import tflite
from tests.calls import job_when, problem, unique_model
from tests.conftest import need, slow
from tests.graphs import assert_same_results, kinds
from tests.onnx.models import assert_agrees, convolutional, normal, with_external_data
from tests.servers import MLFLOW_PASSWORD, mlflow_process, serving, site, wait_until

pytestmark = slow

SECRET = base64.b64encode(b"a secret of enough bytes").decode()


def post_event(client, event, secret=SECRET, delivery=None, age=0):
    body = event if isinstance(event, str) else json.dumps(event)
    delivery, sent = delivery or uuid.uuid4().hex, datetime.now(UTC) - timedelta(seconds=age)
    headers = {
        "webhook-id": delivery,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(secret).sign(delivery, sent, body),
    }
    return client.post("/v1/hooks/generic", content=body, headers=headers)


@pytest.fixture
def in_house(serve):
    """A registry that is allowed, a site that is not, and graphopt. The first callback to /flaky fails."""

    def answer(path):
        if path == "/flaky":
            return (500 if len(callbacks(path)) == 1 else 204), {}, b""
        moved = {"/moved": f"{registry.url}/model", "/away": f"{stranger.url}/model"}
        if path in moved:
            return 307, {"Location": moved[path]}, b""
        files = {"/model": unique_model(0), "/large": bytes(200_000), "/done": b""}
        return (200, {}, files[path]) if path in files else (404, {}, b"")

    def callbacks(path="/done"):
        return [(headers, body) for seen, headers, body in registry.seen if seen == path]

    def event(model="/model", callback="/done", **more):
        return {"model_url": registry.url + model, "callback_url": registry.url + callback} | more

    with ExitStack() as stack:
        registry, stranger = stack.enter_context(site(answer)), stack.enter_context(site(answer))
        client = stack.enter_context(serve(hook_secret=SECRET, allowed_origins=registry.url, max_upload_bytes="100KB"))
        yield SimpleNamespace(client=client, stranger=stranger, event=event, callbacks=callbacks)


def test_an_event_ends_in_a_signed_callback_that_is_retried(in_house):
    client, event = in_house.client, in_house.event("/moved", "/flaky", reference="detector/3", options={"strip": True})
    accepted, repeated = (post_event(client, event, delivery="same") for _ in range(2))
    assert (accepted.status_code, repeated.json()) == (202, {"outcome": "repeated", "job": accepted.json()["job"]})
    wait_until(lambda: len(in_house.callbacks("/flaky")) == 2)
    (first, _), (headers, body) = in_house.callbacks("/flaky")
    assert first["webhook-id"] == headers["webhook-id"]
    callback = Callback.model_validate(Webhook(SECRET).verify(body, headers))
    assert (callback.type, callback.reference) == ("job.succeeded", "detector/3")
    assert kinds(tflite.read_bytes(client.get(f"{callback.data.results[0].url}/model").content)) == ["FULLY_CONNECTED"]


def test_no_option_of_an_event_goes_unread(in_house):
    twice = json.dumps(in_house.event(options={"target": "gpu"})).replace('"gpu"', '"gpu", "target": "cpu"')
    for event, cause in ((twice, "gives 'target' twice"), (in_house.event(target="gpu"), "Put it in `options`")):
        assert cause in problem(post_event(in_house.client, event), 422, "invalid-option")


def test_the_guards_of_the_generic_hook(in_house):
    client, event, stranger = in_house.client, in_house.event, in_house.stranger
    problem(client.post("/v1/hooks/generic", json=event()), 401, "unauthorized")
    problem(post_event(client, event(), secret=base64.b64encode(bytes(24)).decode()), 401, "unauthorized")
    problem(post_event(client, event(), age=400), 401, "unauthorized")
    malformed = {"webhook-id": "a", "webhook-timestamp": str(int(time.time())), "webhook-signature": "no comma"}
    problem(client.post("/v1/hooks/generic", content=b"\xff", headers=malformed), 401, "unauthorized")
    problem(post_event(client, event(options={"target": "tpu"})), 422, "invalid-option")
    as_user = event()["model_url"].removesuffix("/model") + stranger.url.replace("http://", "@")
    for field, url in (("model_url", stranger.url), ("callback_url", stranger.url), ("model_url", as_user)):
        problem(post_event(client, event() | {field: url}), 403, "origin-not-allowed")

    failures = {
        "origin-not-allowed": event("/away"),
        "registry-refused": event("/missing"),
        "too-large": event("/large"),
        "invalid-model": event(sha256="0" * 64),
    }
    for slug, failing in failures.items():
        assert job_when(client, post_event(client, failing).headers["location"]).error.type.endswith(slug)
    wait_until(lambda: len(in_house.callbacks()) == len(failures))
    assert {json.loads(body)["type"] for _, body in in_house.callbacks()} == {"job.failed"}
    post_event(client, event(callback="/away"))
    wait_until(lambda: len(in_house.callbacks("/away")) == 2)
    assert stranger.seen == []


def test_only_an_operator_s_key_cancels_a_registry_s_job(tmp_path):
    with (
        site(lambda path: (503, {}, b"down for repairs")) as registry,
        serving(
            tmp_path, 1, hook_secret=SECRET, allowed_origins=registry.url, api_keys="user", operator_keys="boss"
        ) as client,
    ):
        url = post_event(client, {"model_url": registry.url, "callback_url": registry.url}).headers["location"]
        client.headers["Authorization"] = "Bearer user"
        job_when(client, url, lambda job: "down for repairs" in (job.stage or ""))
        problem(client.delete(url), 403, "forbidden")
        assert client.delete(url, headers={"Authorization": "Bearer boss"}).json()["status"] == "cancelled"


def test_hooks_are_off_and_no_origin_is_allowed_by_default(embedded, tmp_path):
    for hook in ("generic", "mlflow"):
        assert "is off" in problem(embedded.post(f"/v1/hooks/{hook}", json={}), 404, "not-found")
    with serving(tmp_path, 1, hook_secret=SECRET) as client, site(lambda path: (200, {}, b"")) as registry:
        event = {"model_url": registry.url, "callback_url": registry.url}
        problem(post_event(client, event), 403, "origin-not-allowed")


class Mlflow:
    def __init__(self, http):
        self.http = http

    def call(self, route, **body):
        return self.http.post(f"/api/2.0/mlflow/{route}", json=body).raise_for_status().json()

    def get(self, route, **params):
        return self.http.get(f"/api/2.0/mlflow/{route}", params=params).raise_for_status().json()

    def artifact(self, uri):
        run_id, _, path = uri.removeprefix("runs:/").partition("/")
        return self.http.get("/get-artifact", params={"run_id": run_id, "path": path}).raise_for_status().content

    def logged(self, files, as_a_model=False):
        """In a logged model, as MLflow 3 keeps them, or else among the run's own files."""
        experiment = self.call("experiments/create", name=uuid.uuid4().hex)
        run = self.call("runs/create", **experiment)["run"]["info"]
        folder = f"{run['artifact_uri']}/model"
        if as_a_model:
            folder = self.call("logged-models", **experiment, name="model", source_run_id=run["run_id"])["model"][
                "info"
            ]["artifact_uri"]
        for name, content in files.items():
            path = f"/api/2.0/mlflow-artifacts/artifacts/{folder.removeprefix('mlflow-artifacts:/')}/{name}"
            self.http.put(path, content=content).raise_for_status()
        return f"runs:/{run['run_id']}/model"

    def tags_after_registering(self, source):
        run_id = source.split("/")[1]
        version = self.call("model-versions/create", name="detector", source=source, run_id=run_id)["model_version"]

        def tags():
            found = self.get("model-versions/get", name="detector", version=version["version"])["model_version"]
            named = {tag["key"].removeprefix("graphopt."): tag["value"] for tag in found.get("tags", [])}
            return "status" in named and named

        return wait_until(tags)


def mlflow_headers(body, secret, age=0):
    sent = str(int(time.time()) - age)
    digest = hmac.digest(secret.encode(), f"delivery.{sent}.{body}".encode(), hashlib.sha256)
    signature = "v1," + base64.b64encode(digest).decode()
    return {"X-MLflow-Delivery-Id": "delivery", "X-MLflow-Timestamp": sent, "X-MLflow-Signature": signature}


@pytest.fixture(scope="module")
def mlflow_server(tmp_path_factory):
    need(os.environ.get("MLFLOW_PROGRAM"), "MLflow's command in MLFLOW_PROGRAM")
    with mlflow_process(os.environ["MLFLOW_PROGRAM"], tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.mark.parametrize("serve", ["queue"], indirect=True)
def test_registering_a_version_in_a_workspace_yields_the_model_and_its_tags(serve, mlflow_server, wasteful):
    url, workspace = mlflow_server.url, f"team-{uuid.uuid4().hex[:8]}"
    access = {"mlflow_url": url, "mlflow_secret": "shared", "mlflow_username": "admin"}
    with (
        httpx.Client(base_url=url, timeout=60, auth=("admin", MLFLOW_PASSWORD)) as http,
        serve(**access, mlflow_password=MLFLOW_PASSWORD, mlflow_targets="cpu?strip=true, gpu") as client,
    ):
        http.post("/api/3.0/mlflow/workspaces", json={"name": workspace}).raise_for_status()
        http.headers["X-MLFLOW-WORKSPACE"] = workspace
        mlflow = Mlflow(http)
        events = [{"entity": "MODEL_VERSION", "action": "CREATED"}]
        mlflow.call(
            "webhooks", name="graphopt", url=f"{client.api.url}/v1/hooks/mlflow", events=events, secret="shared"
        )
        mlflow.call("registered-models/create", name="detector")

        tags = mlflow.tags_after_registering(
            mlflow.logged({"data/my net.tflite": wasteful, "labels.txt": b"cat"}, as_a_model=True)
        )
        assert (tags["status"], tags["cpu.data/my net.tflite.ops"]) == ("succeeded", "3 -> 1")
        assert "gpu.data/my net.tflite.verdict" in tags
        uri = tags["cpu.data/my net.tflite.uri"]
        assert_same_results(wasteful, mlflow.artifact(uri))
        assert Result.model_validate_json(mlflow.artifact(f"{uri}.json")).options.strip
        assert len(client.get("/v1/jobs").json()["jobs"]) == 1

        assert mlflow.tags_after_registering(uri) == {"status": "skipped"}
        assert "holds no file" in mlflow.tags_after_registering(mlflow.logged({}))["error"]
        mixed = mlflow.tags_after_registering(mlflow.logged({"bad.tflite": b"<html>", "good.tflite": wasteful}))
        assert (mixed["status"], "bad.tflite" in mixed["error"], "cpu.good.tflite.uri" in mixed) == (
            "failed",
            True,
            True,
        )

        graph, weights = with_external_data(convolutional())
        tags = mlflow.tags_after_registering(
            mlflow.logged({"a/torn.onnx": graph, "net.onnx": graph, "weights.data": weights})
        )
        assert "a/torn.onnx" in tags["error"]
        assert tags["cpu.net.onnx.uri"].endswith("/cpu/net.onnx.tflite")
        assert_agrees(convolutional(), mlflow.artifact(tags["cpu.net.onnx.uri"]), [normal(2, 3, 8, 8)])

        body = json.dumps(
            {"entity": "model_version", "action": "created", "data": {"name": "detector", "version": "1"}}
        )
        for headers in (mlflow_headers(body, "other"), mlflow_headers(body, "shared", age=400)):
            problem(client.post("/v1/hooks/mlflow", content=body, headers=headers), 401, "unauthorized")
        headers = mlflow_headers(body, "shared")
        outcomes = [client.post("/v1/hooks/mlflow", content=body, headers=headers).json()["outcome"] for _ in range(2)]
        assert outcomes == ["accepted", "repeated"]
        # The default workspace has no such model, and MLflow's own words say so.
        [refused] = client.get("/v1/jobs?limit=1").json()["jobs"]
        assert "RESOURCE_DOES_NOT_EXIST" in job_when(client, f"/v1/jobs/{refused['id']}").error.detail
