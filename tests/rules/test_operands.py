import pytest

from service.formats.tflite import write_bytes
from service.ir.kinds import Kind
from service.ir.types import DType
from service.rules.lower.operands import (
    broadcasting_select,
    computed_twin,
    constant_of_full_rank,
    count_from_the_front,
    distinct_operands,
    fill_up_channels,
    full_factor_first,
    own_tensor_for_each_output,
    scalar_by_squeeze,
    true_depth_multiplier,
)
from tests.graphs import BOOL, FLOAT, INT, assert_same_results, rewritten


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


def test_computed_twin(g):
    x = g.input(1, 6)
    assert g.ops_after(computed_twin, g.sub(x, g.reshape(x, [1, 1, 6]))) == ["RESHAPE", "MUL", "SUB"]


def test_a_reshape_of_another_tensor_is_no_twin(g):
    g.assert_stays(
        computed_twin,
        g.sub(g.input(1, 6), g.reshape(g.input(6), [1, 6])),
        unlike=lambda g: g.sub(x := g.input(6), g.reshape(x, [1, 6])),
    )


def test_full_factor_first(g):
    (op,) = g.after(full_factor_first, g.mul(g.input(6, 1), g.input(6, 4))).ops()
    assert [value.shape for value in op.inputs] == [(6, 4), (6, 1)]


def test_of_two_factors_that_broadcast_the_computed_one_is_repeated(g):
    assert g.ops_after(full_factor_first, g.mul(g.weights(6, 1), g.input(1, 4))) == ["TILE", "MUL"]


def test_the_full_factor_is_first_already(g):
    g.assert_stays(
        full_factor_first, g.mul(g.input(6, 4), g.input(6, 1)), unlike=lambda g: g.mul(g.input(6, 1), g.input(6, 4))
    )


def depthwise(g, stated):
    return g.depthwise_conv_2d(g.input(1, 4, 4, 3), g.weights(1, 3, 3, 6), g.weights(6), depth_multiplier=stated)


def test_true_depth_multiplier(g):
    (op,) = g.after(true_depth_multiplier, depthwise(g, 0)).ops()
    assert op.options["depth_multiplier"] == 2


def test_a_multiplier_that_fits(g):
    g.assert_stays(true_depth_multiplier, depthwise(g, 2), unlike=lambda g: depthwise(g, 0))


def test_scalar_by_squeeze(g):
    y = g.reshape(g.neg(g.reshape(g.input(1, 1), g.constant([], DType.INT32))), [1])
    assert g.ops_after(scalar_by_squeeze, y) == ["SQUEEZE", "NEG", "EXPAND_DIMS"]


def test_a_vector_of_one_is_no_scalar(g):
    g.assert_stays(scalar_by_squeeze, g.reshape(g.input(1, 1), [1]), unlike=lambda g: g.reshape(g.input(), [1]))


def test_own_tensor_for_each_output(g):
    model = g.model(x := g.input(2, 3), y := g.neg(x), y)
    model.signatures[0].outputs[2] = "again", y
    after, _ = rewritten(before := write_bytes(model), own_tensor_for_each_output)
    assert_same_results(before, write_bytes(after))
    assert len({*after.graphs[0].inputs, *after.graphs[0].outputs}) == 4


def test_an_output_listed_twice_under_one_name(g):
    g.assert_stays(own_tensor_for_each_output, y := g.neg(g.input(2)), y, unlike=lambda g: g.input(2))


def test_outputs_with_tensors_of_their_own(g):
    g.assert_stays(own_tensor_for_each_output, g.neg(g.input(2)), unlike=lambda g: g.input(2))


@pytest.mark.parametrize("conditions", [(3, 3), (3,), ()])
def test_broadcasting_select(g, conditions):
    y = g.select(g.input(*conditions, like=BOOL), g.input(3, 3), g.input(3, 3))
    assert g.ops_after(broadcasting_select, y)[-1] == "SELECT_V2"
