import numpy as np
import pytest

from service.rules.simplify.algebra import (
    absorb_negation,
    cast_chain,
    constant_chain,
    neutral_operand,
    one_number_for_many,
    reciprocal_root,
    reuse_difference,
    small_power,
    square_ignores_sign,
    squared_difference,
)
from tests.graphs import BOOL, FLOAT, INT


def test_neutral_operand(g):
    assert g.ops_after(neutral_operand, g.exp(g.div(g.add(0.0, g.mul(g.input(2, 3), [1.0] * 3)), 1.0))) == ["EXP"]


def test_a_mask_that_hides_nothing_is_not_added(g):
    mask = g.select_v2(g.broadcast_to([[True]] * 3, [3, 3]), 0.0, -np.inf)
    assert g.ops_after(neutral_operand, g.softmax(g.add(g.input(2, 3, 3), mask))) == ["SOFTMAX"]


def test_adding_zeros_can_broadcast(g):
    assert "broadcasts" in g.refusal(neutral_operand, g.add(g.input(3), np.zeros((2, 3))))


def test_zero_minus_x_and_times_zero_stay(g):
    g.assert_stays(
        neutral_operand, g.sub(0.0, g.input(3)), g.mul(g.input(3), 0.0), unlike=lambda g: g.sub(g.input(3), 0.0)
    )


def test_constant_chain(g):
    assert g.ops_after(constant_chain, g.add(g.mul(g.sub(g.div(g.input(2, 3), 4.0), g.weights(3)), 3.0), 1.0)) == [
        "MUL",
        "ADD",
    ]


def test_constants_that_round_on_purpose_stay(g):
    assert "cancel" in g.refusal(constant_chain, g.sub(g.add(g.input(4), 12582912.0), 12582912.0))


def test_a_mean_is_subtracted_before_it_is_scaled(g):
    y = g.add(g.mul(g.sub(g.input(2, 2), [0.5, 48.0]), [1.0, 1000.0]), 1.0)
    assert "precision" in g.refusal(constant_chain, y)


def test_the_last_digit_counts_before_a_mean_and_a_large_scale(g):
    scaled = g.mul(g.mul(g.input(4), 0.1), 0.3)
    assert "precision" in g.refusal(constant_chain, g.mul(g.abs(g.sub(scaled, 2.0)), 1e7))


def test_a_bounded_tensor_cannot_cancel_a_large_offset(g):
    y = g.mul(g.add(g.mul(g.logistic(g.input(2)), 2.0), [0.5, 79.5]), 8.0)
    assert g.ops_after(constant_chain, y) == ["LOGISTIC", "MUL", "ADD"]


def test_the_last_digit_counts_before_a_floor(g):
    assert "last digit" in g.refusal(constant_chain, g.floor(g.mul(g.mul(g.input(4), 0.1), 10.0)))


def test_absorb_negation(g):
    assert g.ops_after(absorb_negation, g.add(g.input(3), g.neg(g.input(2, 3)))) == ["SUB"]


def test_a_negation_does_not_pass_an_activation(g):
    g.assert_stays(
        absorb_negation,
        g.neg(g.sub(g.input(3), g.input(3), fused_activation_function=1)),
        unlike=lambda g: g.neg(g.sub(g.input(3), g.input(3))),
    )


@pytest.mark.parametrize(
    ("exponent", "left"), [(2.0, ["SQUARE"]), (3.0, ["SQUARE", "MUL"]), (-1.0, ["DIV"]), (0.5, ["SQRT"])]
)
def test_small_power(g, exponent, left):
    assert g.ops_after(small_power, g.pow(g.exp(g.input(4)), exponent)) == ["EXP", *left]


def test_a_root_of_any_number(g):
    assert "infinity" in g.refusal(small_power, g.pow(g.input(4), 0.5))


def test_square_ignores_sign(g):
    assert g.ops_after(square_ignores_sign, g.square(g.abs(g.input(4)))) == ["SQUARE"]


def test_x_times_its_size_is_no_square(g):
    x = g.input(4)
    g.assert_stays(square_ignores_sign, g.mul(g.abs(x), x), unlike=lambda g: g.mul(size := g.abs(g.input(4)), size))


def test_squared_difference(g):
    assert g.ops_after(squared_difference, g.square(g.sub(g.input(2, 3), g.input(3)))) == ["SQUARED_DIFFERENCE"]


def test_a_clamped_difference_stays(g):
    g.assert_stays(
        squared_difference,
        g.square(g.sub(g.input(3), g.input(3), fused_activation_function=1)),
        unlike=lambda g: g.square(g.sub(g.input(3), g.input(3))),
    )


def test_reuse_difference(g):
    x, y = g.input(2, 3), g.input(3)
    assert g.ops_after(reuse_difference, g.sub(x, y), g.squared_difference(y, x)) == ["SUB", "SQUARE"]


def test_a_clamped_difference_is_not_reused(g):
    x, y = g.input(3), g.input(3)
    g.assert_stays(
        reuse_difference,
        g.sub(x, y, fused_activation_function=1),
        g.squared_difference(x, y),
        unlike=lambda g: [g.sub(x := g.input(3), y := g.input(3)), g.squared_difference(x, y)],
    )


def test_reciprocal_root(g):
    assert g.ops_after(reciprocal_root, g.div(1.0, g.sqrt(g.add(g.abs(g.input(4)), 0.1)))) == ["ABS", "ADD", "RSQRT"]


def test_a_root_of_what_may_be_zero(g):
    assert "zero or less" in g.refusal(reciprocal_root, g.div(1.0, g.sqrt(g.input(4))))


def test_cast_chain(g):
    assert g.ops_after(cast_chain, g.cast(g.cast(g.input(4, like=BOOL), like=INT), like=FLOAT)) == ["CAST"]


def test_a_cast_through_integers_rounds(g):
    assert "does not hold" in g.refusal(cast_chain, g.cast(g.cast(g.input(4), like=INT), like=FLOAT))


def test_one_number_for_many(g):
    (op,) = g.after(one_number_for_many, g.mul(g.input(20, 20), np.full((20, 20), 3.0))).ops()
    assert op.inputs[1].shape == ()


def test_a_constant_that_gives_the_shape_stays_large(g):
    g.assert_stays(
        one_number_for_many,
        g.mul(g.input(20), np.full((20, 20), 3.0)),
        unlike=lambda g: g.mul(g.input(20, 20), np.full((20, 20), 3.0)),
    )


def test_an_op_that_does_not_broadcast_at_its_stored_size(g):
    y = g.mul(g.input(None, 3, 3, 3, 3), np.full((1, 3, 3, 3, 3), 3.0))
    assert "rank 5" in g.refusal(one_number_for_many, y)
