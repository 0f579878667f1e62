"""One list of findings has one grade, and every report and gate shows that grade."""

import re
from typing import get_args

import pytest

from api_schemas import OptimizeOptions, Result
from service.cli import main
from service.errors import RequirementNotMet
from service.findings import collect, gates, grading
from service.findings.codes import Code, finding
from service.report import markdown, summary
from service.report.page import verdict
from tests.conftest import ROOT
from tests.quantization import models

DOCUMENTED = re.findall(
    r"^\| `([\w-]+)` \| (error|caution|notice) \|([^|]*)\|", (ROOT / "docs/findings.md").read_text(), re.M
)


@pytest.fixture
def clean(g, result_of):
    result = result_of(g.file(g.relu(g.dense(g.input(1, 4), 4))))
    assert (result.grade, result.findings) == ("ok", [])
    return result


def passes(result, gate):
    try:
        gates.require(result.model_copy(update={"options": OptimizeOptions(require=gate)}))
    except RequirementNotMet:
        return False
    return True


def test_the_docs_list_every_code():
    assert sorted(code for code, *_ in DOCUMENTED) == sorted(get_args(Code))


def test_each_gate_fails_on_the_codes_that_the_docs_name(clean):
    for code, severity, also_fails in DOCUMENTED:
        grading.record(result := clean.model_copy(), [finding(code, severity, "It is so.")])
        assert [f"`{gate}`" for gate in ("verified", "full") if not passes(result, gate)] == also_fails.split(), code


@pytest.mark.parametrize(
    ("severity", "opening", "mood", "is_clean"),
    [
        ("notice", "Note 2 things before you ship it", "note", True),
        ("caution", "Check 2 things before you ship it", "warn", False),
        ("error", "Do not ship it as it is", "bad", False),
    ],
)
def test_every_form_shows_the_gravest_finding(clean, severity, opening, mood, is_clean):
    grading.record(clean, [finding("input-pinned", "notice", "Slight.")])
    grading.record(clean, [finding("slower", severity, "Grave.", "Cure it.")])
    page = verdict.of_result(clean)
    assert (clean.grade, passes(clean, "clean"), page.mood) == (severity, is_clean, mood)
    assert (clean.cautions, clean.warnings) == ([] if is_clean else ["Grave. Cure it."], [])
    assert summary.of_result(clean).startswith(opening)
    assert markdown.of_result("model", clean).splitlines()[2] == f"**{opening}:**"
    assert opening in page.title
    assert page.caveats[0] == ("Slight." if is_clean else "Grave. Cure it.")


def test_a_large_error_is_printed_under_quiet_and_fails_the_gate(g, saved, tmp_path, capsys):
    out = tmp_path / "out.tflite"
    command = [
        "optimize",
        str(saved(models.perceptron(g))),
        "-o",
        str(out),
        "--quantize=int4",
        "--runtime=latest",
        "-q",
    ]
    assert (main([*command, "--require=clean"]), out.exists()) == (4, False)
    assert "require=clean is not met. Quantizing" in capsys.readouterr().err
    assert (main(command), out.exists()) == (0, True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.search(r"^graphopt: caution: Quantizing .* \[quantization-error\]$", printed.err, re.M)


def test_an_output_that_never_varies_gives_no_error_of_zero(g, result_of):
    result = result_of(g.file(g.logistic(g.add(g.relu(g.dense(g.input(1, 4), 4)), 1000.0))))
    assert result.diff.changes
    assert result.verification.largest_error is None
    assert "Largest error" not in summary.of_result(result)
    assert "same results" not in verdict.of_result(result).title


def test_a_result_from_before_findings_keeps_its_cautions_and_is_graded(clean):
    stored = clean.model_dump(exclude={"grade", "findings"}) | {"cautions": ["Old."], "warnings": ["Old."]}
    result = collect.migrated(Result(**stored | {"interface_changes": ["Another type."]}))
    assert [each.code for each in result.findings] == ["earlier-caution", "interface-changed"]
    assert (result.grade, result.cautions, result.warnings) == ("caution", ["Old."], ["Old."])
    assert summary.of_result(result).count("Old.") == 1
