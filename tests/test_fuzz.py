"""No input may cause a 500, a hang or a dead server."""

import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.errors import PROBLEM_PREFIX
from tests.calls import cache_status, unique_model
from tests.conftest import ROOT, slow
from tests.random_graphs import random_model
from tests.servers import serving

EXTREMES = (0, 1, 2, 7, 127, 255, 65535, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1)


def mutated(seed):
    chance = random.Random(seed)
    data = bytearray((ROOT / "examples" / "decoder.tflite").read_bytes() if seed % 50 == 0 else random_model(seed % 97))
    for _ in range(chance.choice([1, 1, 2, 3, 8])):
        at = chance.randrange(len(data) // 4) * 4
        match chance.randrange(10):
            case 0:
                del data[at + 4 : at + 4 + chance.choice([1, 4, 10**6])]
            case 1 | 2 | 3:
                data[at : at + 4] = chance.choice(EXTREMES).to_bytes(4, "little")
            case 4 | 5 | 6:
                data[at] = (data[at] + chance.choice([-4, -1, 1, 4])) % 256
            case _:
                data[at + chance.randrange(4)] ^= 1 << chance.randrange(8)
    return bytes(data)


ROUTES = ["optimize", "optimize?verify=false", "optimize?verify=false&target=gpu", "inspect", "inspect?format=text"]


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 800), marks=slow)], ids=str)
def test_mutated_models(tmp_path, seeds):
    with serving(tmp_path, 1, job_seconds=100) as client, ThreadPoolExecutor(2) as threads:

        def outcome(seed):
            response = client.post(f"/v1/{ROUTES[seed % len(ROUTES)]}", content=mutated(seed))
            name = "done" if response.is_success else response.json()["type"].removeprefix(PROBLEM_PREFIX)
            return name if name in ("done", "invalid-model", "invalid-option") else f"{seed}: {response.text}"

        outcomes = Counter(threads.map(outcome, seeds))
        assert outcomes.keys() - {"invalid-option"} == {"done", "invalid-model"}
        assert cache_status(client, unique_model(0)) == "graphopt; fwd=miss"


@slow
def test_schemathesis_finds_no_fault(client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.api.url}/openapi.json", "--checks", checks]
    flags = ["--max-examples", "25", "--seed", "1", "--request-timeout", "30", "--suppress-health-check", "all"]
    done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert client.get("/readyz").is_success
