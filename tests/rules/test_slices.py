from service.rules.simplify.slices import (
    first_rows,
    once_before_split,
    sibling_slices,
    slice_of_concatenation,
    slice_of_slice,
)


def test_slice_of_slice(g):
    assert g.ops_after(slice_of_slice, g.strided_slice(g.slice(g.input(9), [1], [7]), [5], [0], [-2])) == [
        "STRIDED_SLICE"
    ]


def test_a_slice_of_a_dynamic_axis(g):
    g.assert_stays(
        slice_of_slice,
        g.strided_slice(g.strided_slice(g.input(None), [0], [2], [1]), [0], [1], [1]),
        unlike=lambda g: g.strided_slice(g.strided_slice(g.input(4), [0], [2], [1]), [0], [1], [1]),
    )


def joined(g):
    return g.concatenation(g.input(2, 3), g.input(2, 4), axis=1)


def test_slice_of_concatenation(g):
    assert g.ops_after(slice_of_concatenation, g.slice(joined(g), [0, 4], [2, 2])) == ["SLICE"]


def test_a_slice_across_the_seam(g):
    g.assert_stays(
        slice_of_concatenation, g.slice(joined(g), [0, 2], [2, 2]), unlike=lambda g: g.slice(joined(g), [0, 3], [2, 2])
    )


def columns(g, *spans):
    x = g.input(None, 6)
    return [g.slice(x, [0, start], [-1, size]) for start, size in spans]


def test_sibling_slices(g):
    assert g.ops_after(sibling_slices, *columns(g, (2, 4), (0, 2))) == ["SPLIT_V"]


def test_overlapping_slices(g):
    g.assert_stays(sibling_slices, *columns(g, (0, 4), (2, 4)), unlike=lambda g: columns(g, (0, 2), (2, 4)))


def test_once_before_split(g):
    weights = g.weights(5, 4)
    steps = [g.fully_connected(step, weights, None) for step in g.unpack(g.input(2, 3, 4), 1)]
    assert g.ops_after(once_before_split, *steps) == ["FULLY_CONNECTED", "UNPACK"]


def test_parts_with_weights_of_their_own(g):
    g.assert_stays(
        once_before_split,
        *(g.dense(step, 5) for step in g.unpack(g.input(2, 3, 4), 1)),
        unlike=lambda g: [g.tanh(step) for step in g.unpack(g.input(2, 3, 4), 1)],
    )


def rows_of(g, indices):
    table = g.concatenation(g.input(None, 3), g.weights(8, 3), axis=0)
    return [g.strided_slice(table, [at], [at + 1], [1], shrink_axis_mask=1) for at in indices]


def test_first_rows(g):
    assert g.ops_after(first_rows, *rows_of(g, [2, 0, 1, 4])) == ["CONCATENATION", "STRIDED_SLICE", "UNPACK"]


def test_rows_far_apart_stay(g):
    assert "too few" in g.refusal(first_rows, *rows_of(g, [0, 1, 2, 8]))


def test_unpack_takes_no_empty_batch(g):
    x = g.input(None, 2)
    columns = [g.strided_slice(x, [0, at], [0, at + 1], [1, 1], end_mask=1, shrink_axis_mask=2) for at in range(2)]
    assert "size is 0" in g.refusal(sibling_slices, *columns)
