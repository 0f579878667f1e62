"""What earlier releases stored still opens, and programs written against them still work."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import pytest

from api_schemas import Result
from tests.calls import job_when
from tests.conftest import ROOT
from tests.servers import serving
from tests.test_cache import sha256

STORED = ROOT / "tests" / "stored"
OLD_PROGRAM = """
import sys
import service
from api_schemas import OptimizeOptions
from service.client import Client, ClientError

assert ".zip" in service.__file__
url, model, out = sys.argv[1:]
with Client(url) as client:
    for options in [{}, {"target": "gpu"}, {"quantize": "fp16", "benchmark": True}, {"devices": ["nnapi", "cpu"]}]:
        result = client.optimize(model, out, OptimizeOptions(**options))
        assert client.result(result.key) == result
        print(result.verification.status)
    try:
        client.optimize(sys.executable, out)
    except ClientError as error:
        print(error.problem.type)
"""


def holds(opened, stored):
    """Whether everything that was stored is in what was opened, which may have more fields."""
    if isinstance(stored, dict):
        return all(name in opened and holds(opened[name], each) for name, each in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def stored_report(folder, record):
    line, _, behind = record.read_bytes().partition(b"\n")
    blob = json.loads(line).get("report")
    report = json.loads(gzip.decompress((folder / "blobs" / blob[:2] / blob).read_bytes()) if blob else behind)
    return {name: each for name, each in report.items() if name != "measurements"}


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda folder: folder.name)
def test_what_was_stored_opens_whole(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "data")
    records = sorted((folder / "results").iterdir())
    assert len(records) >= 5
    with serving(tmp_path / "data", 1, job_keep_seconds=1e9) as client:
        for record in records:
            url = f"/v1/results/{record.name}"
            result = Result.model_validate_json(client.get(url).content)
            assert holds(result.model_dump(mode="json"), stored_report(folder, record))
            measured = folder / "measurements" / record.name
            assert len(result.measurements) == measured.exists()
            assert sha256(client.get(f"{url}/model").content) == result.model.sha256
            for form in ("/diff?format=text", "/diff?format=html", "?format=markdown"):
                assert "fuse_activation" in client.get(url + form).text
            assert client.get(url).json()["grade"] == (result.findings[0].severity if result.findings else "ok")
        if not (folder / "jobs").exists():
            return
        # One had ended when it was stored, one had failed, and one was still queued.
        jobs = [job_when(client, f"/v1/jobs/{ticket.name}") for ticket in (folder / "jobs").iterdir()]
        assert sorted(job.status for job in jobs) == ["failed", "succeeded", "succeeded"]


@pytest.mark.parametrize("release", sorted(STORED.glob("client-*.zip")), ids=lambda path: path.stem)
def test_a_released_client_works_with_this_server(release, embedded, wasteful, saved, tmp_path):
    """Each archive holds `service.client` and `api_schemas` as they were at the commit in its name."""
    command = [sys.executable, "-c", OLD_PROGRAM, str(embedded.base_url), saved(wasteful), tmp_path / "out"]
    ran = subprocess.run(
        command,
        env=os.environ | {"PYTHONPATH": str(release)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.stdout.split() == [*["verified"] * 4, "urn:graphopt:problem:invalid-model"], ran.stderr
