import json

import pytest

from service.cli import main
from tests.graphs import assert_same_results


@pytest.fixture
def graphopt(capsys, tmp_path, monkeypatch, wasteful):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.tflite").write_bytes(wasteful)

    def run(line):
        code = main(line.split())
        return code, "".join(capsys.readouterr())

    return run


def test_optimize(graphopt, tmp_path, wasteful):
    code, text = graphopt("optimize in.tflite -o new/out.tflite --report report.json")
    assert code == 0
    assert "Every rewrite was checked" in text
    assert json.loads((tmp_path / "report.json").read_text())["diff"]["after"]["ops"] == 1
    assert_same_results(wasteful, (tmp_path / "new" / "out.tflite").read_bytes())


def test_optimize_in_place_gives_the_same_bytes(graphopt, tmp_path):
    assert graphopt("optimize in.tflite -o out.tflite -q") == graphopt("optimize in.tflite -o in.tflite -q") == (0, "")
    assert (tmp_path / "in.tflite").read_bytes() == (tmp_path / "out.tflite").read_bytes()


def test_inspect_and_rules(graphopt):
    assert "image: float32[?,6,6,3]" in graphopt("inspect in.tflite")[1]
    assert json.loads(graphopt("inspect in.tflite --format json")[1])["totals"]["ops"] == 3
    assert "pack_of_unpack" in graphopt("rules")[1]


def test_diff(graphopt):
    graphopt("optimize in.tflite -o out.tflite")
    code, text = graphopt("diff in.tflite out.tflite --exit-code")
    assert (code, "= RELU(" in text) == (1, True)
    assert graphopt("diff in.tflite in.tflite --exit-code")[0] == 0


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("missing.tflite", 2, "missing.tflite: No such file"),
        ("in.tflite --target tpu", 2, "no target 'tpu'"),
        ("in.tflite --tolerance lots", 2, "tolerance"),
        ("page.html", 3, "HTML"),
        ("in.tflite --samples page.html", 3, ".npz"),
    ],
)
def test_a_failure_has_its_exit_code_and_leaves_the_output_alone(graphopt, tmp_path, line, code, cause):
    (tmp_path / "page.html").write_text("<html>")
    (tmp_path / "out.tflite").write_text("earlier")
    got, text = graphopt(f"optimize {line} -o out.tflite")
    assert (got, cause in text) == (code, True)
    assert (tmp_path / "out.tflite").read_text() == "earlier"
