"""Asking the real classic GPU delegate, in the environment that CLASSIC_PYTHON names."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

# Only the wheel's OpenGL back end lacks these. They come after choosing and parsing ops, which all back ends share.
_ONLY_IN_OPENGL = (
    "Batch size mismatch|No shader implementation|(In|Out)put tensor is not found|only for height and width"
)


class Opening(NamedTuple):
    verdict: str
    """`whole`, `partial` or `fails`. No numbers are computed."""
    words: list[str]


def openings(paths):
    script = Path(__file__).with_name("open_on_classic.py")
    subprocess.run([os.environ["CLASSIC_PYTHON"], script, *paths], check=True, capture_output=True)
    return [_opening(Path(f"{path}.log").read_text(errors="replace")) for path in paths]


def _opening(log):
    assert "Created TensorFlow Lite delegate for GPU" in log, log
    stop = re.search(r"TfLiteGpuDelegate Prepare: (.*)", log)
    if "It has opened." not in log and not (stop and re.search(_ONLY_IN_OPENGL, stop[1])):
        return Opening("fails", [stop[1] if stop else log[-200:]])
    refusals = re.search(r"not supported by GPU delegate:\n(.*?)\n[^\n]*will run on the", log, re.DOTALL)
    return Opening("partial", refusals[1].splitlines()) if refusals else Opening("whole", [])
