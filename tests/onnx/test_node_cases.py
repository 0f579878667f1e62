"""ONNX's own node tests. Each is right or refused, and the docs say how many."""

from tests.conftest import slow
from tests.onnx import node_cases


@slow
def test_every_case_is_right_or_refused_as_the_docs_say(tmp_path):
    outcomes = {case.name: node_cases.outcome(case, tmp_path) for case in node_cases.cases()}
    assert {name: found for name, found in outcomes.items() if found.startswith("wrong")} == {}
    assert node_cases.DOCS.read_text().partition(node_cases.MARK)[2] == node_cases.listing(outcomes)
