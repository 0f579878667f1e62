import numpy as np
import pytest

from service.formats import tflite
from service.ir.types import Padding
from service.rules.simplify.layers import layers_in_a_row, one_hot_lookup, reordered_channels
from tests.graphs import INT, assert_same_results, int8, kinds, rewritten, typed


@pytest.mark.parametrize("keeps", [(True, True), (True, False), (False, False)])
def test_two_dense_layers(g, keeps):
    hidden = g.dense(g.input(None, 3, 4), 16, keep_num_dims=keeps[0])
    y = g.dense(hidden, 5, keep_num_dims=keeps[1], fused_activation_function=1)
    assert g.ops_after(layers_in_a_row, y).count("FULLY_CONNECTED") == 1


def test_a_convolution_and_a_pointwise_one(g):
    y = g.conv(g.conv(g.input(1, 9, 9, 3), 8, stride_h=2, stride_w=2), 4, size=1, fused_activation_function=3)
    assert g.ops_after(layers_in_a_row, y) == ["CONV_2D"]


def test_an_expansion_and_a_convolution(g):
    y = g.conv(g.dense(g.input(1, 9, 9, 3), 12, keep_num_dims=True), 4, padding=Padding.VALID, dilation_h_factor=2)
    assert g.ops_after(layers_in_a_row, y) == ["CONV_2D"]


def test_a_bottleneck_stays(g):
    assert "more multiply-adds" in g.refusal(layers_in_a_row, g.dense(g.dense(g.input(1, 32), 2), 32))


def test_a_bias_does_not_reach_the_padding(g):
    assert "pads with zeros" in g.refusal(layers_in_a_row, g.conv(g.conv(g.input(1, 9, 9, 3), 12, size=1), 4))


def test_an_activation_keeps_layers_apart(g):
    y = g.dense(g.dense(g.input(1, 4), 16, fused_activation_function=1), 4)
    g.assert_stays(layers_in_a_row, y, unlike=lambda g: g.dense(g.dense(g.input(1, 4), 16), 4))


def test_half_precision_layers_stay(g):
    y = g.dense(g.fully_connected(g.input(1, 4), g.half_weights(16, 4), None), 4)
    assert "float32" in g.refusal(layers_in_a_row, y)


def test_a_layer_that_subtracts_readings_stays(g):
    differences = g.fully_connected(g.input(1, 3), [[1.0, -1.0, 0.0], [0.0, 1.0, -1.0]], None)
    assert "exact" in g.refusal(layers_in_a_row, g.dense(differences, 2))


def test_a_layer_that_centres_readings_stays(g):
    centred = g.fully_connected(g.input(1, 2), np.eye(2), [-1e5, -2e5])
    assert "cancel" in g.refusal(layers_in_a_row, g.dense(centred, 2))


@pytest.mark.parametrize(
    "layer",
    [
        lambda g: g.conv(g.input(1, 5, 5, 3), 4, fused_activation_function=1),
        lambda g: g.fully_connected(g.input(None, 6), g.half_weights(4, 6), None),
        lambda g: g.int8_conv(g.input(1, 5, 5, 3, like=int8()), 4, int8(0.1)),
    ],
)
def test_a_layer_reorders_its_own_channels(g, layer):
    y = layer(g)
    assert "GATHER" not in g.ops_after(reordered_channels, g.gather(y, [2, 0, 3, 1], axis=y.rank - 1))


def test_the_channels_of_groups_stay_in_their_order(g):
    y = g.conv_2d(g.input(1, 5, 5, 4), g.weights(4, 1, 1, 2), g.weights(4))
    assert "grouped" in g.refusal(reordered_channels, g.gather(y, [2, 0, 3, 1], axis=3))


def test_repeating_a_channel_is_no_reordering(g):
    def gathered(g, order):
        return g.gather(g.dense(g.input(1, 6), 3), order, axis=1)

    g.assert_stays(reordered_channels, gathered(g, [2, 2, 0]), unlike=lambda g: gathered(g, [2, 1, 0]))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_lookup_is_right_for_indices_out_of_range_too(g, dtype):
    hot = g.one_hot(g.input(2, 5, like=typed(dtype)), 6, 2.0, 0.0, axis=-1)
    before = g.file(g.dense(hot, 32, fused_activation_function=1))
    model, _ = rewritten(before, one_hot_lookup)
    assert kinds(model)[-5:] == ["MINIMUM", "MAXIMUM", "ADD", "GATHER", "RESHAPE"]
    limits = np.iinfo(dtype)
    indices = np.array([[limits.min, -2, -1, 0, 1], [4, 5, 6, 7, limits.max]], dtype)
    assert_same_results(before, tflite.write_bytes(model), [[indices]])


def test_indices_that_are_provably_in_range_are_looked_up_as_they_are(g):
    best = g.arg_max(g.input(3, 6), -1, like=INT, output_type=2)
    assert g.ops_after(one_hot_lookup, g.dense(g.one_hot(best, 6, 1.0, 0.0, axis=-1), 4)) == ["ARG_MAX", "GATHER"]


def test_a_small_product_is_quicker_than_guarding_a_lookup(g):
    assert "longer" in g.refusal(one_hot_lookup, g.dense(g.one_hot(g.input(3, like=INT), 6, 1.0, 0.0, axis=-1), 4))


def test_smoothed_labels_are_no_lookup(g):
    assert "not zero" in g.refusal(one_hot_lookup, g.dense(g.one_hot(g.input(3, like=INT), 6, 0.9, 0.02, axis=-1), 4))


def test_a_one_hot_along_the_rows_is_no_lookup(g):
    def layer(g, axis):
        return g.dense(g.one_hot(g.input(6, like=INT), 6, 1.0, 0.0, axis=axis), 32)

    g.assert_stays(one_hot_lookup, layer(g, 0), unlike=lambda g: layer(g, 1))
