import os
import signal
import time

import numpy as np
import pytest

from api_schemas import OptimizeOptions
from service import sandbox
from service.errors import InvalidSamples, RequirementNotMet
from service.formats import tflite
from service.ir.kinds import Kind
from service.optimize import optimize
from service.rewrite import rule
from service.rules.simplify.activation import fuse_activation
from tests.conftest import shared_models, slow
from tests.graphs import FLOAT, INT, assert_same_results, int8, kinds


@rule(Kind.ABS)
def drop_abs(op, build):
    """Wrong for negative numbers."""
    return op.input


@rule(Kind.MINIMUM)
def drop_minimum(op, build):
    """Wrong only for inputs beyond the bound."""
    return op.input


@rule(Kind.SUM)
def sum_as_mean(op, build):
    """Right only while the axis has size 1."""
    return build.op(Kind.MEAN, *op.inputs, **op.options)


WRONG = [[fuse_activation, drop_abs, drop_minimum, sum_as_mean]]


@pytest.fixture
def checked(saved, tmp_path, change_target):
    change_target("cpu", pipeline=WRONG)

    def run(data, samples=None, **options):
        if samples is not None:
            np.savez(tmp_path / "samples.npz", **samples)
        given = None if samples is None else tmp_path / "samples.npz"
        result = optimize(saved(data), tmp_path / "out", OptimizeOptions(**options), given)
        return result.verification, kinds(tflite.read(tmp_path / "out"))

    return run


def dropped(verification):
    return [each.rule for each in verification.dropped]


def test_a_wrong_rewrite_is_dropped_and_the_right_ones_are_kept(g, checked, tmp_path):
    x = g.relu(g.dense(g.input(2, 8), 8))
    before = g.file(g.relu(g.dense(g.abs(g.dense(x, 8)), 8)))
    verification, ops = checked(before)
    assert dropped(verification) == ["drop_abs"]
    assert "is off by" in verification.dropped[0].reason
    assert verification.status == "verified"
    assert ops == ["FULLY_CONNECTED", "FULLY_CONNECTED", "ABS", "FULLY_CONNECTED"]
    assert_same_results(before, (tmp_path / "out").read_bytes())


def test_without_the_check_the_wrong_rewrite_stays(g, checked):
    verification, ops = checked(g.file(g.exp(g.abs(g.input(8)))), verify=False)
    assert (verification.status, ops) == ("skipped", ["EXP"])


def test_an_error_behind_a_saturated_output_is_found(g, checked):
    assert dropped(checked(g.file(g.logistic(g.add(g.sin(g.abs(g.input(8))), 100.0))))[0]) == ["drop_abs"]


def test_an_error_at_another_dynamic_size_is_found(g, checked):
    assert dropped(checked(g.file(g.sum(g.input(None, 8), [0])))[0]) == ["sum_as_mean"]


def test_an_error_between_custom_ops_is_found(g, checked):
    y = g.custom("Last", g.relu(g.add(g.abs(g.custom("First", g.input(8))), -0.5)))
    verification, ops = checked(g.file(y))
    assert dropped(verification) == ["drop_abs"]
    assert ops == ["CUSTOM", "ABS", "ADD", "CUSTOM"]
    assert verification.status == "verified"
    assert "custom op" in verification.not_checked[0]


def test_an_error_in_a_branch_that_is_not_taken_is_found(g, checked):
    x = g.input(8)
    never = g.greater(g.reduce_max(x, [0], keep_dims=True), 1e9)
    [y] = g.branch(never, lambda g, x: [g.sin(g.abs(x))], lambda g, x: [g.cos(x)], x)
    assert dropped(checked(g.file(y))[0]) == ["drop_abs"]


@slow
def test_an_endless_loop_is_checked_in_parts_and_marked(g, result_of):
    def body(g, x):
        return [g.relu(g.mul(x, 0.5))]

    [y] = g.loop(lambda g, x: [g.less(g.reduce_max(x, [0]), 1e9)], body, g.input(4))
    result = result_of(g.file(y))
    assert result.verification.status == "verified"
    assert "did not finish" in result.verification.not_checked[0]
    assert not result.reproducible


@pytest.fixture
def bounded(g):
    x = g.input(1, 8)
    x.name = "x"
    return g.file(g.neg(g.minimum(g.fully_connected(x, np.eye(8), None), 100.0)))


def test_samples_reach_what_seeded_inputs_do_not(bounded, checked):
    assert dropped(checked(bounded)[0]) == []
    assert dropped(checked(bounded, {"x": np.full((3, 8), 101.0)})[0]) == ["drop_minimum"]


def test_a_tolerance_lets_a_small_error_pass_and_reports_it(bounded, checked):
    verification, ops = checked(bounded, {"x": np.full((1, 8), 101.0)}, tolerance=0.02)
    assert ops == ["FULLY_CONNECTED", "NEG"]
    assert verification.largest_error == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [({"y": np.ones(8)}, "no such input"), ({"x": np.ones(7)}, r"\[1,8\]"), ({"x": np.array([{}])}, "pickles")],
)
def test_bad_samples(bounded, checked, samples, cause):
    with pytest.raises(InvalidSamples, match=cause):
        checked(bounded, samples)


def test_a_sample_that_does_not_run_is_named(g, checked):
    ids = g.input(1, 2, like=INT)
    ids.name = "ids"
    model = g.file(g.relu(g.add(g.gather(g.weights(5, 3), ids, axis=0), 1.0)))
    for bad in (0, 2):
        stack = np.ones((4, 1, 2), np.int32)
        stack[bad] = 99
        with pytest.raises(InvalidSamples, match=f"sample {bad}, counting from 0: .*gather"):
            checked(model, {"ids": stack})


def test_a_stack_for_a_dynamic_batch_is_many_samples(wasteful, checked):
    verification, _ = checked(wasteful, {"image": np.ones((4000, 6, 6, 3))})
    assert "the caller's samples (64)" in verification.checked[0]


def test_samples_that_reach_no_comparison_fail_the_requirement(g, checked):
    x = g.input(8)
    x.name = "x"
    model = g.file(g.relu(g.add(g.custom("First", x), -0.5)))
    assert checked(model, require=["verified"])[0].status == "verified"
    with pytest.raises(RequirementNotMet, match="No comparison ran on the samples"):
        checked(model, {"x": np.ones(8)}, require=["verified"])


HIDDEN = {
    "beside a mask": lambda g, y: g.add(y, np.array([0.0] * 7 + [-1e9])),
    "beside boxes": lambda g, y: g.concatenation(g.mul(y, 1e-3), g.mul(g.input(32, 4), 640.0), axis=1),
    "beside a large channel": lambda g, y: g.mul(y, np.array([0.01] * 7 + [100.0])),
}


@rule(Kind.MUL, Kind.ADD, Kind.CONCATENATION)
def spoil_the_small(op, build):
    """Wrong by a tenth, in the first column alone."""
    if not op.output.is_output or build.model.edited:
        return None
    factors = build.constant([1.1] + [1.0] * (op.output.shape[-1] - 1), op.output.dtype)
    return build.op(Kind.MUL, build.copy(op), factors)


@pytest.mark.parametrize("case", HIDDEN)
def test_large_numbers_do_not_hide_an_error_in_small_ones(g, result_of, change_target, case):
    change_target("cpu", pipeline=[[spoil_the_small]])
    assert dropped(result_of(g.file(HIDDEN[case](g, g.input(32, 8))), static=True).verification) == ["spoil_the_small"]


@rule(Kind.SELECT_V2)
def drop_select(op, build):
    """Wrong only where the condition holds."""
    return op.inputs[2]


def padded(g):
    mask = g.input(1, 200, like=INT)
    is_padded = g.greater(g.sum(g.cast(g.slice(mask, [0, 0], [1, 100]), like=FLOAT), [1], keep_dims=True), 99.0)
    ends_empty = g.less(g.sum(g.cast(g.slice(mask, [0, 150], [1, 50]), like=FLOAT), [1], keep_dims=True), 1.0)
    return g.select_v2(g.logical_and(is_padded, ends_empty), 0.0, g.input(1, 4))


def bright(g):
    x = g.input(1, 4, 4, 3)
    return g.select_v2(g.greater(g.mean(x, [1, 2], keep_dims=True), 50.0), 0.0, x)


def sentinel(g):
    x = g.transpose(g.input(6, 2), [1, 0])
    return g.select_v2(g.equal(x, -999.0), 0.0, x)


def far_from_zero(g):
    z = g.mul(g.sub(g.input(4, 2), np.array([4000.0, -70.0])), np.array([100.0, 0.001]))
    return g.select_v2(g.less(g.sum(g.square(z), [1], keep_dims=True), 2.0), 0.0, z)


@pytest.mark.parametrize("graph", [padded, bright, sentinel, far_from_zero])
def test_inputs_are_drawn_from_the_model_itself(g, result_of, change_target, graph):
    change_target("cpu", pipeline=[[drop_select]])
    assert dropped(result_of(g.file(g.neg(graph(g)))).verification) == ["drop_select"]


def test_what_no_comparison_could_see_is_unchecked(g, checked, tmp_path):
    always_zero = g.file(g.relu(g.add(g.sin(g.input(8)), -5.0)))
    with pytest.raises(RequirementNotMet, match="saturated"):
        checked(always_zero, require=["verified"])
    assert not (tmp_path / "out").exists()
    assert checked(always_zero)[0].status == "unchecked"


@pytest.mark.parametrize(("scale", "status"), [(1 / 32, "verified"), (1 / 8, "unchecked")])
def test_a_few_quantized_steps_could_hide_an_error(g, checked, scale, status):
    steps = g.quantize(g.logistic(g.input(64)), like=int8(scale))
    assert checked(g.file(g.dequantize(g.relu(g.add(steps, steps)), like=FLOAT)))[0].status == status


@pytest.mark.parametrize("path", shared_models("published", "exported", "field", "upstream"))
def test_the_shipped_rules_never_trip_the_check(path, tmp_path):
    result = optimize(path, tmp_path / "out", OptimizeOptions())
    assert result.verification.dropped == []
    assert not [warning for warning in result.warnings if "The rule" in warning]
    assert result.model.bytes <= 1.1 * result.input.bytes + 4096
    assert not optimize(tmp_path / "out", tmp_path / "again", OptimizeOptions(verify=False)).diff.changes


@pytest.mark.parametrize(
    ("function", "reason", "hit_limit"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "SIGSEGV", False),
        (lambda: time.sleep(60), "did not finish", True),
        (lambda: bytearray(8 << 30), "MemoryError", True),
    ],
)
def test_the_sandbox_answers_for_a_child_that_cannot(function, reason, hit_limit):
    outcome = sandbox.run(function, sandbox.Limits(1, 2 << 30))
    assert reason in outcome.reason
    assert outcome.hit_limit == hit_limit
