from service.rules.joins import adjacent_slices


def test_adjacent_slices_of_any_spelling_are_the_tensor(g):
    x = g.input(None, 6)
    parts = g.slice(x, [0, 0], [-1, 2]), g.strided_slice(x, [0, -4], [0, 0], [1, 1], begin_mask=1, end_mask=3)
    assert g.ops_after(adjacent_slices, g.exp(g.concatenation(*parts, axis=-1))) == ["EXP"]


def test_adjacent_parts_of_a_split_are_one_slice(g):
    assert g.ops_after(adjacent_slices, g.concatenation(*g.split(g.input(6, 2), 3, 0)[1:], axis=0)) == ["SLICE"]


def test_swapped_slices_and_slices_of_other_rows_stay(g):
    x = g.input(2, 4)
    swapped = g.concatenation(*g.split(x, 2, 1)[::-1], axis=1)
    stepped = g.concatenation(g.slice(x, [0, 0], [1, 2]), g.slice(x, [1, 2], [1, 2]), axis=1)
    assert g.refusal(adjacent_slices, swapped, stepped) == ""
