import numpy as np
import pytest

from service.ir.kinds import Kind
from service.rules.lower.gather import (
    flat_gather,
    gather_as_lookup,
    gather_as_movement,
    gather_as_slice,
    gather_from_numbers,
    lookup_as_product,
    movement_by_gather,
)
from tests.graphs import INT, rewritten


def test_gather_as_slice(g):
    assert g.ops_after(gather_as_slice, g.gather(g.input(None, 7), [1, 3, 5], axis=-1)) == ["STRIDED_SLICE"]


def test_uneven_indices_are_no_slice(g):
    g.assert_stays(gather_as_slice, g.gather(g.input(7), [1, 2, 5]), unlike=lambda g: g.gather(g.input(7), [1, 3, 5]))


def test_gather_as_movement(g):
    assert g.ops_after(gather_as_movement, g.gather(g.input(2, 6), [0, 3, 1, 4, 2, 5], axis=1)) == [
        "RESHAPE",
        "TRANSPOSE",
        "RESHAPE",
    ]


def test_another_order_is_no_shuffle(g):
    g.assert_stays(
        gather_as_movement,
        g.gather(g.input(6), [0, 3, 1, 4, 5, 2]),
        unlike=lambda g: g.gather(g.input(6), [0, 3, 1, 4, 2, 5]),
    )


GATHERS = {
    "n-D indices": lambda g: g.gather(g.input(3, 4, 5), g.input(2, 2, like=INT), axis=1),
    "rank 5": lambda g: g.gather(g.input(2, 3, 4, 2, 2), g.input(3, like=INT), axis=2),
    "batches": lambda g: g.gather(g.input(3, 4, 5), g.input(3, 2, like=INT), axis=1, batch_dims=1),
    "points": lambda g: g.gather_nd(g.input(3, 4, 5), g.input(2, 6, 2, like=INT)),
}


@pytest.mark.parametrize("case", GATHERS)
def test_flat_gather(g, case):
    (op,) = (op for op in g.after(flat_gather, GATHERS[case](g)).ops() if "GATHER" in op.kind.name)
    assert (op.kind, op.inputs[1].rank, op.options["batch_dims"]) == (Kind.GATHER, 1, 0)


def test_strides_need_fixed_sizes(g):
    g.assert_stays(
        flat_gather,
        g.gather_nd(g.input(3, None), g.input(2, 2, like=INT)),
        unlike=lambda g: g.gather_nd(g.input(3, 4), g.input(2, 2, like=INT)),
    )


def test_movement_by_gather(g):
    y = g.mirror_pad(g.reverse_v2(g.input(3, 4), [1]), [(1, 2), (0, 0)], mode=1)
    assert g.ops_after(movement_by_gather, g.strided_slice(y, [0, 3], [6, 0], [1, -2])) == ["GATHER"] * 3


def test_a_slice_stays_where_gathers_are_rejected_too(g):
    def rejects(op):
        return "it moves nothing" if op.kind in (Kind.SLICE, Kind.GATHER) else None

    model, _ = rewritten(g.file(g.slice(g.input(6, 8), [0, 0], [1, 8])), [movement_by_gather], rejects=rejects)
    assert not model.edited


def test_indices_need_fixed_sizes(g):
    g.assert_stays(movement_by_gather, g.reverse_v2(g.input(None), [0]), unlike=lambda g: g.reverse_v2(g.input(3), [0]))


def test_lookup_as_product(g):
    rows = g.arg_max(g.input(2, 5, 7), 2, like=INT, output_type=2)
    assert "GATHER" not in g.ops_after(lookup_as_product, g.gather(g.weights(7, 2, 3), rows))


def test_an_infinite_entry_would_spoil_every_row(g):
    assert "NaN" in g.refusal(lookup_as_product, g.gather([[1.0], [-1e9]], g.input(3, like=INT)))


def test_gather_as_lookup(g):
    assert "EMBEDDING_LOOKUP" in g.ops_after(gather_as_lookup, g.gather(g.weights(7, 2, 3), g.input(2, 5, like=INT)))


def test_a_lookup_takes_no_columns(g):
    g.assert_stays(
        gather_as_lookup,
        g.gather(g.weights(7, 3), g.input(5, like=INT), axis=1),
        unlike=lambda g: g.gather(g.weights(7, 3), g.input(5, like=INT)),
    )


@pytest.mark.parametrize("rule", [flat_gather, movement_by_gather])
def test_an_empty_tensor_gets_no_gather(g, rule):
    def both(g, rows):
        x = g.input(rows, 3, 2)
        return g.gather(x, g.input(rows, 2, like=INT), axis=1, batch_dims=1), g.mirror_pad(x, [[1, 0], [1, 0], [0, 0]])

    g.assert_stays(rule, *both(g, 0), unlike=lambda g: both(g, 2))


@pytest.mark.parametrize("table", [np.tri(4, dtype=bool), np.arange(-8, 8).reshape(4, 4) * 1000])
def test_gather_from_numbers(g, table):
    model = g.after(gather_from_numbers, g.gather(table, g.input(3, like=INT)))
    assert {op.input.dtype.label for op in model.ops() if op.kind.name == "GATHER"} <= {"int8", "float32"}


def test_integers_that_a_float_would_round_are_gathered_as_they_are(g):
    assert "cannot hold" in g.refusal(gather_from_numbers, g.gather([0, 1, 2**24 + 1], g.input(3, like=INT)))
