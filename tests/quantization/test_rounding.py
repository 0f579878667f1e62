"""The arithmetic behind the modes: rounding, ranges, sensitivities and the choice among offers."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from api_schemas import OptimizeOptions
from service.formats.tflite import ModelFile, read
from service.ir.releases import LATEST
from service.quantization import sensitivity
from service.quantization.calibration import Histogram
from service.quantization.compression import Feedback, Grid, rounded, scales_for
from service.quantization.costs import LayerCost
from service.quantization.precision import Device, Precision
from service.quantization.quantizer import Quantizer
from service.runtimes.runner import Runner
from service.search.knapsack import cheapest_within
from service.verify.harness import Harness
from tests.graphs import MEMORY_BYTES
from tests.quantization.models import layer, normal

GRIDS = [Grid(8), Grid(4), Grid(4, 32)]


def restored(matrix, grid, feedback=None, scales=None):
    scales = scales_for(matrix, grid, np.ones(matrix.shape[1], np.float32)) if scales is None else scales
    steps = rounded(matrix, scales, grid, feedback)
    assert grid.limits[0] <= steps.min() <= steps.max() <= grid.limits[1]
    return steps * np.repeat(scales, matrix.shape[1] // scales.shape[1], 1)


@given(st.sampled_from(GRIDS), st.integers(-6, 3), st.integers(0, 99))
def test_weights_of_any_size_come_back_within_their_bits(grid, exponent, seed):
    matrix = normal(5, 64, seed=seed) * np.float32(10.0**exponent)
    matrix[0] = 0
    error = np.linalg.norm(restored(matrix, grid) - matrix) / np.linalg.norm(matrix)
    assert error < (0.01 if grid.bits == 8 else 0.15)


@pytest.mark.parametrize("grid", GRIDS)
def test_error_feedback_lessens_the_error_on_fresh_inputs(grid):
    mixing, matrix = normal(96, 96) * np.geomspace(1, 0.01, 96, dtype=np.float32)[:, None], normal(40, 96, seed=1)
    seen, fresh = (normal(1000, 96, seed=seed) @ mixing for seed in (2, 3))
    plain, fed = (np.linalg.norm(fresh @ (restored(matrix, grid, f) - matrix).T) for f in (None, Feedback.of(seen)))
    assert fed < 0.6 * plain


def test_clipping_lessens_the_error_of_four_bits():
    matrix = normal(20, 512) ** 3
    unclipped = restored(matrix, Grid(4), scales=np.abs(matrix).max(1, keepdims=True) / 7)
    assert np.linalg.norm(restored(matrix, Grid(4)) - matrix) < 0.9 * np.linalg.norm(unclipped - matrix)


def test_a_rare_extreme_is_clipped_and_does_not_set_the_usual_size():
    histogram = Histogram()
    histogram.add(np.append(normal(900_000), np.float32(12)))
    histogram.add(np.zeros(900_000, np.float32))
    assert histogram.extremes[1] == 12
    assert 4 < histogram.clipped[1] < 10
    assert histogram.usual_size == pytest.approx(1, abs=0.05)


OFFERS = st.lists(st.tuples(st.integers(1, 100), st.integers(1, 100)), max_size=2).map(
    lambda pairs: [*(LayerCost(Precision.INT8, *pair) for pair in pairs), LayerCost(Precision.FLOAT, 101, 0)]
)


@given(st.lists(OFFERS, min_size=1, max_size=5), st.integers(0, 200))
def test_a_selection_is_within_its_error_and_within_one_layer_of_the_cheapest(menus, limit):
    chosen = cheapest_within(dict(enumerate(menus)), lambda each: each.bytes, lambda each: each.squared_error, limit)
    fitting = (each for each in product(*menus) if sum(offer.squared_error for offer in each) <= limit)
    least = min(sum(offer.bytes for offer in each) for each in fitting)
    assert sum(each.squared_error for each in chosen.values()) <= limit
    assert sum(offer.bytes for offer in chosen.values()) <= least + 100


def test_many_sensitivities_come_from_few_runs(g, saved, tmp_path):
    """The output is a sum of 60 branches, whose weights in it are known."""
    x, weights = g.input(64, 64), np.random.default_rng(0).uniform(1, 3, 60)
    total = g.add_n(*(g.mul(layer(g, x, 64), float(weight)) for weight in weights))
    path, runner = saved(g.file(total)), Runner(MEMORY_BYTES)
    harness = Harness.of(runner, ModelFile(read(path), path), tmp_path)
    quantizer = Quantizer(
        harness,
        OptimizeOptions(quantize="weights"),
        Device(lambda model: model, lambda op: None, (), True, False, LATEST, None),
    )
    gains = quantizer.gains(dict.fromkeys(quantizer.layers, Precision.WEIGHTS))
    assert len(runner.record) <= sensitivity.RUNS + 2
    assert np.corrcoef(list(gains.values()), weights**2)[0, 1] > 0.8
