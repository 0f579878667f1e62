import pytest

from service.analysis.bounds import LARGEST_FP16
from service.rules.lower.precision import (
    factor_in_steps,
    mean_before_a_layer,
    mean_in_steps,
    rescaled_norm,
    softmax_of_masked_rows,
    sum_as_mean,
)


def scaled_sum(g, divisor):
    return g.div(g.reshape(g.sum(g.input(2, 5, 3), [1]), [6]), divisor)


def test_sum_as_mean(g):
    assert g.ops_after(sum_as_mean, scaled_sum(g, 10.0)) == ["MEAN", "RESHAPE", "MUL"]


def test_a_sum_that_is_scaled_up(g):
    g.assert_stays(sum_as_mean, scaled_sum(g, 0.5), unlike=lambda g: scaled_sum(g, 2.0))


@pytest.mark.parametrize("factor", [-1e9, 7e4, -3e30])
def test_factor_in_steps(g, factor):
    model = g.after(factor_in_steps, g.mul(factor, g.input(5)))
    assert max(abs(op.inputs[1].data) for op in model.ops()) <= LARGEST_FP16


def test_a_factor_that_fp16_has(g):
    g.assert_stays(factor_in_steps, g.mul(g.input(5), -1e4), unlike=lambda g: g.mul(g.input(5), -1e5))


def pooled(g):
    return g.sum(g.input(1, 4, 4, 3), [1, 2])


def test_mean_before_a_layer(g):
    assert g.ops_after(mean_before_a_layer, g.dense(pooled(g), 2)) == ["MEAN", "MUL", "FULLY_CONNECTED"]


def test_no_layer_takes_the_count(g):
    g.assert_stays(mean_before_a_layer, g.tanh(pooled(g)), unlike=lambda g: g.dense(pooled(g), 2))


@pytest.mark.parametrize(("shape", "axes"), [((2, 600, 3), [1]), ((1, 40, 30, 2), [1, 2])])
def test_mean_in_steps(g, shape, axes):
    assert g.ops_after(mean_in_steps, g.mean(g.abs(g.input(*shape)), axes)).count("MEAN") == 2


def test_a_prime_count_has_no_equal_groups(g):
    g.assert_stays(mean_in_steps, g.mean(g.input(257), [0]), unlike=lambda g: g.mean(g.input(258), [0]))


def rms_norm(g, epsilon=1e-6, scale=1.0):
    x = g.mul(g.input(3, 8), scale)
    return g.mul(x, g.rsqrt(g.add(g.mean(g.square(x), [1], keep_dims=True), epsilon)))


@pytest.mark.parametrize("scale", [0.0, 1e-6, 1e-3, 1.0, 1e3, 1e9])
def test_rescaled_norm(g, scale):
    assert g.ops_after(rescaled_norm, rms_norm(g, scale=scale)).count("REDUCE_MAX") == 1


def test_a_rescaled_distance(g):
    y = g.sqrt(g.maximum(g.sum(g.squared_difference(g.input(3, 8), g.input(8)), [1]), 12.0))
    assert "REDUCE_MAX" in g.ops_after(rescaled_norm, y)


def test_a_negative_term_has_no_root(g):
    g.assert_stays(rescaled_norm, rms_norm(g, -0.01), unlike=rms_norm)


def masked(g, low):
    return g.softmax(g.add(g.input(3, 4), [[0, low, 0, low], [0.0] * 4, [low] * 4]))


def test_softmax_of_masked_rows(g):
    assert "REDUCE_MAX" in g.ops_after(softmax_of_masked_rows, masked(g, -1e9))


def test_a_mask_that_fp16_has(g):
    g.assert_stays(softmax_of_masked_rows, masked(g, -1e4), unlike=lambda g: masked(g, -1e9))
