"""The client, the command's gates, and the recipes for build systems."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from api_schemas import OptimizeOptions
from service import __version__
from service.cli import main
from service.client import Client, ClientError
from service.report import markdown
from tests.calls import result_url, unique_model
from tests.conftest import ROOT, need, slow
from tests.graphs import assert_same_results
from tests.servers import api_process, free_port, site, wait_until

pytestmark = slow


def test_the_client_uploads_only_on_a_miss(client, saved, tmp_path):
    model, seen = saved(unique_model(30)), []
    with Client(client.api.url) as python:
        result = python.optimize(model, tmp_path / "out.tflite", progress=seen.append)
        assert (result.diff.after.ops, seen[-1].status) == (1, "succeeded")
        assert_same_results(model.read_bytes(), (tmp_path / "out.tflite").read_bytes())
        before = len(client.api.records())
        python.optimize(model, tmp_path / "out.tflite", OptimizeOptions(strip=True, disable=["fold", "pack"]))
    assert [record["status"] for record in client.api.records()[before:] if record.get("method") == "POST"] == [202]


def test_the_client_waits_for_a_server_that_is_away_or_busy(tmp_path, saved, wasteful):
    api = api_process(data_dir=tmp_path / "data", api_keys="key", rate_limit="2/second")
    with ThreadPoolExecutor() as threads, Client(api.url, "key", retries=9) as python:
        result = threads.submit(python.optimize, saved(wasteful), tmp_path / "out.tflite")
        with api:
            assert result.result().diff.after.ops == 1
            wait_until(lambda: 429 in [record.get("status") for record in api.records()], seconds=5)
            with Client(api.url, "wrong") as stranger, pytest.raises(ClientError, match="not known"):
                stranger.submit(saved(wasteful))


def test_a_download_that_was_changed_on_its_way_is_not_kept(result_of, wasteful, tmp_path):
    result = result_of(wasteful)
    with site(lambda path: (200, {}, b"other bytes")) as proxy, Client(proxy.url, retries=1) as python:
        with pytest.raises(ClientError, match="changed"):
            python.download(result, tmp_path / "new.tflite")
        assert (len(proxy.seen), (tmp_path / "new.tflite").exists()) == (2, False)


@pytest.fixture(params=["here", "on a server"])
def optimize(request, capsys, tmp_path, monkeypatch, wasteful, g):
    monkeypatch.chdir(tmp_path)
    Path("a.tflite").write_bytes(wasteful)
    Path("b.tflite").write_bytes(unique_model(31))
    Path("bad.tflite").write_text("<html>")
    where = ["--server", request.getfixturevalue("embedded").api.url] if request.param != "here" else []
    return lambda line: (main(["optimize", *line.split(), *where]), "".join(capsys.readouterr()))


def test_many_models_and_one_that_fails(optimize):
    code, text = optimize("a.tflite bad.tflite b.tflite -o out --report report.md")
    assert (code, "bad.tflite: The file is an HTML page" in text) == (3, True)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.tflite", "b.tflite"]
    headings = [line for line in Path("report.md").read_text().splitlines() if line.startswith("#")]
    assert headings == ["### a.tflite for cpu", "### bad.tflite failed", "### b.tflite for cpu"]
    optimize("a.tflite b.tflite -o out --report report.json")
    assert [result["diff"]["before"]["ops"] for result in json.loads(Path("report.json").read_text())] == [3, 2]


@pytest.mark.parametrize(
    ("gate", "code"),
    [
        ("--max-size 100", 4),
        ("--max-size 1MB", 0),
        ("--release 0.0.1", 4),
        (f"--release {__version__}", 0),
        ("--require verified", 0),
        ("--runtime 1.0", 4),
    ],
)
def test_a_gate_sets_the_exit_code_and_holds_the_output_back(optimize, gate, code):
    assert optimize(f"a.tflite -o out.tflite {gate}")[0] == code
    assert Path("out.tflite").exists() == (code == 0)


def test_no_server_has_its_own_exit_code(saved, wasteful, tmp_path, capsys):
    line = f"optimize {saved(wasteful)} -o {tmp_path}/out --retries 0 --server http://127.0.0.1:{free_port()}"
    assert (main(line.split()), "did not answer" in capsys.readouterr().err) == (5, True)


def test_names_stay_text_in_markdown(embedded, g):
    x = g.input(None, 4)
    x.name = "<img src=x> [a](http://b) @team #12 | `c`\n# d"
    url = result_url(embedded.post("/v1/optimize?static=true", content=g.file(g.relu(g.add(x, x)))))
    text = embedded.get(f"{url}?format=markdown").text
    assert "| Ops | 2 | 1 | -50.0% |" in text.replace("ops", "Ops")
    assert "img src" in text
    assert not [markup for markup in (" <img", "[a](", "@team", "#12", " `c`", "\n# d") if markup in text]
    assert markdown.plain("conv_2d/Relu:0") == "conv_2d/Relu:0"


def test_the_make_recipe(embedded, tmp_path, wasteful):
    need(shutil.which("make"), "make")
    shutil.copy(ROOT / "examples" / "builds" / "Makefile", tmp_path)
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "a.tflite").write_bytes(wasteful)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MAKEFLAGS": ""}

    def make(*flags):
        return subprocess.run(["make", f"GRAPHOPT_URL={embedded.api.url}", *flags], cwd=tmp_path, env=env).returncode

    assert (make(), make("--question")) == (0, 0)
    assert_same_results(wasteful, (tmp_path / "build" / "a.tflite").read_bytes())
    (tmp_path / "models" / "b.tflite").write_text("<html>")
    assert (make() != 0, (tmp_path / "build" / "b.tflite").exists()) == (True, False)


@pytest.fixture
def recipe_runner(embedded, tmp_path, wasteful):
    """Runs a build tool in a folder that has the recipes and one model."""
    shutil.copytree(ROOT / "examples" / "builds", tmp_path, dirs_exist_ok=True)
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "a.tflite").write_bytes(wasteful)
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "GRAPHOPT_URL": embedded.api.url}

    def run(*command):
        need(shutil.which(command[0]), command[0])
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)

    return run


# Bazel's own tools depend on these, and its registry is not asked. A genrule uses none of them.
BAZEL_MODULES = (
    "apple_support buildozer platforms protobuf rules_cc rules_java rules_license rules_python rules_shell zlib"
)


def test_the_bazel_recipe(recipe_runner, tmp_path, wasteful):
    (tmp_path / "MODULE.bazel").write_text('use_repo_rule("//:graphopt.bzl", "graphopt_command")(name = "graphopt")')
    (tmp_path / "BUILD.bazel").write_text(
        'load(":graphopt.bzl", "optimized_model")\nplatform(name = "here")\n'
        f'optimized_model(name = "fast", src = "models/a.tflite", release = "{__version__}")'
    )
    offline = [f"--registry=file://{tmp_path}", "--repository_disable_download", "--incompatible_autoload_externally="]
    for name in BAZEL_MODULES.split():
        (tmp_path / name).mkdir()
        (tmp_path / name / "MODULE.bazel").write_text(f'module(name = "{name}")')
        offline.append(f"--override_module={name}={tmp_path / name}")
    here = ["--host_platform=//:here", "--platforms=//:here"]
    recipe_runner("bazel", "--batch", "build", *offline, *here, "--action_env=GRAPHOPT_URL", "//:fast")
    assert_same_results(wasteful, (tmp_path / "bazel-bin" / "fast.tflite").read_bytes())


def test_the_gradle_recipe(gpu, recipe_runner, tmp_path, wasteful):
    recipe_runner("gradle", "--offline", "--no-daemon", "optimizeModels")
    assert_same_results(wasteful, (tmp_path / "build" / "generated" / "models" / "a.tflite").read_bytes())
