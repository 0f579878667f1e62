import pytest

from service.ir.kinds import Kind
from service.ir.types import Activation, Padding
from service.rules.lower.kernels import (
    channel_scales_by_convolution,
    crop_afterwards,
    dense_as_convolution,
    depthwise_in_pieces,
    depthwise_of_one_channel,
    one_channel_by_depthwise,
    repeat_channels_first,
    separate_groups,
    taps_into_channels,
    upsample_by_depth,
)
from tests.graphs import FLOAT, int8, kinds, rewritten


def depthwise(g, x, *kernel, **options):
    return g.depthwise_conv_2d(x, g.weights(1, *kernel), g.weights(kernel[-1]), **options)


@pytest.mark.parametrize("kernel", [(7, 7), (1, 31), (6, 6)])
@pytest.mark.parametrize("padding", Padding)
def test_depthwise_in_pieces(g, kernel, padding):
    y = depthwise(g, g.input(1, 9, 33, 2), *kernel, 2, padding=padding, fused_activation_function=Activation.RELU)
    pieces = [op for op in g.after(depthwise_in_pieces, y).ops() if op.kind is Kind.DEPTHWISE_CONV_2D]
    assert max(piece.inputs[1].size for piece in pieces) <= 2 * 25


def test_a_stride_moves_same_padding(g):
    g.assert_stays(
        depthwise_in_pieces,
        depthwise(g, g.input(1, 9, 9, 2), 7, 7, 2, stride_h=2),
        unlike=lambda g: depthwise(g, g.input(1, 9, 9, 2), 7, 7, 2),
    )


def test_depthwise_of_one_channel(g):
    assert g.ops_after(depthwise_of_one_channel, depthwise(g, g.input(1, 5, 5, 1), 3, 3, 4, depth_multiplier=4)) == [
        "CONV_2D"
    ]


def test_two_channels_stay_apart(g):
    g.assert_stays(
        depthwise_of_one_channel,
        depthwise(g, g.input(1, 5, 5, 2), 3, 3, 4, depth_multiplier=2),
        unlike=lambda g: depthwise(g, g.input(1, 5, 5, 1), 3, 3, 2, depth_multiplier=2),
    )


@pytest.mark.parametrize("padding", Padding)
def test_taps_into_channels(g, padding):
    y = g.int8_conv(g.input(1, 12, 11, 1, like=int8(0.02, 9)), 16, int8(0.2), size=7, padding=padding, stride_h=2)
    assert g.ops_after(taps_into_channels, y) == ["CONV_2D"] * 2


def test_enough_channels_fill_the_kernel(g):
    g.assert_stays(
        taps_into_channels,
        g.int8_conv(g.input(1, 9, 9, 8, like=int8()), 16, int8(0.5)),
        unlike=lambda g: g.int8_conv(g.input(1, 9, 9, 1, like=int8()), 16, int8(0.5), size=7),
    )


def upsampled(g, taps):
    return g.transpose_conv(
        [1, 6, 8, 3], g.weights(3, taps, taps, 2), g.input(1, 3, 4, 2), g.weights(3), stride_h=2, stride_w=2
    )


@pytest.mark.parametrize("taps", [1, 2])
def test_upsample_by_depth(g, taps):
    assert g.ops_after(upsample_by_depth, upsampled(g, taps)) == ["CONV_2D", "DEPTH_TO_SPACE"]


def test_overlapping_windows(g):
    g.assert_stays(upsample_by_depth, upsampled(g, 3), unlike=lambda g: upsampled(g, 2))


def test_dense_as_convolution(g):
    y = g.fully_connected(
        g.input(2, 3, 6), g.dequantize(g.int8_weights(4, 6, axis=0), like=FLOAT), None, keep_num_dims=True
    )
    assert sorted(g.ops_after(dense_as_convolution, y)) == ["CONV_2D", "DEQUANTIZE", "RESHAPE", "RESHAPE"]


def test_float_weights_stay_dense(g):
    g.assert_stays(
        dense_as_convolution,
        g.dense(g.input(2, 6), 4),
        unlike=lambda g: g.fully_connected(g.input(2, 6), g.dequantize(g.int8_weights(4, 6), like=FLOAT), None),
    )


@pytest.mark.parametrize("taps", [3, 4, 5])
def test_crop_afterwards(g, taps):
    assert g.ops_after(crop_afterwards, upsampled(g, taps)) == ["TRANSPOSE_CONV", "SLICE"]


def test_windows_that_leave_gaps_have_nothing_to_crop(g):
    g.assert_stays(crop_afterwards, upsampled(g, 1), unlike=lambda g: upsampled(g, 3))


def test_repeat_channels_first(g):
    assert g.ops_after(repeat_channels_first, depthwise(g, g.input(1, 4, 4, 3), 1, 1, 6, depth_multiplier=2)) == [
        "GATHER",
        "DEPTHWISE_CONV_2D",
    ]


def test_channels_that_are_not_multiplied(g):
    g.assert_stays(
        repeat_channels_first,
        depthwise(g, g.input(1, 4, 4, 3), 1, 1, 3),
        unlike=lambda g: depthwise(g, g.input(1, 4, 4, 3), 1, 1, 6, depth_multiplier=2),
    )


def grouped(g):
    x, weights = g.input(1, 3, 3, 8, like=int8(0.04)), g.int8_weights(8, 1, 1, 4, axis=0)
    return g.conv_2d(x, weights, g.int_bias(x, weights, 8))


def test_separate_groups(g):
    assert g.ops_after(separate_groups, grouped(g)) == ["SLICE", "CONV_2D", "SLICE", "CONV_2D", "CONCATENATION"]


def test_one_group_stays(g):
    g.assert_stays(separate_groups, g.conv(g.input(1, 3, 3, 4), 2), unlike=grouped)


def per_channel_layer(g, like, axis=0):
    x, weights = g.input(2, 3, 8, like=like), g.int8_weights(6, 8, axis=axis)
    bias = g.int_bias(x, weights, 6) if like.quant else g.weights(6)
    return g.fully_connected(x, weights, bias, keep_num_dims=True, asymmetric_quantize_inputs=not like.quant)


@pytest.mark.parametrize("like", [int8(), FLOAT], ids=["integer", "hybrid"])
def test_channel_scales_by_convolution(g, like):
    assert "CONV_2D" in g.ops_after(channel_scales_by_convolution, per_channel_layer(g, like), runtime=(2, 9, 0))


def test_a_new_runtime_needs_no_convolution(g):
    model, _ = rewritten(g.file(per_channel_layer(g, int8())), channel_scales_by_convolution, runtime=(2, 11, 0))
    assert kinds(model) == ["FULLY_CONNECTED"]


def test_channel_scales_by_convolution_with_a_dynamic_batch(g):
    y = g.fully_connected(g.input(None, 8), g.int8_weights(6, 8, axis=0), g.weights(6), asymmetric_quantize_inputs=True)
    assert "CONV_2D" in g.ops_after(channel_scales_by_convolution, y, runtime=(2, 9, 0))


def test_one_channel_by_depthwise(g):
    y = g.conv(g.input(1, 9, 8, 16), 1, stride_h=2, dilation_w_factor=2, fused_activation_function=1)
    assert g.ops_after(one_channel_by_depthwise, y) == ["DEPTHWISE_CONV_2D", "CONV_2D"]


def test_a_convolution_with_two_channels_stays(g):
    x = g.input(1, 4, 4, 16)
    g.assert_stays(one_channel_by_depthwise, g.conv(x, 2), unlike=lambda g: g.conv(g.input(*x.shape), 1))
