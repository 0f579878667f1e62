import pytest

from service.errors import RequirementNotMet
from tests.conftest import slow
from tests.rules.test_quantization import int16_layer


def rules_in(result):
    return [change.rule for change in result.diff.changes]


def test_a_newer_runtime_is_hinted_at_and_then_used(g, result_of):
    model = g.file(int16_layer(g, 2))
    (hint,) = result_of(model).hints
    assert hint.rewrites == {"int32_accumulator": 1}
    result = result_of(model, runtime=hint.option.partition("=")[2])
    assert rules_in(result) == ["int32_accumulator"]
    assert [(each.code, each.severity) for each in result.findings] == [("newer-runtime", "notice")]


def test_keep_forbids_any_rise(g, result_of):
    x = g.input(9)
    model = g.file(g.mul(g.mul(x, g.add(x, 3.0, fused_activation_function=3)), 1 / 6))
    assert result_of(model).diff.after.ops_by_kind == {"HARD_SWISH": 1}
    diff = result_of(model, runtime="keep").diff
    assert diff.after.oldest_runtime == diff.before.oldest_runtime


def test_an_older_runtime_lowers_ops(g, result_of):
    result = result_of(g.file(g.gelu(g.dense(g.input(2, 3, 4), 5, keep_num_dims=True))), runtime="1.14")
    assert (result.diff.after.oldest_runtime, result.verification.status) == ("1.14.0", "verified")


def test_an_op_without_an_older_form_is_named(g, result_of):
    with pytest.raises(RequirementNotMet, match=r"CUMSUM with version 1 needs 2\.4\.0"):
        result_of(g.file(g.cumsum(g.input(4), 0)), runtime="2.2")


def test_passes_run_alone_and_in_order(g, result_of):
    model = g.file(g.relu(g.mul(g.dense(g.input(2, 3), 4), 2.0)))
    assert rules_in(result_of(model, passes="activation,affine_after_linear")) == [
        "fuse_activation",
        "affine_after_linear",
    ]
    assert rules_in(result_of(model, passes="activation")) == ["fuse_activation"]


def test_strip_shrinks_the_file(g, result_of):
    inner = g.neg(g.input(2))
    inner.name = "long/" * 200
    result = result_of(g.file(g.exp(inner)), strip=True)
    assert result.model.bytes < result.input.bytes - 900


@slow
def test_a_benchmark_is_measured_afresh(client, wasteful):
    answers = [
        client.post("/v1/optimize?benchmark=true", content=wasteful, headers={"Accept": "application/json"})
        for _ in range(2)
    ]
    assert [answer.headers["Cache-Status"] for answer in answers] == ["graphopt; fwd=miss"] * 2
    assert answers[1].json()["latency"]["after_ms"] > 0
