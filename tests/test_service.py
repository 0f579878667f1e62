import hashlib
import io
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from api_schemas import Diff, Inspection, Result
from service.formats import tflite
from tests.calls import JSON, problem, result_url
from tests.conftest import need
from tests.graphs import assert_same_results, kinds
from tests.servers import serving


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "application/json", "text/plain"])
def test_a_raw_body_under_any_content_type(client, wasteful, content_type):
    response = client.post("/v1/optimize", content=wasteful, headers={"Content-Type": content_type})
    assert kinds(tflite.read_bytes(response.content)) == ["CONV_2D"]
    assert response.headers["etag"] == f'"{hashlib.sha256(response.content).hexdigest()}"'
    assert_same_results(wasteful, response.content)


def test_a_form_with_samples(client, wasteful):
    samples = io.BytesIO()
    np.savez(samples, image=np.ones((2, 1, 6, 6, 3)))
    response = client.post("/v1/optimize", files={"model": wasteful, "samples": samples.getvalue()}, headers=JSON)
    assert "the caller's samples (2)" in response.json()["verification"]["checked"][0]


def test_the_result_in_every_form(client, wasteful):
    response = client.post("/v1/optimize", content=wasteful)
    url = result_url(response)
    result = Result.model_validate_json(client.get(url).content)
    assert [change.rule for change in result.diff.changes] == ["affine_after_linear", "fuse_activation"]
    assert (result.diff.before.ops, result.diff.after.ops_by_kind) == (3, {"CONV_2D": 1})
    assert client.get(f"{url}/model").content == response.content
    assert Diff.model_validate_json(client.get(f"{url}/diff").content) == result.diff
    text = client.get(f"{url}/diff?format=text").text
    assert re.search(r"@@ subgraph 0, fuse_activation @@ .*\n(-.*\n){2}\+.*CONV_2D.*activation=RELU", text)
    bundle = client.post("/v1/optimize", content=wasteful, headers={"Accept": "application/zip"})
    with zipfile.ZipFile(io.BytesIO(bundle.content)) as archive:
        assert (archive.read("model.tflite"), archive.read("diff.txt").decode()) == (response.content, text)
        assert Result.model_validate_json(archive.read("report.json")) == result


def test_a_tensor_name_stays_text_in_dot(client, g):
    need(shutil.which("dot"), "Graphviz")
    x = g.input(4)
    x.name = '<b>"]; evil [label="\\N &amp;\\'
    url = result_url(client.post("/v1/optimize", content=g.file(g.relu(g.add(x, x)))))
    svg = subprocess.check_output(["dot", "-Tsvg"], input=client.get(f"{url}/diff?format=dot").content).decode()
    assert "&lt;b&gt;&quot;]; evil [label=&quot;\\N &amp;amp;\\<" in svg
    assert "<title>evil" not in svg


def test_with_nothing_to_gain_the_input_comes_back(client, g):
    model = g.file(g.exp(g.input(4))) + b"trailing bytes"
    assert client.post("/v1/optimize", content=model).content == model


def test_options(client, wasteful):
    query = {"shape": "image:2x6x6x3", "disable": "activation"}
    result = client.post("/v1/optimize", params=query, content=wasteful, headers=JSON).json()
    assert [tensor["type"] for tensor in result["pinned"]] == ["float32[2,6,6,3]"]
    assert result["diff"]["after"]["ops_by_kind"] == {"CONV_2D": 1, "RELU": 1}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("target=cpuu", "Did you mean 'cpu'"),
        ("disable=fold_constant", "Did you mean 'fold_constants'"),
        ("shape=img:1x6x6x3", "'image'"),
        ("shape=image:1,6", "name:1x224x224x3"),
        ("tolerance=-1", "tolerance"),
        ("verfy=false", "no option 'verfy'"),
        ("verify=false&require=verified", "need the check"),
    ],
)
def test_a_wrong_option_is_named(client, wasteful, query, cause):
    assert cause in problem(client.post(f"/v1/optimize?{query}", content=wasteful), 422, "invalid-option")


@pytest.mark.parametrize("route", ["optimize", "inspect"])
def test_a_bad_model_is_named(client, wasteful, route):
    for body, cause in ((b"", "empty"), (wasteful[:200], "truncated"), (b"<html>", "HTML")):
        assert cause in problem(client.post(f"/v1/{route}", content=body), 422, "invalid-model")


def test_an_unknown_result_or_route(client):
    for path in ("/v1/results/" + "0" * 64, "/v1/results/..%2F..%2Fx/model", "/v1/nothing"):
        assert problem(client.get(path), 404, "not-found")


def test_inspect(client, g):
    y = g.add(g.input(4), g.input(4))
    model = g.file(g.custom("Mine", g.relu(y)), y)
    found = Inspection.model_validate_json(client.post("/v1/inspect", content=model).content)
    assert [each.op.kind for each in found.refused] == ["CUSTOM:Mine"]
    assert [(miss.rule, miss.reason) for miss in found.near_misses] == [
        ("fuse_activation", "other ops read the value before the activation")
    ]
    assert "= CUSTOM:Mine(" in client.post("/v1/inspect?format=text", content=model).text


def test_diff_of_any_two_models(client, wasteful):
    after = client.post("/v1/optimize", content=wasteful).content
    [change] = client.post("/v1/diff", files={"before": wasteful, "after": after}).json()["changes"]
    assert {"MUL", "RELU"} <= {op["kind"] for op in change["removed"]}
    assert client.post("/v1/diff", files={"before": after, "after": after}).json()["changes"] == []
    assert "'after'" in problem(client.post("/v1/diff", files={"before": after}), 422, "invalid-option")


def test_the_catalog(client):
    rules = {rule["name"] for rule in client.get("/v1/rules").json()}
    assert {name for target in client.get("/v1/targets").json() for name in target["rules"]} == rules - {
        "strip_names",
        "weights_inside",
        "group_by_device",
    }
    assert "pack_of_unpack" in rules


def test_the_docs_page_needs_no_other_host_and_takes_a_file(client):
    assets = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert assets
    assert all(asset.startswith("/") and client.get(asset).status_code == 200 for asset in assets)
    body = client.get("/openapi.json").json()["paths"]["/v1/optimize"]["post"]["requestBody"]["content"]
    assert body["multipart/form-data"]["schema"]["properties"]["model"]["format"] == "binary"


def test_an_upload_over_the_limit(tmp_path, wasteful):
    with serving(tmp_path, 1, max_upload_bytes="1KB") as client:
        for body in (wasteful, iter([wasteful])):
            assert "1,000 bytes" in problem(client.post("/v1/optimize", content=body), 413, "too-large")
