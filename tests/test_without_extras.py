"""What the default install does where an extra would help."""

import shutil
import subprocess

import numpy as np
import pytest

from service import cli, extras
from service.errors import InvalidOption, InvalidSamples, MissingExtra
from tests.calls import result_url
from tests.conftest import need
from tests.graphs import int8, kinds


def without(extra):
    return pytest.mark.skipif(bool(extras.release(extra)), reason=f"the extra {extra} is installed")


@pytest.mark.parametrize("target", [pytest.param(name, marks=without(name)) for name in ("micro", "ethos-u")])
def test_a_target_without_its_tool_goes_by_static_rules(wasteful, result_of, target):
    found = result_of(wasteful, target=target).accelerator
    assert found.verdict == "unasked"
    assert f"pip install '.[{target}]'" in found.sentence


@without("quantize")
def test_integer_quantization_gives_the_install_command(wasteful, result_of):
    with pytest.raises(MissingExtra, match=r"pip install '.\[quantize\]'"):
        result_of(wasteful, quantize="dynamic")


def test_fp16(g, result_of, made):
    result = result_of(g.file(g.dense(g.tanh(g.dense(g.input(1, 64), 64)), 32)), quantize="fp16")
    assert kinds(made()) == ["DEQUANTIZE", "FULLY_CONNECTED", "TANH", "DEQUANTIZE", "FULLY_CONNECTED"]
    assert result.model.bytes < 0.56 * result.input.bytes
    assert 1e-5 < max(result.quantization.errors.values()) < 5e-3
    assert [change.rule for change in result.diff.changes] == ["quantize"] * 2


def test_weights_beyond_fp16_stay_float32(g, result_of, made):
    result_of(g.file(g.fully_connected(g.input(1, 64), np.full((8, 64), 1e5), None)), quantize="fp16")
    assert kinds(made()) == ["FULLY_CONNECTED"]


@pytest.mark.parametrize("samples", [None, {"image": np.ones((1, 6, 6, 3))}, {"image": np.ones((8, 5, 5, 3))}])
def test_missing_or_misshapen_samples_name_the_input_and_its_shape(wasteful, result_of, samples):
    with pytest.raises(InvalidSamples, match=r"'image'.*float32\[\?,6,6,3\]"):
        result_of(wasteful, samples, quantize="int8")


def test_a_quantized_model_is_not_quantized_again(g, result_of):
    with pytest.raises(InvalidOption, match="takes a float model"):
        result_of(g.file(g.int8_conv(g.input(1, 4, 4, 2, like=int8()), 2, int8())), quantize="int8")


def test_the_c_array_compiles_to_the_model(embedded, wasteful, saved, tmp_path):
    answer = embedded.post("/v1/optimize?target=micro", content=wasteful)
    served = embedded.get(f"{result_url(answer)}/model?format=c").text
    assert cli.main(["optimize", str(saved(wasteful)), "--target", "micro", "-o", str(tmp_path / "model.cc")]) == 0
    assert (tmp_path / "model.cc").read_text() == served
    need(shutil.which("cc"), "a C compiler")
    main = "#include <stdio.h>\nint main(void) { fwrite(g_model_data, 1, g_model_data_size, stdout); }"
    subprocess.run(["cc", "-Werror", "-xc", "-", "-o", tmp_path / "dump"], input=served + main, text=True, check=True)
    assert subprocess.check_output([tmp_path / "dump"]) == answer.content
