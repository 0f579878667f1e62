import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from service.ir.graph import Value
from service.ir.types import DType, Quant
from service.verify.metrics.measure import Band, Gauge

FLOAT = Gauge(Value(DType.FLOAT32), Band.usual(quantized=False))
HYBRID = Gauge(Value(DType.FLOAT32), Band.usual(quantized=True))
INT8 = Gauge(Value(DType.INT8, quant=Quant.of(0.1)), Band.usual(quantized=True))
seeds, axes = st.integers(0, 1000), st.integers(0, 2)


def channels(seed, axis, decades):
    """Three axes, along one of which the numbers' sizes differ by up to so many powers of ten."""
    random = np.random.default_rng(seed)
    sizes = 10 ** random.uniform(0, decades, 6)
    return np.moveaxis((random.standard_normal((5, 7, 6)) * sizes).astype(np.float32), -1, axis), sizes


def zeroed(array, axis, channel):
    array = array.copy()
    np.moveaxis(array, axis, 0)[channel] = 0
    return array


@given(seeds, axes)
def test_a_zeroed_channel_shows_beside_far_larger_ones(seed, axis):
    want, sizes = channels(seed, axis, 4)
    assert FLOAT.error(want, zeroed(want, axis, sizes.argmin())) > 20 * FLOAT.band.tolerance


@given(seeds, axes)
def test_rounding_at_the_size_of_the_largest_number_passes(seed, axis):
    want, _ = channels(seed, axis, 4)
    assert FLOAT.error(want, want + 4 * np.spacing(np.abs(want).max())) < FLOAT.band.tolerance


@given(seeds, st.sampled_from([-1e4, -1e9, -3.4e38, -np.inf]), st.floats(0.01, 0.9))
def test_a_mask_hides_nothing(seed, sentinel, share):
    want, _ = channels(seed, 0, 0)
    masked = np.random.default_rng(seed).random(want.shape) < share
    got = want * np.float32(1.2)
    want[masked] = got[masked] = sentinel
    assert min(FLOAT.error(want, got), HYBRID.error(want, got)) > 0.1


@given(seeds)
def test_one_of_many_quantized_channels_shows_and_one_step_does_not(seed):
    want = np.random.default_rng(seed).integers(-100, 100, (20, 2000), np.int8)
    assert INT8.error(want, zeroed(want, 1, 3)) > 0.5
    assert INT8.error(want, want + np.int8(1)) == 0


def test_parts_are_followed_through_movement(g):
    joined = g.concatenation(g.input(2, 3), g.input(2, 1), axis=1)
    gauge = Gauge(g.neg(g.reshape(g.transpose(joined, [1, 0]), [8])), FLOAT.band)
    want = np.array([600] * 6 + [0.01] * 2, np.float32)
    assert gauge.error(want, zeroed(want, 0, 7)) > 0.9 > 0.001 > FLOAT.error(want, zeroed(want, 0, 7))
