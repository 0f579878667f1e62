"""Samples that hold something other than numbers."""

import numpy as np
import pytest

from service.errors import InvalidSamples


def named(value, name):
    value.name = name
    return value


def rows(width=6):
    return np.random.default_rng(0).standard_normal((16, 1, width))


@pytest.mark.parametrize("quantize", [None, "auto"])
@pytest.mark.parametrize(
    ("number", "what"), [(np.nan, "NaN"), (np.inf, "infinity"), (-1e300, "numbers too large for float32")]
)
def test_the_input_and_the_column_are_named(g, result_of, quantize, number, what):
    samples = rows()
    samples[5:, :, 3] = number
    with pytest.raises(InvalidSamples, match=f"input 'row' hold {what} in column 3, first in sample 5"):
        result_of(g.file(g.dense(named(g.input(1, 6), "row"), 4)), {"row": samples}, quantize=quantize)


def test_a_mask_may_hold_minus_infinity_unless_it_is_to_become_integers(g, result_of):
    scores = g.dense(named(g.input(1, 64), "row"), 6)
    model = g.file(g.softmax(g.add(scores, named(g.input(1, 6), "mask")), beta=1.0))
    samples = {"row": rows(64), "mask": np.tile([0, 0, 0, 0, -np.inf, -np.inf], (16, 1, 1))}
    assert 0 < result_of(model, samples, quantize="weights").quantization.measures[0].error < 0.05
    with pytest.raises(InvalidSamples, match=r"input 'mask' hold minus infinity.* columns 4, 5,"):
        result_of(model, samples, quantize="int8")


def test_complex_numbers_are_not_cut_to_real_ones(g, result_of):
    with pytest.raises(InvalidSamples, match="complex128"):
        result_of(g.file(g.dense(named(g.input(1, 6), "row"), 4)), {"row": rows() * 1j})
