import numpy as np
import pytest

from service.formats import tflite
from service.rules.simplify.repairs import scale_for_each_channel
from tests.graphs import random_inputs, rewritten, run


def depthwise(g, x, weights):
    return g.depthwise_conv_2d(x, weights, np.zeros(32))


def convolution(g, x, weights):
    return g.conv_2d(x, weights, np.zeros(32))


@pytest.mark.parametrize(("layer", "shape"), [(depthwise, (1, 3, 3, 32)), (convolution, (32, 3, 3, 8))])
def test_scale_for_each_channel(g, layer, shape):
    x, weights = g.input(1, 6, 6, 32), g.int8_weights(*shape)
    in_float = layer(g, x, g.constant(weights.quant.real(weights.data)))
    model, journal = rewritten(g.file(layer(g, x, weights), in_float), scale_for_each_channel)
    assert ["repaired" in warning for warning in journal.warnings] == [True]
    for xnnpack in (False, True):
        ((hybrid, wanted),) = run(tflite.write_bytes(model), [random_inputs(model, 0)], xnnpack)
        assert np.abs(hybrid - wanted).max() < 0.02 * np.abs(wanted).max()


def test_an_ordinary_convolution_takes_one_scale(g):
    g.assert_stays(
        scale_for_each_channel,
        convolution(g, g.input(1, 6, 6, 8), g.int8_weights(32, 3, 3, 8)),
        unlike=lambda g: convolution(g, g.input(1, 6, 6, 32), g.int8_weights(32, 3, 3, 8)),
    )
