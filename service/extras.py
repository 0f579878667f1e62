"""The optional parts. Their packages are imported only in the sandbox."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata

from service.errors import MissingExtra

TPU_PYTHON = "GRAPHOPT_TPU_PYTHON"
_START_SECONDS = 30
_DISTRIBUTIONS = {
    "micro": ("tflite-micro",),
    "ethos-u": ("ethos-u-vela",),
    "mlir": ("litert-converter",),
    "onnx": ("onnxruntime",),
    "tensorflow": ("tensorflow-cpu", "tensorflow"),
    "tpu": ("tensorflow-cpu", "tensorflow"),
}


def _folders(extra: str) -> list[str]:
    """Where its packages are. Those of `tpu` cannot stand beside graphopt's, so they have their own interpreter."""
    if extra != "tpu":
        return sys.path
    with suppress(KeyError, OSError, subprocess.SubprocessError):
        command = [os.environ[TPU_PYTHON], "-I", "-c", "import sys; print(*sys.path, sep='\\n')"]
        return subprocess.check_output(command, text=True, timeout=_START_SECONDS).splitlines()
    return []


@cache
def release(extra: str) -> str | None:
    """The name and version of the package behind an extra, if it is installed."""
    folders = _folders(extra)
    found = (each for name in _DISTRIBUTIONS[extra] for each in metadata.distributions(name=name, path=folders))
    return next((f"{each.name} {each.version}" for each in found), None)


def releases() -> list[str | None]:
    return list(map(release, _DISTRIBUTIONS))


def installed() -> list[str]:
    return list(filter(release, _DISTRIBUTIONS))


def how_to_install(extra: str) -> str:
    if extra == "tpu":
        return (
            f"the extra `tpu`, which is TensorFlow 2.15 in an environment of its own. Set {TPU_PYTHON} to its "
            "interpreter where graphopt runs, and restart any server. In the clone, this builds it: make tpu"
        )
    command = f"pip install '.[{extra}]'"
    return f"the extra `{extra}`. Install it where graphopt runs, and restart any server. In the clone: {command}"


def require(extra: str, purpose: str) -> None:
    if release(extra) is None:
        raise MissingExtra(f"{purpose} needs {how_to_install(extra)}")
