from service.ir.kinds import Kind
from service.rules.lower.operands import (
    constant_of_full_rank,
    count_from_the_front,
    distinct_operands,
    fill_up_channels,
)
from tests.graphs import BOOL, FLOAT, INT


def test_count_from_the_front(g):
    (op,) = g.after(count_from_the_front, g.transpose(g.input(2, 3), [-1, 0])).ops()
    assert op.inputs[1].data.tolist() == [1, 0]


def test_axes_that_count_from_the_front_already(g):
    g.assert_stays(count_from_the_front, g.cumsum(g.input(2, 3), 1), unlike=lambda g: g.cumsum(g.input(2, 3), -1))


def test_distinct_operands(g):
    x = g.input(3)
    assert g.ops_after(distinct_operands, g.div(x, x)) == ["RESHAPE", "DIV"]


def test_two_tensors_are_distinct(g):
    g.assert_stays(distinct_operands, g.div(g.input(3), g.input(3)), unlike=lambda g: g.div(x := g.input(3), x))


def test_constant_of_full_rank(g):
    (op,) = g.after(constant_of_full_rank, g.select_v2(g.input(2, 3, like=BOOL), g.weights(3), [0.5])).ops()
    assert [value.shape for value in op.inputs[1:]] == [(1, 3), ()]


def test_a_number_that_gives_the_rank(g):
    g.assert_stays(constant_of_full_rank, g.add(g.input(3), [[0.5]]), unlike=lambda g: g.add(g.input(1, 3), [[0.5]]))


def test_fill_up_channels(g):
    x = g.neg(g.abs(g.input(9, 6)))
    picks = g.arg_max(x, 1, like=INT, output_type=2), *g.several(Kind.TOPK_V2, [x, 6], [FLOAT, INT])
    assert g.ops_after(fill_up_channels, *picks)[2:] == ["GATHER", "ARG_MAX", "CONCATENATION", "TOPK_V2"]


def test_another_axis_has_no_spare_lanes(g):
    g.assert_stays(
        fill_up_channels,
        g.arg_max(g.input(9, 6), 0, like=INT, output_type=2),
        unlike=lambda g: g.arg_max(g.input(9, 6), 1, like=INT, output_type=2),
    )
