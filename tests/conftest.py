import os
import shutil
import subprocess
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
import redis
from hypothesis import settings

from api_schemas import OptimizeOptions
from service.optimize import optimize
from service.verify import accelerator
from tests.graphs import GraphMaker
from tests.servers import free_port, serving, wait_until

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
SHARED_MODELS = ROOT.parent / "shared" / "models"


def need(present, what):
    """Skip for want of `what`, except where GRAPHOPT_TEST_ALL says that nothing may be skipped."""
    if not present:
        (pytest.fail if os.environ.get("GRAPHOPT_TEST_ALL") else pytest.skip)(f"needs {what}")


def shared_models(*folders):
    """Parameters for a test of each shared model."""
    paths = [path for folder in folders for path in sorted((SHARED_MODELS / folder).glob("*.tflite"))]
    missing = pytest.param(None, marks=pytest.mark.skip(reason="needs ../shared/models"))
    return [pytest.param(path, id=path.stem) for path in paths] or [missing]


@pytest.fixture
def shared():
    if not SHARED_MODELS.is_dir():
        pytest.skip("needs ../shared/models")
    return lambda name: next(SHARED_MODELS.glob(f"*/{name}.tflite"))


@pytest.fixture
def g():
    return GraphMaker()


@pytest.fixture
def wasteful(g):
    """A model with something to gain: its bytes."""
    x = g.input(None, 6, 6, 3)
    x.name = "image"
    return g.file(g.relu(g.mul(g.conv(x, 4), g.weights(4))))


@pytest.fixture
def saved(tmp_path):
    def save(data, name="model.tflite"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data")) as made:
        yield made


@pytest.fixture
def redis_server(tmp_path):
    need(shutil.which("redis-server"), "redis-server")
    port = free_port()
    command = ["redis-server", "--port", str(port), "--bind", "127.0.0.1", "--save", "", "--dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            process.url = f"redis://127.0.0.1:{port}/0"
            wait_until(redis.Redis.from_url(process.url).ping, redis.ConnectionError)
            yield process
        finally:
            process.terminate()


@pytest.fixture
def gpu():
    need(accelerator.adapter(), "a Vulkan adapter")


@pytest.fixture
def result_of(saved, tmp_path):
    return lambda data, **options: optimize(saved(data), tmp_path / "out.tflite", OptimizeOptions(**options))
