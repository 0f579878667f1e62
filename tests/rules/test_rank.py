import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.ir.kinds import Kind
from service.rules.lower.rank import (
    axis_by_axis,
    explicit_broadcast,
    flat_batch,
    flat_rows,
    in_four_dimensions,
    transpose_by_blocks,
)
from tests.graphs import INT, GraphMaker, int8, kinds


def highest_rank(model):
    return max(value.rank for op in model.ops() if op.kind is not Kind.RESHAPE for value in op.outputs)


HIGH = {
    "broadcast": lambda g, x: g.sub(x, g.input(2, 3, 1, 1, 4)),
    "reduction": lambda g, x: g.mean(x, [1, 2, -1]),
    "softmax": lambda g, x: g.softmax(x),
    "slice": lambda g, x: g.slice(x, [0, 1, 0, 0, 0], [-1, 2, -1, -1, 3]),
    "concatenation": lambda g, x: g.concatenation(x, x, axis=2),
    "tile": lambda g, x: g.tile(x, [1, 1, 1, 2, 1]),
}


@pytest.mark.parametrize("case", HIGH)
def test_in_four_dimensions(g, case):
    assert highest_rank(g.after(in_four_dimensions, HIGH[case](g, g.input(2, 3, 2, 5, 4)))) <= 4


def test_a_low_rank_is_lifted(g):
    assert highest_rank(g.after(in_four_dimensions, g.add(g.input(2, 3), g.weights(2, 1)))) == 4


def test_alternating_axes_cannot_merge(g):
    g.assert_stays(
        in_four_dimensions,
        g.sum(g.input(2, 3, 2, 5, 4), [0, 2, 4]),
        unlike=lambda g: g.sum(g.input(2, 3, 2, 5, 4), [0, 1, 4]),
    )


ALTERNATING = {
    "reduction": lambda g, x: g.mean(x, [0, 2, 4]),
    "slice": lambda g, x: g.slice(x, [1, 0, 1, 0, 1], [1, -1, 1, -1, 2]),
    "pad": lambda g, x: g.padv2(x, [(1, 0), (0, 0), (0, 1), (0, 0), (1, 1)], 2.0),
    "tile": lambda g, x: g.tile(x, [2, 1, 2, 1, 2]),
}


@pytest.mark.parametrize("case", ALTERNATING)
def test_axis_by_axis(g, case):
    assert highest_rank(g.after(axis_by_axis, ALTERNATING[case](g, g.input(2, 3, 2, 5, 4)))) == 4


def test_a_quantized_mean_rounds_once(g):
    assert "round" in g.refusal(axis_by_axis, g.mean(g.input(2, 3, 4, like=int8()), [0, 2]))


@given(st.permutations(range(6)))
def test_transpose_by_blocks(order):
    g = GraphMaker()
    assert (
        highest_rank(
            g.after(transpose_by_blocks, g.exp(g.reshape(g.transpose(g.input(2, 3, 2, 2, 3, 2), order), [-1])))
        )
        <= 4
    )


def test_two_dynamic_axes_cannot_be_reshaped(g):
    assert "one dynamic" in g.refusal(transpose_by_blocks, g.transpose(g.input(None, 2, 3, None, 2), [3, 4, 1, 2, 0]))


def test_explicit_broadcast(g):
    assert g.ops_after(explicit_broadcast, g.sub(g.input(2, 1), g.weights(2, 3))) == ["BROADCAST_TO", "SUB"]


def test_one_number_needs_no_repeating(g):
    g.assert_stays(explicit_broadcast, g.sub(g.input(2, 3), 1.0), unlike=lambda g: g.sub(g.input(2, 3), g.input(3)))


def test_flat_rows(g):
    assert g.ops_after(flat_rows, g.fully_connected(g.input(2, 3, 2), g.weights(4, 6), None)) == [
        "RESHAPE",
        "FULLY_CONNECTED",
    ]


def test_rows_that_are_flat_already(g):
    g.assert_stays(flat_rows, g.dense(g.input(2, 6), 4), unlike=lambda g: g.dense(g.input(2, 1, 6), 4))


@pytest.mark.parametrize(
    ("left", "right", "repeats"), [((2, 2, 3), (2, 2, 1), False), ((2, 3), (), False), ((2, 1), (1, 3), True)]
)
def test_flat_batch(g, left, right, repeats):
    model = g.after(flat_batch, g.batch_matmul(g.input(*left, 4, 5), g.input(*right, 5, 2)))
    (product,) = (op for op in model.ops() if op.kind is Kind.BATCH_MATMUL)
    assert product.inputs[0].shape[:-2] == product.inputs[1].shape[:-2]
    assert ("BROADCAST_TO" in kinds(model)) == repeats


def test_a_constant_moves_to_the_right(g):
    assert (
        g.after(flat_batch, g.batch_matmul(g.weights(3, 4), g.input(2, 4, 5)))
        .graphs[0]
        .schedule()[0]
        .inputs[1]
        .is_weight
    )


def test_a_dynamic_batch_stays(g):
    g.assert_stays(
        flat_batch,
        g.batch_matmul(g.input(None, 4, 5), g.input(5, 2)),
        unlike=lambda g: g.batch_matmul(g.input(3, 4, 5), g.input(5, 2)),
    )


def test_a_mean_of_integers_is_not_taken_in_steps(g):
    assert "round" in g.refusal(axis_by_axis, g.mean(g.input(2, 3, 2, 4, like=INT), [0, 2]))


def test_rows_of_no_length_stay(g):
    y = g.dense(g.input(2, 3, 0), 4, keep_num_dims=True)
    g.assert_stays(flat_rows, y, unlike=lambda g: g.dense(g.input(2, 3, 5), 4, keep_num_dims=True))
