import pytest

from service.ir.kinds import Kind
from service.ir.types import DType
from service.rules.lower.floats import (
    arg_max_by_comparison,
    cast_by_selection,
    cast_through_float,
    compare_in_float,
    comparison_for_each_reader,
    computed_condition,
    float_round_trip,
    integers_in_float,
    logic_in_float,
    one_hot_by_comparison,
)
from tests.graphs import BOOL, FLOAT, INT, typed


def mask(g, *shape):
    return g.greater(g.input(*shape), 0.0)


def small(g, *shape):
    """Integers from 0 to 6."""
    return g.arg_max(g.input(*shape, 7), len(shape), like=INT, output_type=DType.INT32)


def computed_types(model, kind):
    return {op.output.dtype for op in model.ops() if op.kind is kind}


def test_logic_in_float(g):
    a, b = mask(g, 4, 6), mask(g, 6)
    results = g.logical_not(g.logical_and(a, b)), g.reduce_any(g.logical_or(a, b), [0]), g.reduce_all(a, [0])
    assert not {kind for kind in g.ops_after(logic_in_float, *results) if "LOGICAL" in kind or kind == "REDUCE_ANY"}


def test_the_minimum_of_nothing_is_not_true(g):
    g.assert_stays(
        logic_in_float,
        g.reduce_all(g.input(0, 3, like=BOOL), [0]),
        unlike=lambda g: g.reduce_all(g.input(2, 3, like=BOOL), [0]),
    )


def test_integers_in_float(g):
    counts = g.cumsum(g.cast(mask(g, 2, 9), like=INT), 1)
    model = g.after(integers_in_float, g.mul(g.sub(counts, 3), small(g, 2, 9)))
    assert {DType.FLOAT32} == computed_types(model, Kind.CUMSUM) == computed_types(model, Kind.MUL)


def test_a_count_that_fp16_may_not_hold(g):
    assert "fp16" in g.refusal(integers_in_float, g.cumsum(g.cast(mask(g, 1, 2049), like=INT), 1))


def test_compare_in_float(g):
    wide = g.mul(g.cast(g.input(40), like=INT), 2**24 + 1)
    model = g.after(compare_in_float, g.less(wide, small(g, 40)), g.cast(wide, like=BOOL))
    assert {op.input.dtype for op in model.ops() if op.output.dtype is DType.BOOL} == {DType.FLOAT32}


def test_two_large_integers_may_round_to_one_float(g):
    assert "fp16" in g.refusal(compare_in_float, g.equal(g.input(3, like=INT), 2048))


def test_cast_through_float(g):
    assert g.ops_after(cast_through_float, g.cast(mask(g, 9), like=INT)) == ["GREATER", "CAST", "CAST"]


def test_any_int64_is_too_large_for_floats(g):
    g.assert_stays(
        cast_through_float,
        g.cast(g.input(3, like=typed("int64")), like=INT),
        unlike=lambda g: g.cast(g.input(3, like=BOOL), like=INT),
    )


def round_trip(g, inner):
    return g.neg(g.cast(g.cast(inner(g.mul(g.cast(small(g, 9), like=FLOAT), 0.7)), like=INT), like=FLOAT))


def test_float_round_trip(g):
    assert g.ops_after(float_round_trip, round_trip(g, g.floor)) == ["ARG_MAX", "CAST", "MUL", "FLOOR", "NEG"]


def test_a_round_trip_that_drops_fractions(g):
    g.assert_stays(float_round_trip, round_trip(g, g.abs), unlike=lambda g: round_trip(g, g.floor))


def test_cast_by_selection(g):
    assert g.ops_after(cast_by_selection, g.cast(mask(g, 9), like=FLOAT)) == ["GREATER", "SELECT_V2"]


def test_only_booleans_select(g):
    g.assert_stays(cast_by_selection, g.cast(small(g, 3), like=FLOAT), unlike=lambda g: g.cast(mask(g, 3), like=FLOAT))


def test_one_hot_by_comparison(g):
    outside = g.sub(small(g, 3, 8), 1)
    assert "ONE_HOT" not in g.ops_after(one_hot_by_comparison, g.one_hot(outside, 4, 2.0, -1.0, axis=-1, like=FLOAT))


def test_more_classes_than_fp16_tells_apart(g):
    assert "fp16" in g.refusal(one_hot_by_comparison, g.one_hot(small(g, 3), 3000, 1.0, 0.0, axis=-1, like=FLOAT))


def read_twice(g):
    shared = mask(g, 9)
    return shared, g.cast(shared, like=FLOAT), g.select_v2(shared, g.input(9), 0.5, like=FLOAT)


def test_comparison_for_each_reader(g):
    assert g.ops_after(comparison_for_each_reader, *read_twice(g)[1:]).count("GREATER") == 2


def test_a_comparison_that_is_an_output_stays_on_the_cpu_anyway(g):
    g.assert_stays(comparison_for_each_reader, *read_twice(g), unlike=lambda g: read_twice(g)[1:])


@pytest.mark.parametrize("axis", [0, 2])
def test_arg_max_by_comparison_takes_the_first_of_a_tie(g, axis):
    y = g.arg_max(g.floor(g.input(5, 4, 6)), axis, like=INT, output_type=DType.INT32)
    assert "ARG_MAX" not in g.ops_after(arg_max_by_comparison, y)


def test_an_index_that_fp16_does_not_hold(g):
    y = g.arg_max(g.input(1, 3000), 1, like=INT, output_type=DType.INT32)
    assert "fp16" in g.refusal(arg_max_by_comparison, y)


def test_a_computed_condition_lets_no_nan_through(g):
    y = g.select_v2([True, False, True], g.input(2, 3), g.log(g.input(2, 3)))
    assert not any(op.inputs[0].is_weight for op in g.after(computed_condition, y).ops())


def test_a_constant_condition_needs_a_choice_of_the_whole_shape(g):
    def chosen(g, *shape):
        return g.select_v2([True, False, True], g.input(*shape), 0.0)

    g.assert_stays(computed_condition, chosen(g, 2, 1), unlike=lambda g: chosen(g, 2, 3))
