from service.rules.lower.products import explicit_transpose, merged_products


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
