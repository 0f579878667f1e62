import numpy as np
import pytest

from service.rules.simplify.functions import (
    known_function,
    l2_normalization,
    log_softmax,
    one_hot,
    softmax,
    softmax_shifts_itself,
)
from tests.graphs import FLOAT, INT, typed

SPELLINGS = {
    "HARD_SWISH": lambda g, x: g.div(g.mul(g.relu6(g.add(x, 3.0)), x), 6.0),
    "GELU": lambda g, x: g.mul(
        g.mul(x, 0.5), g.add(g.tanh(g.mul(g.add(x, g.mul(g.pow(x, 3.0), 0.044715)), 0.7978846)), 1.0)
    ),
    "LEAKY_RELU": lambda g, x: g.maximum(g.mul(x, 0.1), x),
    "PRELU": lambda g, x: g.sub(g.relu(x), g.mul(g.relu(g.neg(x)), [0.1, 0.2, 0.3])),
    "LOGISTIC": lambda g, x: g.div(1.0, g.add(g.exp(g.neg(x)), 1.0)),
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_known_function(g, kind):
    assert g.ops_after(known_function, SPELLINGS[kind](g, g.input(20, 3))) == [kind]


def test_other_constants_make_another_function(g):
    x = g.input(20)
    g.assert_stays(
        known_function,
        g.div(g.mul(g.relu6(g.add(x, 3.01)), x), 6.0),
        g.maximum(g.mul(x, 1.5), x),
        unlike=lambda g: SPELLINGS["HARD_SWISH"](g, g.input(20)),
    )


OTHER_SPELLINGS = [
    ("GELU", lambda g, x: g.mul(x, g.logistic(g.mul(x, g.add(g.mul(g.square(x), 0.0713548), 1.595769))))),
    ("HARD_SWISH", lambda g, x: g.mul(x, g.relu_0_to_1(g.add(g.mul(x, 1 / 6), 0.5)))),
    ("ELU", lambda g, x: g.select_v2(g.greater(x, 0.0), x, g.sub(g.exp(x), 1.0))),
    ("ELU", lambda g, x: g.sub(g.relu(x), g.relu(g.sub(1.0, g.exp(x))))),
    ("ABS", lambda g, x: g.mul(x, g.sign(x))),
    ("PRELU", lambda g, x: g.maximum(x, g.mul(x, [0.1, 0.5, 1.0]))),
]


@pytest.mark.parametrize(("kind", "spelling"), OTHER_SPELLINGS)
def test_another_spelling(g, kind, spelling):
    assert g.ops_after(known_function, spelling(g, g.input(20, 3))) == [kind]


EXCEPTIONS = {
    "a sentinel": lambda g, x: g.select_v2(g.less(g.abs(g.add(x, 999.0)), 0.5), 0.0, x),
    "a single number": lambda g, x: g.select_v2(g.less_equal(g.square(g.sub(x, 1.3)), 0.0), 0.0, x),
    "a bump": lambda g, x: g.add(g.relu(x), g.relu(g.sub(25.0, g.abs(g.sub(x, 60.0))))),
    "a narrow bump": lambda g, x: g.add(g.relu(x), g.relu(g.sub(0.01, g.abs(g.sub(x, 1.3))))),
    "a smooth bump": lambda g, x: g.add(g.relu(x), g.exp(g.neg(g.square(g.sub(x, 20.0))))),
}


@pytest.mark.parametrize("case", EXCEPTIONS)
def test_a_function_that_differs_between_the_samples(g, case):
    assert "may differ" in g.refusal(known_function, EXCEPTIONS[case](g, g.input(20)))


def shifted(g, x, axis=-1):
    return g.sub(x, g.reduce_max(x, [axis], keep_dims=True))


def share(g, x, axis=-1):
    powers = g.exp(x)
    return g.div(powers, g.sum(powers, [axis], keep_dims=True))


def log_share(g, x, axis=-1):
    return g.sub(x, g.log(g.sum(g.exp(x), [axis], keep_dims=True)))


def test_softmax(g):
    assert g.ops_after(softmax, share(g, shifted(g, g.input(None, 5)))) == ["SOFTMAX"]


def test_softmax_crashes_on_rows_of_no_elements(g):
    assert "size is 0" in g.refusal(softmax, share(g, shifted(g, g.input(2, None))))


def test_without_the_shift_it_overflows(g):
    assert "overflows" in g.refusal(softmax, share(g, g.input(2, 5)))


def test_log_softmax(g):
    assert g.ops_after(log_softmax, log_share(g, shifted(g, g.input(2, 5)))) == ["LOG_SOFTMAX"]


def test_another_axis_is_no_log_softmax(g):
    g.assert_stays(
        log_softmax,
        log_share(g, shifted(g, g.input(5, 5), 0), 0),
        unlike=lambda g: log_share(g, shifted(g, g.input(5, 5))),
    )


def test_softmax_shifts_itself(g):
    assert g.ops_after(softmax_shifts_itself, g.softmax(shifted(g, g.input(2, 5)))) == ["SOFTMAX"]


def test_a_shift_along_another_axis_counts(g):
    g.assert_stays(
        softmax_shifts_itself,
        g.softmax(shifted(g, g.input(5, 5), 0)),
        unlike=lambda g: g.softmax(shifted(g, g.input(5, 5))),
    )


def unit_length(g, x, floor):
    return g.mul(x, g.rsqrt(g.maximum(g.sum(g.square(x), [-1], keep_dims=True), floor)))


def test_l2_normalization(g):
    assert g.ops_after(l2_normalization, unit_length(g, g.input(2, 5), 1e-12)) == ["L2_NORMALIZATION"]


def test_another_floor_on_the_length(g):
    assert "short vectors" in g.refusal(l2_normalization, unit_length(g, g.input(2, 5), 1e-4))


def matches(g, steps):
    return g.cast(g.equal(g.reshape(g.input(4, like=INT), [4, 1]), steps), like=FLOAT)


def test_one_hot(g):
    assert g.ops_after(one_hot, matches(g, [0, 1, 2])) == ["ONE_HOT"]


def test_an_index_beyond_32_bits_matches_no_step(g):
    column = g.reshape(g.input(4, like=typed("int64")), [4, 1])
    steps = g.constant([0, 1, 2], column.dtype)
    assert "32 bits" in g.refusal(one_hot, g.cast(g.equal(column, steps), like=FLOAT))


def test_other_steps_are_no_one_hot(g):
    g.assert_stays(one_hot, matches(g, [1, 2, 3]), unlike=lambda g: matches(g, [0, 1, 2]))


def test_a_bool_that_is_neither_0_nor_1_is_left_to_the_kernel(g):
    five = g.build.constant(np.array(5, np.uint8).view(bool))
    g.assert_stays(
        one_hot,
        g.cast(g.one_hot(g.input(4, like=INT), 3, five, False, axis=-1), like=FLOAT),
        unlike=lambda g: g.cast(g.one_hot(g.input(4, like=INT), 3, True, False, axis=-1), like=FLOAT),
    )
