from collections import Counter

import numpy as np
import pytest

from service.formats import tflite
from tests.graphs import random_inputs
from tests.random_graphs import random_model
from tests.soundness import SOUND, channel_difference, difference, verdict


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_graphs_keep_their_results_and_settle(first, tmp_path):
    fired = Counter()
    assert {
        seed: found for seed in range(first, first + 50) if (found := verdict(seed, tmp_path, fired)) != SOUND
    } == {}
    assert len(fired) > 15


def test_the_same_seed_gives_the_same_graph():
    assert random_model(7) == random_model(7) != random_model(8)


def test_the_comparison_sees_a_small_error(g, saved):
    x = g.input(4)
    right, wrong = saved(g.file(g.mul(x, 2.0)), "right"), saved(g.file(g.mul(x, 2.002)), "wrong")
    assert "is off" in difference(right, wrong, [random_inputs(tflite.read(right), 0)])


def test_the_comparison_by_channel_sees_an_error_beside_a_large_channel(g, saved):
    x = g.input(4, 2)
    right, wrong = saved(g.file(g.mul(x, [1e6, 1.0])), "right"), saved(g.file(g.mul(x, [1e6, 1.01])), "wrong")
    feeds = [[np.float32(g.random.standard_normal((4, 2)))]]
    assert difference(right, wrong, feeds) is None
    assert "channel 1 is off" in channel_difference(right, wrong, feeds)
