import pytest

from service.ir.types import Padding
from service.rules.lower.copies import (
    blocks_by_transpose,
    broadcast_by_tile,
    concatenation_in_steps,
    pack_by_concatenation,
    pad_apart,
    pad_by_concatenation,
    pad_with_zeros,
    plain_slices,
    repeat_by_concatenation,
    unpack_by_split,
    update_by_concatenation,
)
from tests.graphs import INT, int8


@pytest.mark.parametrize(
    ("axis", "left"), [(1, ["CONCATENATION", "RESHAPE"]), (-1, ["RESHAPE", "RESHAPE", "CONCATENATION"])]
)
def test_pack_by_concatenation(g, axis, left):
    assert g.ops_after(pack_by_concatenation, g.pack([g.input(2, 3), g.input(2, 3)], axis)) == left


def test_a_pack_of_two_dynamic_dimensions(g):
    x = g.input(None, None)
    assert "one dynamic" in g.refusal(pack_by_concatenation, g.pack([x, x], 0))


def test_concatenation_in_steps(g):
    assert (
        g.ops_after(concatenation_in_steps, g.concatenation(*(g.input(2) for _ in range(7)), axis=0))
        == ["CONCATENATION"] * 3
    )


def test_five_are_joined_at_once(g):
    g.assert_stays(
        concatenation_in_steps,
        g.concatenation(*(g.input(2) for _ in range(5)), axis=0),
        unlike=lambda g: g.concatenation(*(g.input(2) for _ in range(6)), axis=0),
    )


def test_unpack_by_split(g):
    assert g.ops_after(unpack_by_split, *g.unpack(g.input(2, 3, 4), 1)) == ["RESHAPE", "SPLIT"]


def test_an_unpack_of_two_dynamic_dimensions(g):
    assert "one dynamic" in g.refusal(unpack_by_split, *g.unpack(g.input(None, None, 2), 2))


def test_plain_slices(g):
    assert g.ops_after(plain_slices, *g.split_v(g.input(2, 5), [2, 3], -1)) == ["SLICE", "SLICE"]


def test_a_stride_has_no_plain_form(g):
    g.assert_stays(
        plain_slices,
        g.strided_slice(g.input(6), [0], [6], [2]),
        unlike=lambda g: g.strided_slice(g.input(6), [0], [3], [1]),
    )


def test_repeat_by_concatenation(g):
    assert g.ops_after(repeat_by_concatenation, g.tile(g.input(2, 3), [2, 3])) == ["CONCATENATION"] * 2


def test_many_copies_stay_a_tile(g):
    g.assert_stays(repeat_by_concatenation, g.tile(g.input(2), [9]), unlike=lambda g: g.tile(g.input(2), [5]))


@pytest.mark.parametrize(("shape", "left"), [((1, 3), "TILE"), ((), "FILL")])
def test_broadcast_by_tile(g, shape, left):
    assert g.ops_after(broadcast_by_tile, g.broadcast_to(g.input(*shape), [9, 3])) == [left]


def test_a_dynamic_count_of_copies(g):
    g.assert_stays(
        broadcast_by_tile,
        g.broadcast_to(g.input(1, 3), g.shape(g.input(None, 3), like=INT, out_type=2)),
        unlike=lambda g: g.broadcast_to(g.input(1, 3), [4, 3]),
    )


def pooled(g, x, **options):
    return g.max_pool_2d(g.padv2(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -1e30), padding=Padding.VALID, **options)


def test_pad_with_zeros(g):
    assert "PADV2" not in g.ops_after(pad_with_zeros, pooled(g, g.relu(g.input(1, 4, 4, 2))))


def test_a_window_over_an_empty_image_sees_the_filler(g):
    def small_windows(g, height):
        return pooled(g, g.relu(g.input(1, height, 4, 2)), filter_height=2)

    g.assert_stays(pad_with_zeros, small_windows(g, None), unlike=lambda g: small_windows(g, 4))


def test_zeros_would_beat_negative_elements(g):
    g.assert_stays(
        pad_with_zeros, pooled(g, g.input(1, 4, 4, 2)), unlike=lambda g: pooled(g, g.abs(g.input(1, 4, 4, 2)))
    )


AROUND = [(0, 0), (1, 1), (1, 2), (0, 0)]


def test_pad_apart(g):
    assert g.ops_after(pad_apart, g.average_pool_2d(g.pad(g.input(2, 4, 4, 3), AROUND))) == [
        "RESHAPE",
        "PAD",
        "RESHAPE",
        "AVERAGE_POOL_2D",
    ]


def test_padded_channels_do_not_lie_in_rows(g):
    g.assert_stays(
        pad_apart,
        g.average_pool_2d(g.pad(g.input(1, 4, 4, 3), [(0, 0)] * 3 + [(1, 0)])),
        unlike=lambda g: g.average_pool_2d(g.pad(g.input(1, 4, 4, 3), AROUND)),
    )


def test_pad_by_concatenation(g):
    assert (
        g.ops_after(pad_by_concatenation, g.pad(g.input(1, 2, 2, 3, like=int8(0.1, 7)), AROUND))
        == ["CONCATENATION"] * 2
    )


def test_a_computed_filler(g):
    g.assert_stays(
        pad_by_concatenation,
        g.padv2(g.input(2), [(1, 1)], g.input()),
        unlike=lambda g: g.padv2(g.input(2), [(1, 1)], 2.0),
    )


def test_blocks_by_transpose(g):
    y = g.exp(g.space_to_batch_nd(g.input(2, 5, 4, 3), [2, 3], [(1, 0), (0, 2)]))
    left = g.ops_after(blocks_by_transpose, g.batch_to_space_nd(y, [2, 3], [(0, 1), (2, 1)]))
    assert set(left) == {"PAD", "RESHAPE", "TRANSPOSE", "EXP", "SLICE"}


def test_blocks_of_a_dynamic_image(g):
    g.assert_stays(
        blocks_by_transpose,
        g.space_to_batch_nd(g.input(None, 4, 4, 1), [2, 2], [(0, 0), (0, 0)]),
        unlike=lambda g: g.space_to_batch_nd(g.input(1, 4, 4, 1), [2, 2], [(0, 0), (0, 0)]),
    )


@pytest.mark.parametrize("start", [[0, 0], [1, 2], [9, -1]])
def test_update_by_concatenation(g, start):
    assert set(g.ops_after(update_by_concatenation, g.dynamic_update_slice(g.input(4, 5), g.input(2, 2), start))) == {
        "SLICE",
        "CONCATENATION",
    }


def test_an_update_at_a_computed_place(g):
    g.assert_stays(
        update_by_concatenation,
        g.dynamic_update_slice(g.input(4), g.input(2), g.input(1, like=INT)),
        unlike=lambda g: g.dynamic_update_slice(g.input(4), g.input(2), [1]),
    )
