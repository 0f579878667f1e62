import pytest

from service.rules.simplify.matmul import (
    adjoint_flag,
    broadcast_batch,
    constant_matmul,
    one_scale_for_a_product,
    product_takes_any_rows,
    sibling_products,
    transposed_product,
)


@pytest.mark.parametrize("adj_y", [False, True])
def test_constant_matmul(g, adj_y):
    assert g.ops_after(constant_matmul, g.batch_matmul(g.input(None, 3, 4), g.weights(1, 4, 4), adj_y=adj_y)) == [
        "FULLY_CONNECTED"
    ]


def test_a_matrix_for_each_batch(g):
    g.assert_stays(
        constant_matmul,
        g.batch_matmul(g.input(2, 3, 4), g.weights(2, 4, 4)),
        unlike=lambda g: g.batch_matmul(g.input(2, 3, 4), g.weights(1, 4, 4)),
    )


def test_adjoint_flag(g):
    assert g.ops_after(adjoint_flag, g.batch_matmul(g.input(2, 3, 4), g.transpose(g.input(2, 5, 4), [0, 2, 1]))) == [
        "BATCH_MATMUL"
    ]


def test_a_transpose_of_the_batch_is_no_adjoint(g):
    g.assert_stays(
        adjoint_flag,
        g.batch_matmul(g.input(2, 3, 4), g.transpose(g.input(4, 2, 5), [1, 0, 2])),
        unlike=lambda g: g.batch_matmul(g.input(2, 3, 4), g.transpose(g.input(2, 5, 4), [0, 2, 1])),
    )


def test_transposed_product(g):
    assert g.ops_after(
        transposed_product, g.transpose(g.batch_matmul(g.input(2, 3, 4), g.input(2, 4, 5)), [0, 2, 1])
    ) == ["BATCH_MATMUL"]


def test_a_product_whose_batch_moves(g):
    g.assert_stays(
        transposed_product,
        g.transpose(g.batch_matmul(g.input(2, 3, 4), g.input(2, 4, 5)), [1, 0, 2]),
        unlike=lambda g: g.transpose(g.batch_matmul(g.input(2, 3, 4), g.input(2, 4, 5)), [0, 2, 1]),
    )


def test_broadcast_batch(g):
    keys = g.reshape(g.broadcast_to(g.input(2, 1, 4, 5), [2, 3, 4, 5]), [6, 4, 5])
    assert "BROADCAST_TO" not in g.ops_after(broadcast_batch, g.batch_matmul(g.input(6, 7, 4), keys))


def test_repeated_rows_are_no_batch(g):
    g.assert_stays(
        broadcast_batch,
        g.batch_matmul(g.input(2, 3, 4), g.tile(g.input(2, 1, 5), [1, 4, 1])),
        unlike=lambda g: g.batch_matmul(g.input(2, 3, 4), g.tile(g.input(1, 4, 5), [2, 1, 1])),
    )


def test_one_scale_for_a_product(g):
    y = g.batch_matmul(g.mul(g.input(6, 2), 0.5), g.div(g.input(2, 6), 3.0))
    assert g.ops_after(one_scale_for_a_product, g.mul(y, 7.0)) == ["MUL", "BATCH_MATMUL"]


def test_a_scale_for_each_column_stays(g):
    g.assert_stays(
        one_scale_for_a_product,
        g.mul(g.batch_matmul(g.input(6, 2), g.input(2, 6)), g.weights(6)),
        unlike=lambda g: g.mul(g.batch_matmul(g.input(6, 2), g.input(2, 6)), 3.0),
    )


def test_product_takes_any_rows(g):
    y = g.reshape(g.dense(g.reshape(g.input(2, 3, 4), [6, 4]), 5), [2, 3, 5])
    assert g.ops_after(product_takes_any_rows, y) == ["FULLY_CONNECTED"]


def test_a_reshape_that_splits_the_units_stays(g):
    g.assert_stays(
        product_takes_any_rows,
        g.reshape(g.dense(g.input(2, 4), 6), [2, 2, 3]),
        unlike=lambda g: g.reshape(g.dense(g.input(2, 2, 4), 6), [2, 2, 6]),
    )


def test_sibling_products(g):
    x = g.input(2, 4)
    assert g.ops_after(sibling_products, *(g.dense(x, 3, bias=bias) for bias in (True, False, True))) == [
        "FULLY_CONNECTED",
        "SPLIT",
    ]


def test_unread_products_are_no_siblings(g):
    def products(g):
        x = g.input(2, 4)
        return [g.dense(x, 3) for _ in range(3)]

    g.assert_stays(sibling_products, products(g)[0], unlike=products)


def test_large_products_run_faster_apart(g):
    x = g.input(64, 4)
    assert "longer" in g.refusal(sibling_products, *(g.dense(x, 32) for _ in range(3)))
