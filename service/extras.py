"""The optional parts. Their packages are imported only in the sandbox."""

from functools import cache
from importlib import metadata

from service.errors import MissingExtra

_DISTRIBUTIONS = {
    "micro": ("tflite-micro",),
    "ethos-u": ("ethos-u-vela",),
    "mlir": ("litert-converter",),
    "onnx": ("onnxruntime",),
    "tensorflow": ("tensorflow-cpu", "tensorflow"),
}


@cache
def release(extra: str) -> str | None:
    """The name and version of the package behind an extra, if it is installed."""
    found = (each for name in _DISTRIBUTIONS[extra] for each in metadata.distributions(name=name))
    return next((f"{each.name} {each.version}" for each in found), None)


def releases() -> list[str | None]:
    return list(map(release, _DISTRIBUTIONS))


def installed() -> list[str]:
    return list(filter(release, _DISTRIBUTIONS))


def how_to_install(extra: str) -> str:
    command = f"pip install '.[{extra}]'"
    return f"the extra `{extra}`. Install it where graphopt runs, and restart any server. In the clone: {command}"


def require(extra: str, purpose: str) -> None:
    if release(extra) is None:
        raise MissingExtra(f"{purpose} needs {how_to_install(extra)}")
