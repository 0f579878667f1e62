"""What earlier releases stored still opens."""

import gzip
import json
import shutil

import pytest

from api_schemas import Result
from tests.calls import job_when
from tests.conftest import ROOT
from tests.servers import serving
from tests.test_cache import sha256

STORED = ROOT / "tests" / "stored"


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
            stored = stored_report(folder, record)
            for output, error in (stored.get("quantization") or {}).pop("errors", {}).items():
                assert max(each.error for each in result.quantization.measures if each.output == output) == error
            assert holds(result.model_dump(mode="json"), stored)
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
