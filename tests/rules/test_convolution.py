import pytest

from service.ir.types import Padding
from service.rules.simplify.convolution import dilated_convolution, pad_into_same
from tests.graphs import int8

VALID = {"padding": Padding.VALID}
STRIDED = {"stride_h": 2, "stride_w": 2, **VALID}


def padded(g, x, before=1, after=1):
    return g.pad(x, [[0, 0], [before, after], [before, after], [0, 0]])


def test_pad_into_same(g):
    features = g.conv(g.input(1, None, None, 3), 3, stride_h=2, stride_w=2)
    assert g.ops_after(pad_into_same, g.conv(padded(g, features), 2, **VALID)) == ["CONV_2D", "CONV_2D"]


def test_only_the_padded_image_is_never_empty(g):
    assert "size is 0" in g.refusal(pad_into_same, g.conv(padded(g, g.input(1, None, 4, 3)), 2, **VALID))


def test_a_quantized_pad_adds_the_zero_point(g):
    y = g.int8_conv(padded(g, g.input(1, 6, 6, 3, like=int8(0.02, 20)), 0, 1), 2, int8(), **STRIDED)
    assert g.ops_after(pad_into_same, y) == ["CONV_2D"]


def test_same_pads_an_even_size_on_one_side(g):
    assert "elsewhere" in g.refusal(pad_into_same, g.conv(padded(g, g.input(1, 6, 6, 3)), 2, **STRIDED))


def test_zeros_cannot_win_a_max_pool_after_a_relu(g):
    y = g.max_pool_2d(padded(g, g.relu(g.input(1, 4, 4, 2))), **VALID)
    assert g.ops_after(pad_into_same, y) == ["RELU", "MAX_POOL_2D"]


def test_zeros_can_win_any_other_max_pool(g):
    assert "change the result" in g.refusal(pad_into_same, g.max_pool_2d(padded(g, g.input(1, 4, 4, 2)), **VALID))


def spelled_out(g, paddings, crops, **options):
    blocks = g.space_to_batch_nd(g.input(1, 7, 7, 3), [2, 2], [paddings] * 2)
    return g.batch_to_space_nd(g.conv(blocks, 2, **options), [2, 2], [crops] * 2)


def test_dilated_convolution(g):
    y = spelled_out(g, [2, 3], [0, 1], **VALID)
    assert g.ops_after([dilated_convolution, pad_into_same], y) == ["CONV_2D"]


@pytest.mark.parametrize("unit_axis", [1, 2])
def test_dilated_convolution_in_one_dimension(g, unit_axis):
    blocks = g.expand_dims(g.space_to_batch_nd(g.input(1, 12, 3), [4], [[4, 0]]), unit_axis)
    filters = g.weights(2, unit_axis, 3 - unit_axis, 3)
    y = g.squeeze(g.conv_2d(blocks, filters, g.weights(2), **VALID), squeeze_dims=(unit_axis,))
    after = g.ops_after(dilated_convolution, g.batch_to_space_nd(y, [4], [[0, 0]]))
    assert after == ["RESHAPE", "PAD", "CONV_2D", "RESHAPE"]


def test_a_convolution_that_pads_each_block(g):
    assert "of its own" in g.refusal(dilated_convolution, spelled_out(g, [0, 1], [0, 1]))
