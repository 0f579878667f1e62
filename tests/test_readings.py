"""Whole models whose real inputs lie far from zero, optimized with the check off."""

import numpy as np
import pytest

from api_schemas import OptimizeOptions
from service.formats import tflite
from service.ir.types import Activation
from service.optimize import optimize
from tests.graphs import kinds, run


@pytest.fixture
def optimized(g, saved, tmp_path):
    def make(output, target="cpu"):
        optimize(saved(g.file(output)), tmp_path / "result.tflite", OptimizeOptions(target=target, verify=False))
        return (tmp_path / "result.tflite").read_bytes()

    return make


def assert_gives(model, readings, expected):
    for xnnpack in (False, True):
        ((result,),) = run(model, [[np.float32(readings)]], xnnpack)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("mean", "spread", "scale"),
    [
        ([35, 70, 1.7, 80, 120], [12, 15, 0.1, 0, 20], [1 / 12, 1 / 15, 10, 1e7, 1 / 20]),
        ([48.8566, 2.3522, 35, 3], [1e-3, 1e-3, 4, 1], [1000, 1000, 0.25, 1]),
    ],
    ids=["a constant column", "coordinates"],
)
def test_a_normalization_before_two_layers(g, optimized, mean, spread, scale, target):
    mean, first, second = np.float32(mean), g.weights(12, len(mean)), g.weights(2, 12)
    normalized = g.mul(g.sub(g.input(8, len(mean)), mean), np.float32(scale))
    hidden = g.fully_connected(normalized, first, None, fused_activation_function=Activation.RELU)
    readings = np.float32(g.random.normal(mean, spread, (8, len(mean))))
    expected = np.maximum((readings.astype(float) - mean) * scale @ first.data.T, 0) @ second.data.T
    assert_gives(optimized(g.fully_connected(hidden, second, None), target), readings, expected)


def test_a_missing_value_is_still_replaced(g, optimized):
    x = g.input(4)
    y = g.select_v2(g.less(g.abs(g.add(x, 999.0)), 0.5), 0.0, x)
    assert_gives(optimized(y), [4.5, -999, -998, 20], [4.5, 0, -998, 20])


def test_a_distant_bump_stays(g, optimized):
    x = g.input(4)
    y = g.add(g.relu(x), g.relu(g.sub(25.0, g.abs(g.sub(x, 60.0)))))
    assert_gives(optimized(y), [-5, 30, 60, 75], [0, 30, 85, 85])


@pytest.mark.parametrize(
    ("mean", "deviation"),
    [(127.5, 127.5), ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])],
    ids=["to one either side of zero", "ImageNet"],
)
def test_an_image_normalization_still_folds(g, optimized, mean, deviation):
    weights = g.weights(4, 3, 3, 3).data / 5
    model = optimized(g.conv_2d(g.div(g.sub(g.input(1, 3, 3, 3), mean), deviation), weights, np.zeros(4), padding=1))
    assert kinds(tflite.read_bytes(model)) == ["CONV_2D"]
    image = g.random.integers(0, 256, (1, 3, 3, 3))
    assert_gives(model, image, (weights * (image - mean) / deviation).sum((1, 2, 3)).reshape(1, 1, 1, 4))
