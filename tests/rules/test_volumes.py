import pytest

from service.ir.types import Padding
from service.rules.lower.volumes import frames_into_channels


def convolved(g, x, weights, bias=True, stride=(1, 1, 1), dilation=(1, 1, 1), **options):
    for letter, step, gap in zip("dhw", stride, dilation, strict=True):
        options |= {f"stride_{letter}": step, f"dilation_{letter}_factor": gap}
    return g.conv_3d(x, weights, g.weights(weights.shape[-1]) if bias else None, **options)


@pytest.mark.parametrize("padding", Padding)
@pytest.mark.parametrize(
    ("taps", "stride", "dilation"),
    [
        ((3, 3, 3), (1, 1, 1), (1, 1, 1)),
        ((2, 1, 3), (2, 1, 2), (1, 1, 1)),
        ((3, 2, 1), (1, 1, 1), (2, 3, 1)),
        ((4, 1, 1), (3, 2, 2), (1, 1, 1)),
        ((1, 3, 3), (3, 1, 1), (1, 1, 1)),
    ],
)
def test_one_convolution_in_two_dimensions(g, taps, stride, dilation, padding):
    x, weights = g.input(None, 8, 5, 6, 2), g.weights(*taps, 2, 3)
    ops = g.ops_after(frames_into_channels, convolved(g, x, weights, True, stride, dilation, padding=padding))
    assert ops.count("CONV_2D") == 1
    assert "CONV_3D" not in ops


def test_half_precision_weights_without_a_bias(g):
    y = convolved(g, g.input(1, 4, 5, 6, 2), g.half_weights(1, 3, 3, 2, 3), False, fused_activation_function=1)
    assert set(g.ops_after(frames_into_channels, y)) == {"CONV_2D", "DEQUANTIZE", "RESHAPE"}


def test_a_dynamic_number_of_frames_stays(g):
    y = convolved(g, g.input(1, None, 5, 6, 2), g.weights(3, 3, 3, 2, 3))
    assert "shape=" in g.refusal(frames_into_channels, y)
