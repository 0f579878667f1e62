import numpy as np
import pytest

from service.formats import tflite
from service.rules.schedule.aliasing import copy_before_overwrite
from service.rules.simplify.cleanup import no_op
from tests.graphs import kinds, rewritten, run


def residual(g, shared, factor=10.0):
    return g.add(g.reshape(g.mul(g.reshape(shared, [6]), factor), shared.shape), shared)


TWOS = {
    "in place": lambda g, x: residual(g, g.add(g.neg(x), 3.0)),
    "in place, with another shape": lambda g, x: residual(g, g.add(g.neg(x), [[[3.0]]])),
    "overwritten in another shape": lambda g, x: residual(g, g.add(g.neg(x), 3.0), [[10.0]]),
    "a view": lambda g, x: residual(g, g.reshape(g.abs(g.mul(x, 2.0)), [3, 2])),
}


@pytest.mark.parametrize("case", TWOS)
def test_copy_before_overwrite(g, case):
    before, ones = g.file(TWOS[case](g, g.input(2, 3))), [[np.ones((2, 3), np.float32)]]
    model, _ = rewritten(before, [no_op, copy_before_overwrite])
    assert kinds(model).count("SLICE") == 1
    assert set(run(before, ones)[0][0].flat) == {40}
    assert set(run(tflite.write_bytes(model), ones)[0][0].flat) == {22}


def test_a_tensor_with_memory_of_its_own_is_safe(g):
    g.assert_stays(
        copy_before_overwrite,
        residual(g, g.exp(g.input(2, 3))),
        unlike=lambda g: TWOS["in place"](g, g.input(2, 3)),
    )


def test_a_reader_that_must_come_first_is_safe(g):
    shared = g.add(g.neg(g.input(2, 3)), 3.0)
    g.assert_stays(
        copy_before_overwrite,
        g.exp(g.mul(g.reshape(shared, [6]), g.sum(shared, [0, 1]))),
        unlike=lambda g: TWOS["in place"](g, g.input(2, 3)),
    )
