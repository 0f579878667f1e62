"""The kernels that fail on an empty tensor, as `ir.empty` lists them and as LiteRT shows them."""

import numpy as np
import pytest

from service import sandbox
from service.ir.empty import newly_failing
from service.rules.simplify.layout import choose_layout
from tests.graphs import GraphMaker, run

OPS = {
    "reverse": lambda g, x: g.reverse_v2(x, [1]),
    "mirror_pad": lambda g, x: g.mirror_pad(x, [(0, 0), (1, 1), (0, 0)]),
    "gather_nd": lambda g, x: g.gather_nd(x, [[0]]),
    "softmax": lambda g, x: g.softmax(x),
    "log_softmax": lambda g, x: g.log_softmax(x),
    "cumsum": lambda g, x: g.cumsum(x, 1),
    "tile": lambda g, x: g.tile(x, [1, 2, 1]),
}


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("name", OPS)
def test_the_list_agrees_with_litert(name, axis):
    g = GraphMaker()
    y = OPS[name](g, g.input(*(None if at == axis else 4 for at in range(3))))
    feeds = [[np.ones([size if at == axis else 4 for at in range(3)], np.float32)] for size in (4, 0)]
    fails = any(isinstance(run(g.file(y), feeds, xnnpack), sandbox.Failed) for xnnpack in (False, True))
    assert (newly_failing([y.producer]) is not None) == fails


def test_no_layout_puts_a_dynamic_axis_behind_a_reversed_one():
    def reversed_columns(g, count):
        return g.transpose(g.reverse_v2(g.transpose(g.input(2, count), [1, 0]), [1]), [1, 0])

    g = GraphMaker()
    assert "size is 0" in g.refusal(choose_layout, reversed_columns(g, None))
    g = GraphMaker()
    assert g.ops_after(choose_layout, reversed_columns(g, 3)) == ["REVERSE_V2"]
