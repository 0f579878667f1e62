"""What the default install does where an extra would help."""

import shutil
import subprocess

import pytest

from service import cli, extras
from tests.calls import result_url
from tests.conftest import need


def without(extra):
    return pytest.mark.skipif(bool(extras.release(extra)), reason=f"the extra {extra} is installed")


@pytest.mark.parametrize("target", [pytest.param(name, marks=without(name)) for name in ("micro", "ethos-u")])
def test_a_target_without_its_tool_goes_by_static_rules(wasteful, result_of, target):
    found = result_of(wasteful, target=target).accelerator
    assert found.verdict == "unasked"
    assert f"pip install '.[{target}]'" in found.sentence


def test_the_c_array_compiles_to_the_model(embedded, wasteful, saved, tmp_path):
    answer = embedded.post("/v1/optimize?target=micro", content=wasteful)
    served = embedded.get(f"{result_url(answer)}/model?format=c").text
    assert cli.main(["optimize", str(saved(wasteful)), "--target", "micro", "-o", str(tmp_path / "model.cc")]) == 0
    assert (tmp_path / "model.cc").read_text() == served
    need(shutil.which("cc"), "a C compiler")
    main = "#include <stdio.h>\nint main(void) { fwrite(g_model_data, 1, g_model_data_size, stdout); }"
    subprocess.run(["cc", "-Werror", "-xc", "-", "-o", tmp_path / "dump"], input=served + main, text=True, check=True)
    assert subprocess.check_output([tmp_path / "dump"]) == answer.content
