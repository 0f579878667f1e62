import numpy as np
import pytest

from service.ir.types import DType
from service.rules.lower.scatter import scatter_by_concatenation, scatter_by_product
from tests.graphs import INT, typed


def scattered(g, places, shape):
    places = g.constant(places)
    updates = g.input(*places.shape[:-1], *shape[places.shape[-1] :])
    return g.scatter_nd(places, updates, shape, like=typed("float32", *shape))


@pytest.mark.parametrize(
    ("places", "shape", "gathers"),
    [
        ([[1], [2], [5]], [7, 3], False),
        ([[2], [0], [1]], [3], False),
        ([[[0, 1], [2, 2]]], [3, 4, 2], False),
        (np.arange(0, 40, 4)[:, None], [40, 2], True),
    ],
)
def test_scatter_by_concatenation(g, places, shape, gathers):
    kinds = g.ops_after(scatter_by_concatenation, scattered(g, places, shape))
    assert ("SCATTER_ND" in kinds, "GATHER" in kinds) == (False, gathers)


def test_updates_to_one_place_add_up(g):
    assert "one place" in g.refusal(scatter_by_concatenation, scattered(g, [[1], [1]], [4, 3]))


@pytest.mark.parametrize("depth", [1, 2])
def test_scatter_by_product(g, depth):
    places = g.arg_max(g.input(9, depth, 3), 2, like=INT, output_type=DType.INT32)
    assert "SCATTER_ND" not in g.ops_after(scatter_by_product, scattered(g, places, [3, 4, 2]))


def test_more_places_than_fp16_tells_apart(g):
    assert "fp16" in g.refusal(scatter_by_product, scattered(g, g.input(4, 1, like=INT), [3000]))
