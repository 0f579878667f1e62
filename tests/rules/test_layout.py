import pytest

from service.rules.simplify.layout import choose_layout, choose_shape

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
BLIND_OPS = {
    "MUL": lambda g, x: g.mul(x, g.weights(4, 1, 1)),
    "PAD": lambda g, x: g.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)]),
    "STRIDED_SLICE": lambda g, x: g.slice(x, [0, 1, 0, 2], [-1, 2, -1, 3]),
    "CONCATENATION": lambda g, x: g.concatenation(x, x, axis=-3),
    "MEAN": lambda g, x: g.mean(x, [-1], keep_dims=True),
}


@pytest.mark.parametrize("kind", BLIND_OPS)
def test_choose_layout(g, kind):
    y = g.transpose(BLIND_OPS[kind](g, g.transpose(g.exp(g.input(None, 5, 6, 4)), TO_NCHW)), TO_NHWC)
    assert g.ops_after(choose_layout, y) == ["EXP", kind]


def test_one_transpose_of_a_sum_beats_two_of_its_terms(g):
    y = g.add(g.transpose(g.input(3, 4), [1, 0]), g.transpose(g.input(3, 4), [1, 0]))
    assert g.ops_after(choose_layout, y) == ["ADD", "TRANSPOSE"]


def test_a_softmax_needs_its_axis_last(g):
    g.assert_stays(
        choose_layout,
        g.transpose(g.softmax(g.transpose(g.input(3, 4), [1, 0])), [1, 0]),
        unlike=lambda g: g.transpose(g.tanh(g.transpose(g.input(3, 4), [1, 0])), [1, 0]),
    )


def test_a_tensor_and_its_transpose_in_one_op_settle(g):
    x = g.input(3, 3)
    g.assert_stays(
        choose_layout,
        g.sum(g.sub(x, g.transpose(x, [1, 0])), [0]),
        unlike=lambda g: g.sum(g.sub(g.transpose(x := g.input(3, 3), [1, 0]), g.transpose(x, [1, 0])), [0]),
    )


def test_choose_shape(g):
    rows = g.reshape(g.exp(g.input(2, 3, 4)), [6, 4])
    assert g.ops_after(choose_shape, g.reshape(g.tanh(g.dense(rows, 5)), [2, 3, 5])) == [
        "EXP",
        "FULLY_CONNECTED",
        "TANH",
    ]


def test_a_reduction_of_half_an_axis_needs_its_reshape(g):
    g.assert_stays(
        choose_shape,
        g.sum(g.reshape(g.input(2, 6), [2, 3, 2]), [2]),
        unlike=lambda g: g.sum(g.reshape(g.input(2, 6), [2, 3, 2]), [1, 2]),
    )
