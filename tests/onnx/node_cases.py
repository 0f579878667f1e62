"""ONNX's own node tests, on LiteRT. `python -m tests.onnx.node_cases` writes their results into the docs."""

import tempfile
import textwrap
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from api_schemas import InspectOptions
from service.convert.onnx import importer, loading
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert
from service.formats import tflite
from service.runtimes.litert import PLAIN
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from service.sandbox import Failed
from tests.onnx.models import on_onnx_runtime

RIGHT, RIGHT_IF_CONSTANT, REFUSED, RANDOM = "right", "right if constant", "refused", "random"
AS_ONNX_RUNTIME = "as on ONNX Runtime"
# It expects a window's part beyond the padding to count, and ONNX Runtime does not count it.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
DOCS = Path(__file__).parents[2] / "docs" / "onnx.md"
MARK = "<!-- What follows is written by `python -m tests.onnx.node_cases`. -->\n"


@cache
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return collect_testcases()


def with_constant_parameters(model, inputs):
    """The tests feed axes, scales and the like as inputs, where real models have constants."""
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    for info, array in list(zip(model.graph.input, inputs, strict=True))[1:]:
        frozen.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), info.name))
    return frozen


def _capped(array):
    """LiteRT's plain kernels clamp infinity to the largest float."""
    return np.clip(array.astype(np.float64), -1e37, 1e37)


def _outcome(model, inputs, expected, folder):
    onnx.save_model(model, folder / "model.onnx")
    try:
        converted = importer.to_model(loading.load(folder / "model.onnx"), folder, InspectOptions())
    except CannotConvert:
        return REFUSED
    tflite.write(converted, folder / "model.tflite")
    if loading.Traits.of(loading.load(folder / "model.onnx")).is_random:
        return RANDOM
    run = Runner().run(
        PLAIN, folder / "model.tflite", [Call.of(converted.signatures[0], list(map(np.asarray, inputs)))], 20
    )
    if isinstance(run, Failed):
        # A request makes this run too, and is then refused with LiteRT's words.
        return f"{REFUSED} by LiteRT: {run.reason}"
    for want, got in zip(map(np.asarray, expected), run.outputs[0], strict=True):
        rough = any(np.asarray(each).dtype == np.float16 for each in (want, *inputs))
        steps = int(want.dtype.itemsize == 1 and any("Linear" in node.op_type for node in model.graph.node))
        close = {"rtol": 5e-3, "atol": 5e-3} if rough else {"rtol": 1e-3, "atol": steps or 1e-5}
        if (want.shape, want.dtype) != (got.shape, got.dtype) or not np.allclose(
            _capped(got), _capped(want), equal_nan=True, **close
        ):
            return f"wrong: {want.dtype}{want.shape} {want.ravel()[:8]} became {got.dtype}{got.shape} {got.ravel()[:8]}"
    return RIGHT


def outcome(case, folder):
    """A case that is right as it stands must also be right with its parameters as constants."""
    given, expected = (
        [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in side]
        for side in case.data_sets[0]
    )
    if case.name in DISPUTED:
        expected = on_onnx_runtime(case.model.SerializeToString(), given)
        return _outcome(case.model, given, expected, folder).replace(RIGHT, AS_ONNX_RUNTIME)
    as_given = _outcome(case.model, given, expected, folder)
    if (
        as_given.startswith("wrong")
        or len(given) < 2
        or not all(isinstance(each, np.ndarray | np.generic) for each in given)
    ):
        return as_given
    frozen = _outcome(with_constant_parameters(case.model, given), given[:1], expected, folder)
    return frozen if frozen.startswith("wrong") else RIGHT_IF_CONSTANT if (frozen == RIGHT != as_given) else as_given


def listing(outcomes):
    counts = Counter(found.partition(" by ")[0] for found in outcomes.values())
    right = [case for case in cases() if outcomes[case.name].startswith(RIGHT)]
    defined = {node.op_type for case in right for node in case.model.graph.node if not node.domain}
    defined -= TRANSLATIONS.keys()
    paragraphs = [
        f"Of the {len(outcomes):,} node tests of onnx {onnx.__version__}, {counts[RIGHT]:,} are right as they stand, "
        f"and {counts[RIGHT_IF_CONSTANT]:,} more once all inputs but the first are constants. {counts[REFUSED]:,} are "
        f"refused, and {counts[RANDOM]} draw random numbers. In {counts[AS_ONNX_RUNTIME]}, ONNX Runtime and graphopt "
        "agree with each other and not with the test.",
        f"Translated: {', '.join(sorted(TRANSLATIONS))}.",
        f"Through ONNX's own definitions and its version converter: {', '.join(sorted(defined))}.",
    ]
    return "".join(f"\n{textwrap.fill(each, 120)}\n" for each in paragraphs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = {case.name: outcome(case, Path(folder)) for case in cases()}
    DOCS.write_text(DOCS.read_text().partition(MARK)[0] + MARK + listing(found))
