import numpy as np

from service.formats import tflite
from service.rules.schedule.aliasing import copy_before_overwrite
from service.rules.simplify.cleanup import no_op
from tests.graphs import kinds, rewritten, run


def residual(g, shared):
    return g.add(g.reshape(g.mul(g.reshape(shared, [6]), 10.0), [2, 3]), shared)


def test_copy_before_overwrite(g):
    model, _ = rewritten(g.file(residual(g, g.add(g.neg(g.input(2, 3)), 3.0))), [no_op, copy_before_overwrite])
    assert kinds(model).count("SLICE") == 1
    ((result,),) = run(tflite.write_bytes(model), [[np.ones((2, 3), np.float32)]])
    assert result.tolist() == [[22] * 3] * 2


def test_a_tensor_with_memory_of_its_own_is_safe(g):
    g.assert_stays(
        copy_before_overwrite,
        residual(g, g.exp(g.input(2, 3))),
        unlike=lambda g: residual(g, g.add(g.neg(g.input(2, 3)), 3.0)),
    )
