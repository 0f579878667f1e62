import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.analysis.minimal_filtering import minimal_filtering
from service.formats import tflite
from service.ir.types import Activation, Padding
from service.rules.lower.winograd import winograd_convolution
from tests.graphs import assert_same_results, int8, rewritten


@given(st.integers(2, 6), st.integers(1, 7), st.integers(1, 3))
def test_minimal_filtering_is_a_correlation_from_fewer_products(outputs, taps, stride):
    found, random = minimal_filtering(outputs, taps, stride), np.random.default_rng(0)
    if found is not None:
        signal, weights = random.standard_normal((outputs - 1) * stride + taps), random.standard_normal(taps)
        tile = found.combine @ ((found.filters @ weights) * (found.gather @ signal))
        np.testing.assert_allclose(tile, np.correlate(signal, weights)[::stride], atol=1e-9)
        assert found.products < outputs * taps
    assert found is not None or (outputs, taps, stride) not in [(2, 3, 1), (4, 3, 1), (6, 3, 1), (4, 3, 2)]


@pytest.mark.parametrize("padding", list(Padding))
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("setting", ["2x1", "4x1", "6x1", "2x2", "4x2", "4x4"])
def test_tiles_of_every_size_with_rows_and_columns_left_over(g, setting, stride, padding):
    options = {"stride_h": stride, "stride_w": stride, "padding": padding, "fused_activation_function": Activation.RELU}
    y = g.conv(g.input(2, 16, 11, 16), 17, **options)
    ops = g.ops_after(winograd_convolution, y, setting=setting)
    assert ("FULLY_CONNECTED" in ops) == (not setting.endswith("x1"))


@pytest.mark.parametrize("setting", ["1x2", "1x4"])
def test_a_filter_of_one_row_and_a_dynamic_batch(g, setting):
    y = g.conv_2d(g.input(None, 3, 21, 16), g.weights(16, 1, 5, 16), g.weights(16), stride_h=2)
    assert "CONV_2D" not in g.ops_after(winograd_convolution, y, setting=setting)


def test_a_batch_of_one_can_still_be_resized(g):
    before = g.file(g.conv(g.input(1, 7, 7, 16), 16))
    after = tflite.write_bytes(rewritten(before, winograd_convolution, setting="2x2")[0])
    assert after != before
    assert_same_results(before, after, [[np.float32(g.random.standard_normal((3, 7, 7, 16)))]])


@pytest.mark.parametrize(("channels", "size", "reason"), [(3, 3, "too few channels"), (16, 1, "save no products")])
def test_where_it_cannot_pay(g, channels, size, reason):
    assert reason in g.refusal(winograd_convolution, g.conv(g.input(1, 8, 8, channels), 16, size), setting="2x2")


@pytest.mark.parametrize(
    "layer",
    [
        lambda g: g.conv(g.input(1, 8, 8, 16), 16, dilation_h_factor=2),
        lambda g: g.conv_2d(g.input(1, 8, 8, 32), g.weights(16, 3, 3, 16), g.weights(16)),
        lambda g: g.conv(g.input(1, None, 8, 16), 16),
        lambda g: g.int8_conv(g.input(1, 8, 8, 16, like=int8()), 16, int8()),
    ],
    ids=["dilated", "grouped", "dynamic height", "int8"],
)
def test_other_convolutions_stay(g, layer):
    g.assert_stays(winograd_convolution, layer(g), unlike=lambda g: g.conv(g.input(1, 8, 8, 16), 16), setting="2x2")
