import math

import numpy as np
import pytest

from service.rules.lower.flex import (
    flex_arithmetic,
    flex_band,
    flex_function,
    flex_gelu,
    flex_movement,
    flex_roll,
    flex_scatter,
)
from tests import flex
from tests.flex import flex_op
from tests.graphs import INT, typed

_CASES = {
    flex_arithmetic: flex.ARITHMETIC,
    flex_movement: flex.MOVEMENT,
    flex_roll: flex.ROLL,
    flex_function: flex.FUNCTIONS,
    flex_band: flex.BAND,
    flex_scatter: flex.SCATTER,
}


@pytest.mark.parametrize(
    ("rule", "case"), [pytest.param(rule, case, id=case.name) for rule, cases in _CASES.items() for case in cases]
)
def test_a_flex_op_becomes_builtin_ops(rule, case):
    flex.assert_translated(rule, case)


@pytest.mark.parametrize(("rule", "name"), [(flex_arithmetic, "Mul"), (flex_function, "Erf")])
def test_doubles_stay(g, rule, name):
    x = g.input(3, like=typed("float64"))
    assert "float64" in g.refusal(rule, flex_op(g, name, [x, x][: 1 + (name == "Mul")], x))


def test_a_computed_axis(g):
    x = g.input(2, 3)
    assert "computed" in g.refusal(flex_movement, flex_op(g, "ConcatV2", [x, x, g.input(like=INT)], x))


def test_a_dynamic_axis_does_not_roll(g):
    x = g.input(None, 3)
    assert "dynamic" in g.refusal(flex_roll, flex_op(g, "Roll", [x, 1, 0], x))


def test_a_band_whose_mask_is_too_large(g):
    x = g.input(200, 200)
    assert "bytes" in g.refusal(flex_band, flex_op(g, "MatrixBandPart", [x, -1, 0], x), lowering_bytes=4096)


def test_an_update_out_of_range(g):
    x = g.input(4)
    assert "range" in g.refusal(flex_scatter, flex_op(g, "TensorScatterUpdate", [x, [[4]], g.input(1)], x))


def gelu(g, divisor):
    x = g.input(4, 9)
    return g.mul(g.mul(x, 0.5), g.add(flex_op(g, "Erf", [g.div(x, divisor)], x), 1.0))


def test_flex_gelu(g):
    x = np.linspace(-5, 5, 36, dtype=np.float32).reshape(4, 9)
    expected = x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    assert "GELU" in flex.translated(flex_gelu, g.file(gelu(g, math.sqrt(2))), [x], expected)


def test_another_scale_is_no_gelu(g):
    g.assert_stays(flex_gelu, gelu(g, 1.4), unlike=lambda g: gelu(g, math.sqrt(2)))
