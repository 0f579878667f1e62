import pytest

from service.ir.types import Activation
from service.rules.lower.spell import (
    compute_in_float,
    lowest_op_version,
    plain_fully_connected,
    separate_activation,
    spell_add_n,
    spell_arg_min,
    spell_clamp,
    spell_cumsum,
    spell_gelu,
    spell_hard_swish,
    spell_l2_normalization,
    spell_power,
    spell_rounding,
    spell_slope,
    spell_softmax,
)
from tests.graphs import INT, int8


def at_version(value, version):
    value.producer.version = version
    return value


def test_lowest_op_version(g):
    (op,) = g.after(lowest_op_version, at_version(g.add(g.input(2), 1.0), 4)).ops()
    assert op.version == 1


def test_a_version_that_is_needed(g):
    g.assert_stays(
        lowest_op_version,
        g.add(g.input(2, like=int8()), g.input(2, like=int8())),
        unlike=lambda g: at_version(g.add(g.input(2), g.input(2)), 2),
    )


def test_spell_clamp(g):
    assert g.ops_after(spell_clamp, g.relu_0_to_1(g.input(20))) == ["RELU", "MINIMUM"]


def test_spell_hard_swish(g):
    assert g.ops_after(spell_hard_swish, g.hard_swish(g.input(50))) == ["ADD", "MUL", "MUL"]


@pytest.mark.parametrize("approximate", [False, True])
def test_spell_gelu(g, approximate):
    assert "GELU" not in g.ops_after(spell_gelu, g.gelu(g.input(200), approximate=approximate))


@pytest.mark.parametrize(
    ("rule", "kind"), [(spell_clamp, "relu_0_to_1"), (spell_hard_swish, "hard_swish"), (spell_gelu, "gelu")]
)
def test_quantized_functions_would_round_at_each_step(g, rule, kind):
    g.assert_stays(rule, getattr(g, kind)(g.input(4, like=int8())), unlike=lambda g: getattr(g, kind)(g.input(4)))


@pytest.mark.parametrize("kind", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", [(30, 3), (2, 30)])
def test_spell_softmax(g, kind, shape):
    assert kind.upper() not in g.ops_after(spell_softmax, getattr(g, kind)(g.input(*shape)))


def test_a_negative_beta_shifts_by_the_minimum(g):
    g.assert_stays(
        spell_softmax, g.softmax(g.input(2, 3), beta=-1.0), unlike=lambda g: g.softmax(g.input(2, 3), beta=2.0)
    )


def test_compute_in_float(g):
    assert g.ops_after(compute_in_float, g.hard_swish(g.input(50, like=int8()))) == [
        "DEQUANTIZE",
        "HARD_SWISH",
        "QUANTIZE",
    ]


def test_weights_are_not_unpacked(g):
    assert "four times" in g.refusal(compute_in_float, g.batch_matmul(g.input(2, 3, like=int8()), g.int8_weights(3, 4)))


def transposed(g, activation):
    return g.transpose_conv(
        [1, 3, 3, 2], g.weights(2, 3, 3, 2), g.input(1, 3, 3, 2), fused_activation_function=activation
    )


def test_separate_activation(g):
    assert g.ops_after(separate_activation, transposed(g, Activation.RELU6)) == ["TRANSPOSE_CONV", "RELU6"]


def test_no_activation_to_separate(g):
    g.assert_stays(separate_activation, transposed(g, Activation.NONE), unlike=lambda g: transposed(g, Activation.RELU))


def test_plain_fully_connected(g):
    assert g.ops_after(plain_fully_connected, g.dense(g.input(2, 3, 4), 5, bias=False, keep_num_dims=True)) == [
        "FULLY_CONNECTED",
        "RESHAPE",
    ]


def test_a_layer_that_is_plain_already(g):
    g.assert_stays(
        plain_fully_connected, g.dense(g.input(2, 4), 5), unlike=lambda g: g.dense(g.input(2, 4), 5, bias=False)
    )


def test_spell_l2_normalization(g):
    assert g.ops_after(spell_l2_normalization, g.l2_normalization(g.input(2, 5))) == [
        "SQUARE",
        "SUM",
        "SQRT",
        "MAXIMUM",
        "DIV",
    ]


def test_spell_slope(g):
    assert set(g.ops_after(spell_slope, g.prelu(g.leaky_relu(g.input(9, 3), alpha=1.5), g.weights(9, 1)))) == {
        "RELU",
        "MINIMUM",
        "MUL",
        "ADD",
    }


def test_quantized_norms_and_slopes_stay(g):
    x = g.input(2, 5, like=int8())
    g.assert_stays(
        [spell_l2_normalization, spell_slope],
        g.l2_normalization(x),
        g.leaky_relu(x, alpha=2.0),
        unlike=lambda g: [g.l2_normalization(g.input(2, 5)), g.leaky_relu(g.input(2, 5), alpha=2.0)],
    )


@pytest.mark.parametrize("exponent", [4.0, 5.0, -2.0])
def test_spell_power(g, exponent):
    assert "POW" not in g.ops_after(spell_power, g.pow(g.input(9), exponent), g.pow(2.0, g.input(9)))


def test_a_negative_base_has_no_logarithm(g):
    g.assert_stays(
        spell_power, g.pow(-2.0, g.input(9)), g.pow(g.input(9), 2.5), unlike=lambda g: g.pow(2.0, g.input(9))
    )


def test_spell_arg_min(g):
    assert g.ops_after(spell_arg_min, g.arg_min(g.input(9, 5), 1, like=INT, output_type=2)) == ["NEG", "ARG_MAX"]


def test_integers_are_not_negated(g):
    assert "no negative" in g.refusal(spell_arg_min, g.arg_min(g.input(5, like=INT), 0, like=INT, output_type=2))


def test_spell_add_n(g):
    assert g.ops_after(spell_add_n, g.add_n(g.input(3), g.input(3), g.input(3))) == ["ADD", "ADD"]


def test_an_add_n_that_the_target_takes(g):
    g.assert_stays(
        spell_add_n,
        g.add_n(g.input(3), g.input(3)),
        rejects=lambda op: None,
        unlike=lambda g: g.add_n(g.input(3), g.input(3)),
    )


def test_spell_cumsum(g):
    model = g.after(spell_cumsum, g.cumsum(g.input(2, 5), 1, exclusive=True, reverse=True))
    assert not any(op.options["exclusive"] or op.options["reverse"] for op in model.ops())


def test_a_plain_cumsum_stays(g):
    g.assert_stays(spell_cumsum, g.cumsum(g.input(5), 0), unlike=lambda g: g.cumsum(g.input(5), 0, reverse=True))


def test_a_clamp_from_minus_one(g):
    assert g.ops_after(spell_clamp, g.relu_n1_to_1(g.input(40))) == ["MAXIMUM", "MINIMUM"]


def test_beta_multiplies_logits_after_their_maximum_is_gone(g):
    assert "SUB" in g.ops_after(spell_softmax, g.softmax(g.add(g.input(4, 5), 1e5), beta=0.3))


def test_spell_rounding(g):
    quarters = g.mul(g.floor(g.mul(g.input(99), 4.0)), 0.25)
    assert not {"ROUND", "CEIL"} & set(g.ops_after(spell_rounding, g.round(quarters), g.ceil(quarters)))


def test_quantized_numbers_are_not_rounded_by_arithmetic(g):
    g.assert_stays(spell_rounding, g.round(g.input(3, like=int8())), unlike=lambda g: g.round(g.input(3)))


def test_a_large_beta_does_not_overflow_a_masked_row(g):
    g.after(spell_softmax, g.softmax(g.add(g.input(2, 12), [[0.0], [-3e38]]), beta=2.0))
