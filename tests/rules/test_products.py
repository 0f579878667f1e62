from service.rules.lower.products import explicit_transpose, merged_products, weights_on_the_left


def test_explicit_transpose(g):
    y = g.batch_matmul(g.input(2, 4, 3), g.input(2, 5, 4), adj_x=True, adj_y=True)
    assert g.ops_after(explicit_transpose, y) == ["TRANSPOSE", "TRANSPOSE", "BATCH_MATMUL"]


def test_a_product_without_flags_stays(g):
    y = g.batch_matmul(g.input(3, 3), g.input(3, 3))
    g.assert_stays(explicit_transpose, y, unlike=lambda g: g.batch_matmul(g.input(3, 3), g.input(3, 3), adj_y=True))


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
