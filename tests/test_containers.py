"""The container files without a Docker engine: their commands, replayed as plain processes under one folder."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import httpx

from tests.calls import JSON, unique_model
from tests.conftest import ROOT, need, slow
from tests.servers import Process, environment, free_port, wait_until

pytestmark = slow


def instructions():
    text = re.sub(r"\\\n\s*", "", (ROOT / "Dockerfile").read_text())
    return [line.split(" ", 1) for line in text.splitlines() if line and not line.startswith("#")]


def build(root, moved, arguments):
    """Returns the image's variables and its health check. Making the user is left out, as it changes the machine."""
    variables, folder = {"PATH": os.environ["PATH"]}, root
    for word, rest in instructions():
        rest = moved(rest)
        if word == "WORKDIR":
            (folder := root / rest.lstrip("/")).mkdir()
        elif word == "COPY" and not rest.startswith("--from"):
            *sources, destination = rest.split()
            subprocess.run(["cp", "-r", *sources, folder / destination], cwd=ROOT, check=True)
        elif word == "RUN" and not rest.startswith("useradd"):
            subprocess.run(rest, shell=True, cwd=folder, check=True, env=os.environ | arguments)
        elif word == "ENV":
            variables |= dict(pair.split("=", 1) for pair in shlex.split(rest.replace("$PATH", variables["PATH"])))
        elif word == "HEALTHCHECK":
            health_check = json.loads(rest.partition("CMD")[2])
    return variables, health_check


def test_the_image_and_the_compose_file(tmp_path):
    for program in ("docker-compose", "micromamba", "npm", "redis-server"):
        need(shutil.which(program), program)
    api_port, redis_port = free_port(), free_port()

    def moved(text):
        text = re.sub(r"/(opt|data)\b", rf"{tmp_path}/\1", text).replace("redis:6379", f"127.0.0.1:{redis_port}")
        return text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(api_port))

    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    subprocess.run(["make", "-f", ROOT / "Makefile", ".env"], cwd=tmp_path, check=True)
    key = (tmp_path / ".env").read_text().strip().removeprefix("GRAPHOPT_API_KEYS=")
    config = ["docker-compose", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(config, cwd=tmp_path, env=environment(extras="micro")))
    variables, health_check = build(tmp_path, moved, services["services"]["worker"]["build"]["args"])
    assert [rest for word, rest in instructions() if word == "USER"][-1] not in ("root", "0")

    with ExitStack() as stack:
        for name, service in services["services"].items():
            command = list(map(moved, service["command"])) + ["--bind", "127.0.0.1", "--port", redis_port] * (
                name == "redis"
            )
            env = variables | {name: moved(value) for name, value in service.get("environment", {}).items()}
            stack.enter_context(Process(command, env, cwd=tmp_path))
        wait_until(lambda: subprocess.run(health_check, env=variables, capture_output=True).returncode == 0)
        for target, model in {
            "gpu": (ROOT / "examples" / "decoder.tflite").read_bytes(),
            "micro": unique_model(0),
        }.items():
            response = httpx.post(
                f"http://127.0.0.1:{api_port}/v1/optimize?target={target}&require=full",
                content=model,
                headers=JSON | {"Authorization": f"Bearer {key}"},
                timeout=120,
            )
            assert response.json()["accelerator"]["verdict"] == "right"
        assert httpx.get(f"http://127.0.0.1:{api_port}/litertjs/core/dist/index.js").is_success
