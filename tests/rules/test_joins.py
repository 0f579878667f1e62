from service.rules.simplify.joins import adjacent_slices, interleaved_slices, merge_pads, nested_concatenation
from tests.graphs import int8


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
    g.assert_stays(
        adjacent_slices,
        swapped,
        stepped,
        unlike=lambda g: g.exp(g.concatenation(*g.split(g.input(2, 4), 2, 1), axis=1)),
    )


def test_nested_concatenation(g):
    inner = g.concatenation(g.input(2, 1), g.input(2, 2), axis=-1)
    assert g.ops_after(nested_concatenation, g.concatenation(g.input(2, 3), inner, axis=1)) == ["CONCATENATION"]


def test_a_concatenation_on_another_axis(g):
    inner = g.concatenation(g.input(1, 2), g.input(1, 2), axis=0)
    g.assert_stays(
        nested_concatenation,
        g.concatenation(g.input(2, 3), inner, axis=1),
        unlike=lambda g: g.concatenation(g.input(2, 3), g.concatenation(g.input(2, 1), g.input(2, 1), axis=1), axis=1),
    )


def phases(g, starts):
    x = g.input(1, 4, 6, 3)
    return g.concatenation(
        *(g.strided_slice(x, [0, *start, 0], [1, 4, 6, 3], [1, 2, 2, 1]) for start in starts), axis=3
    )


def test_interleaved_slices(g):
    assert g.ops_after(interleaved_slices, phases(g, [(0, 0), (1, 0), (0, 1), (1, 1)])) == [
        "RESHAPE",
        "TRANSPOSE",
        "RESHAPE",
    ]


def test_slices_in_no_regular_order(g):
    g.assert_stays(
        interleaved_slices,
        phases(g, [(0, 0), (1, 1), (0, 1), (1, 0)]),
        unlike=lambda g: phases(g, [(0, 0), (0, 1), (1, 0), (1, 1)]),
    )


def test_merge_pads(g):
    assert g.ops_after(merge_pads, g.pad(g.pad(g.input(3, like=int8(0.1, 7)), [(1, 0)]), [(2, 1)])) == ["PAD"]


def test_pads_with_different_fillers(g):
    g.assert_stays(
        merge_pads,
        g.pad(g.padv2(g.input(3), [(1, 0)], 2.0), [(2, 1)]),
        unlike=lambda g: g.pad(g.pad(g.input(3), [(1, 0)]), [(2, 1)]),
    )
