from service.rules.gather import gather_as_movement, gather_as_slice


def test_gather_as_slice(g):
    assert g.ops_after(gather_as_slice, g.gather(g.input(None, 7), [1, 3, 5], axis=-1)) == ["STRIDED_SLICE"]


def test_uneven_indices_are_no_slice(g):
    assert g.refusal(gather_as_slice, g.gather(g.input(7), [1, 2, 5])) == ""


def test_gather_as_movement(g):
    assert g.ops_after(gather_as_movement, g.gather(g.input(2, 6), [0, 3, 1, 4, 2, 5], axis=1)) == [
        "RESHAPE",
        "TRANSPOSE",
        "RESHAPE",
    ]


def test_another_order_is_no_shuffle(g):
    assert g.refusal(gather_as_movement, g.gather(g.input(6), [0, 3, 1, 4, 5, 2])) == ""
