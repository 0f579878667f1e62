from service.rules.simplify.pack import concatenation_of_unpack, pack_of_unpack, unpack_of_pack


def test_pack_of_unpack(g):
    assert g.ops_after(pack_of_unpack, g.relu(g.pack(g.unpack(g.input(3, 4), axis=1), axis=-1))) == ["RELU"]


def test_packing_on_another_axis_transposes(g):
    assert g.ops_after(pack_of_unpack, g.pack(g.unpack(g.input(3, 3, 3), axis=0), axis=2)) == ["TRANSPOSE"]


def test_packing_in_another_order(g):
    assert "order" in g.refusal(pack_of_unpack, g.pack(g.unpack(g.input(3, 4), axis=0)[::-1], axis=0))


def test_unpack_of_pack(g):
    parts = g.unpack(g.pack([g.input(2, 3), g.input(2, 3)], axis=1), axis=-2)
    assert g.ops_after(unpack_of_pack, g.sub(*parts)) == ["SUB"]


def test_unpacking_on_another_axis(g):
    parts = g.unpack(g.pack([g.input(2, 2), g.input(2, 2)], axis=1), axis=0)
    assert "another axis" in g.refusal(unpack_of_pack, g.sub(*parts))


def test_concatenation_of_unpack(g):
    assert g.ops_after(concatenation_of_unpack, g.concatenation(*g.unpack(g.input(2, 3, 4), 1), axis=1)) == ["RESHAPE"]


def test_concatenating_on_another_axis(g):
    assert "another axis" in g.refusal(concatenation_of_unpack, g.concatenation(*g.unpack(g.input(2, 2, 2), 0), axis=1))
