"""Requests with Flex ops, from the file to the report."""

from dataclasses import replace

import numpy as np
import pytest

from api_schemas import InspectOptions
from service.engine.steps import translate
from service.formats import tflite
from service.inspection import inspect
from service.ir.kinds import Kind
from service.rules.lower.flex import flex_function
from tests import flex
from tests.conftest import shared_models
from tests.flex import flex_op
from tests.graphs import run
from tests.rules.test_flex_lists import running_sums


@pytest.fixture
def erf(g):
    x = g.input(None, 5)
    return g.file(g.softmax(flex_op(g, "Erf", [g.dense(x, 5)], x)))


@pytest.mark.parametrize("case", {case.name: case for case in flex.CASES}.values(), ids=lambda case: case.name)
def test_the_check_sees_each_kind_of_op(result_of, made, case):
    result = result_of(case.file(), require=["verified"])
    assert not made().custom_ops()
    assert f"Flex{case.name} (1x), against each op's definition" in result.verification.checked[0]


@pytest.mark.parametrize("batch", [2, None])
def test_lists_are_checked(g, result_of, made, batch):
    assert result_of(g.file(running_sums(g, batch))).verification.status == "verified"
    assert not made().custom_ops()


@pytest.mark.parametrize("path", shared_models("flex"))
def test_results_have_tensorflows_numbers(path, result_of, made):
    result_of(path.read_bytes(), require=["verified"])
    (given,) = np.load(path.with_suffix(".npz")).values()
    outputs = run(tflite.write_bytes(made()), [[sample] for sample in given])
    np.testing.assert_allclose([each[0] for each in outputs], np.load(path.with_suffix(".expected.npy")), atol=1e-4)


def test_a_wrong_form_is_dropped_and_the_op_is_named(erf, result_of, tmp_path, monkeypatch):
    wrong = replace(flex_function, on_op=lambda op, build: build.op(Kind.TANH, op.inputs[0]))
    monkeypatch.setattr(translate, "TRANSLATIONS", [wrong])
    result = result_of(erf)
    assert (result.verification.status, result.verification.dropped[0].rule) == ("unchanged", "flex_function")
    assert result.cautions == ["The model still needs the Flex library, for FlexErf (1x)."]
    assert (tmp_path / "out.tflite").read_bytes() == erf


def test_fixed_sizes_let_more_go(g, result_of, made):
    x = g.input(None, 3)
    data = g.file(flex_op(g, "Roll", [x, 1, 0], x))
    assert "FlexRoll (1x; it works along a dynamic dimension" in result_of(data).cautions[0]
    assert [each.type for each in result_of(data, shape=["4x3"]).pinned] == ["float32[4,3]"]
    assert not made().custom_ops()


@pytest.mark.parametrize("options", [{"disable": ["flex"]}, {"passes": ["fold"]}])
def test_flex_ops_stay_on_request(erf, result_of, made, options):
    result_of(erf, **options)
    assert made().custom_ops()


def test_ops_that_stay_are_the_same_nodes_before_and_after(erf, result_of):
    diff = result_of(erf).diff
    before, after = (
        [node.id for node in side if node.kind == "SOFTMAX"] for side in (diff.graph_before, diff.graph_after)
    )
    assert before == after != []


def test_inspect_names_the_rule(erf, saved):
    assert inspect(saved(erf), InspectOptions()).rewrites["flex_function"] == 1
