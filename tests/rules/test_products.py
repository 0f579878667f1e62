import pytest

from service.rules.lower.products import (
    batch_of_one,
    constant_batch_as_layer,
    explicit_transpose,
    merged_products,
    weights_on_the_left,
)


def test_explicit_transpose(g):
    y = g.batch_matmul(g.input(2, 4, 3), g.input(2, 5, 4), adj_x=True, adj_y=True)
    assert g.ops_after(explicit_transpose, y) == ["TRANSPOSE", "TRANSPOSE", "BATCH_MATMUL"]


def test_a_product_without_flags_stays(g):
    y = g.batch_matmul(g.input(3, 3), g.input(3, 3))
    g.assert_stays(explicit_transpose, y, unlike=lambda g: g.batch_matmul(g.input(3, 3), g.input(3, 3), adj_y=True))


def test_batch_of_one(g):
    y = g.batch_matmul(g.input(3, 4), g.input(4, 5))
    assert g.ops_after(batch_of_one, y) == ["RESHAPE", "RESHAPE", "BATCH_MATMUL", "RESHAPE"]


def test_a_constant_matrix_gets_no_batch(g):
    y = g.batch_matmul(g.input(3, 4), g.weights(4, 5))
    g.assert_stays(batch_of_one, y, unlike=lambda g: g.batch_matmul(g.input(3, 4), g.input(4, 5)))


@pytest.mark.parametrize("is_left", [False, True])
@pytest.mark.parametrize(
    ("batch", "constant_batch", "adjoint", "layer"),
    [
        ((2,), (2,), False, "CONV_2D"),
        ((2, 3), (3,), True, "CONV_2D"),
        ((2, 1, 3), (1, 2, 3), False, "CONV_2D"),
        ((), (2,), True, "FULLY_CONNECTED"),
        ((2, 1), (3,), False, "FULLY_CONNECTED"),
    ],
)
def test_constant_batch_as_layer(g, batch, constant_batch, adjoint, layer, is_left):
    left, right = ((5, 4), (6, 5)) if adjoint else ((4, 5), (5, 6))
    if is_left:
        operands = g.weights(*constant_batch, *left), g.input(*batch, *right)
    else:
        operands = g.input(*batch, *left), g.half_weights(*constant_batch, *right)
    found = g.ops_after(constant_batch_as_layer, g.batch_matmul(*operands, adj_x=adjoint, adj_y=adjoint))
    assert {"BATCH_MATMUL", "CONV_2D", "FULLY_CONNECTED"} & set(found) == {layer}


def test_a_product_of_computed_batches_is_no_layer(g):
    y = g.batch_matmul(g.input(2, 3, 4), g.input(2, 4, 5))
    g.assert_stays(constant_batch_as_layer, y, unlike=lambda g: g.batch_matmul(g.input(2, 3, 4), g.weights(2, 4, 5)))


def siblings(g, *units):
    x = g.input(64, 32)
    return [g.dense(x, count) for count in units]


def test_merged_products_of_any_size(g):
    assert g.ops_after(merged_products, *siblings(g, 48, 48)) == ["FULLY_CONNECTED", "SPLIT"]


def test_products_of_other_widths_stay(g):
    g.assert_stays(merged_products, *siblings(g, 48, 40), unlike=lambda g: siblings(g, 48, 48))


def test_weights_on_the_left_of_any_batch(g):
    y = g.dense(g.input(None, 3, 8), 16, keep_num_dims=True, fused_activation_function=1)
    assert g.ops_after(weights_on_the_left, y) == ["RESHAPE", "BATCH_MATMUL", "TRANSPOSE", "ADD", "RESHAPE"]


def test_weights_on_the_left_without_a_bias(g):
    y = g.dense(g.input(3, 8), 16, bias=False, fused_activation_function=3)
    assert "RELU6" in g.ops_after(weights_on_the_left, y)


def test_the_weights_of_a_pointwise_convolution_on_the_left(g):
    assert "CONV_2D" not in g.ops_after(weights_on_the_left, g.conv(g.input(1, 2, 3, 8), 16, size=1))


def test_one_row_keeps_its_weights_on_the_right(g):
    assert "one row" in g.refusal(weights_on_the_left, g.dense(g.input(1, 8), 16))


def test_a_strided_convolution_is_no_product(g):
    y = g.conv(g.input(1, 4, 4, 8), 16, size=1, stride_h=2)
    g.assert_stays(weights_on_the_left, y, unlike=lambda g: g.conv(g.input(1, 4, 4, 8), 16, size=1))
