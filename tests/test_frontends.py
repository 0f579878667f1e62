"""What needs no extra: telling formats apart, and refusing early."""

import io
import os
import subprocess
import sys
import zipfile

import pytest

from service.convert import archive
from service.convert.recognize import format_of, is_saved_model_entry
from service.errors import InvalidModel, InvalidOption, MissingExtra, RequirementNotMet, UnsafeGraph
from tests.conftest import ROOT
from tests.test_without_extras import without

HOIST = (ROOT / "examples/tensorflow/hoist.mlir").read_bytes()
ATTENTION = (ROOT / "examples/attention.mlir").read_bytes()


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as made:
        for name in names:
            made.writestr(name, name)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (HOIST, "tf"),
        (ATTENTION, "stablehlo"),
        (b'\xef\xbb\xbf\r\n// %0 = "tfl.abs"\r\n' + ATTENTION, "stablehlo"),
        (b'#loc = loc("x")\nmodule attributes {mhlo.num_replicas = 1 : i32} {\n' + ATTENTION + b"}", "stablehlo"),
        (ATTENTION.replace(b"stablehlo", b"mhlo"), "mhlo"),
        (b'func.func @main() attributes {\n  tf.entry_function = {}} {\n%0 = "tfl.abs"(%x) }', "tfl"),
        (b"ML\xefR\rStableHLO_v1.15.0", "stablehlo"),
        (b"# frozen\n\nnode {\n name: 'x' }", "graphdef"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "graphdef"),
        (zipped("export\\1\\saved_model.pb", "__MACOSX/._saved_model.pb"), "savedmodel"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "onnx"),
        (zipped("net/Model.ONNX", "net/weights.data", "__MACOSX/net/._Model.ONNX"), "onnx"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_the_format_shows_in_the_content(saved, data, expected):
    assert format_of(saved(data)) == expected


@pytest.mark.parametrize(
    ("data", "extra"),
    [
        pytest.param(ATTENTION, "mlir", marks=without("mlir"), id="stablehlo"),
        pytest.param(HOIST, "tensorflow", marks=without("tensorflow"), id="tf"),
        pytest.param(zipped("saved_model.pb"), "tensorflow", marks=without("tensorflow"), id="savedmodel"),
        pytest.param(zipped("model.onnx"), "onnx", marks=without("onnx"), id="onnx"),
    ],
)
def test_a_missing_extra_gives_the_install_command(result_of, data, extra):
    with pytest.raises(MissingExtra, match=rf"pip install '\.\[{extra}\]'"):
        result_of(data)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"pipeline": "hoits"}, InvalidOption, "Did you mean 'hoist'"),
        ({"pipeline": "print-ir{file=out}"}, InvalidOption, "no pipeline or allowed pass"),
        ({"target": "gpu"}, InvalidOption, "does not apply: target"),
        ({"outputs": "y"}, InvalidOption, "do not cut tf-dialect"),
        ({"require": "verified"}, RequirementNotMet, "not compared"),
    ],
)
def test_options_that_do_not_suit_a_pipeline(result_of, options, error, cause):
    with pytest.raises(error, match=cause):
        result_of(HOIST, **options)


def unpacked(source, folder):
    return archive.unpack(source, folder, is_saved_model_entry, "a saved_model.pb")


@pytest.mark.parametrize("name", ["../beside", "model/../../beside", "..\\beside", "/beside"])
def test_zip_entries_stay_inside_their_folder(saved, tmp_path, name):
    with pytest.raises(UnsafeGraph, match="outside"):
        unpacked(saved(zipped("saved_model.pb", name)), tmp_path / "unpacked")
    assert [path.name for path in tmp_path.iterdir()] == ["model.tflite"]


def test_a_saved_model_is_found_at_any_depth(saved, tmp_path):
    found = unpacked(saved(zipped("notes.txt", "a\\1\\saved_model.pb", "a\\1\\variables\\x")), tmp_path / "to")
    assert (found.as_posix(), (tmp_path / "to/a/1/variables/x").is_file()) == ("a/1/saved_model.pb", True)
    with pytest.raises(InvalidModel, match="2 models"):
        unpacked(saved(zipped("1/saved_model.pb", "2/saved_model.pb")), tmp_path / "two")


@pytest.mark.parametrize("interpreter", ["", "/no/such/python"])
def test_the_tpu_passes_say_how_to_get_their_tensorflow(tmp_path, interpreter):
    example = ROOT / "examples/tensorflow/tpu_cores.mlir"
    command = [sys.executable, "-m", "service", "optimize", example, "-o", tmp_path / "out.mlir", "--pipeline", "tpu"]
    environment = os.environ | {"GRAPHOPT_TPU_PYTHON": interpreter}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert ended.returncode
    assert "make tpu" in ended.stderr
