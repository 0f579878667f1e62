import os
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import settings

from api_schemas import OptimizeOptions
from service import extras, targets
from service.formats import tflite
from service.optimize import optimize
from service.runtimes.gpu import adapter
from tests.graphs import GraphMaker
from tests.servers import redis_process, serving

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
SHARED_MODELS = ROOT.parent / "shared" / "models"

slow = pytest.mark.skipif(not os.environ.get("GRAPHOPT_TEST_ALL"), reason="slow; GRAPHOPT_TEST_ALL=1 runs it")
MODES = ["embedded", pytest.param("queue", marks=slow)]


def need(present, what):
    """Skip for want of `what`, except where GRAPHOPT_TEST_ALL says that nothing may be skipped."""
    if not present:
        (pytest.fail if os.environ.get("GRAPHOPT_TEST_ALL") else pytest.skip)(f"needs {what}")


def need_extra(*names):
    """The extras have an environment of their own, where GRAPHOPT_TEST_EXTRAS says that none may be missing."""
    for name in (name for name in names if extras.release(name) is None):
        (pytest.fail if os.environ.get("GRAPHOPT_TEST_EXTRAS") else pytest.skip)(f"needs the extra {name}")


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


@contextmanager
def _redis(folder):
    need(shutil.which("redis-server"), "redis-server")
    with redis_process(folder) as process:
        yield process


@pytest.fixture
def redis_server(tmp_path):
    with _redis(tmp_path) as process:
        yield process


@pytest.fixture(scope="session", params=MODES)
def client(request, tmp_path_factory):
    """Of a server with the default settings, in each mode."""
    folder = tmp_path_factory.mktemp("data")
    with ExitStack() as stack:
        mode = {"redis_url": stack.enter_context(_redis(folder)).url} if request.param == "queue" else {}
        yield stack.enter_context(serving(folder, **mode))


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    """As `client`, where the mode makes no difference."""
    with serving(tmp_path_factory.mktemp("data"), 1) as made:
        yield made


@pytest.fixture(params=MODES)
def serve(request, tmp_path):
    """Starts a server with other settings, in each mode. Servers of one test share their storage."""
    mode = {"redis_url": request.getfixturevalue("redis_server").url} if request.param == "queue" else {}
    return lambda workers=1, **settings: serving(tmp_path / "data", workers, **mode, **settings)


@pytest.fixture
def gpu():
    need(adapter(), "a Vulkan adapter")


@pytest.fixture
def change_target(monkeypatch):
    """Changes a target's fields for one test. Its pipeline may then hold rules that only the test has."""

    def change(name, **fields):
        monkeypatch.setitem(targets.TARGETS, name, changed := replace(targets.TARGETS[name], **fields))
        for rule in changed.rules:
            monkeypatch.setitem(targets.RULES, rule.name, rule)

    return change


@pytest.fixture
def result_of(saved, tmp_path):
    def result(data, samples=None, profile=None, **options):
        if samples is not None:
            np.savez(tmp_path / "samples.npz", **samples)
        return optimize(
            saved(data),
            tmp_path / "out.tflite",
            OptimizeOptions(**options),
            None if samples is None else tmp_path / "samples.npz",
            profile_file=profile and saved(profile, "profile"),
        )

    return result


@pytest.fixture
def made(tmp_path):
    """The model that `result_of` made last."""
    return lambda: tflite.read_bytes((tmp_path / "out.tflite").read_bytes())
