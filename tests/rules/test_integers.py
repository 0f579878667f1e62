from service.ir.kinds import Kind
from service.ir.types import DType
from service.rules.lower.integers import cast_past_int64, narrow_first, narrow_integers, whole_division
from tests.graphs import FLOAT, INT, typed

LONG = typed("int64")


def largest(g):
    return g.arg_max(g.input(3, 5), 1, like=LONG, output_type=DType.INT64)


def test_narrow_integers(g):
    model = g.after(narrow_integers, g.gather(g.weights(12), g.add(largest(g), g.constant(7, DType.INT64))))
    assert {value.dtype for op in model.ops() for value in op.inputs} == {DType.FLOAT32, DType.INT32}


def test_a_product_that_may_not_fit(g):
    assert "may not fit" in g.refusal(
        narrow_integers, g.mul(g.cast(g.input(3, like=INT), like=LONG), g.constant(3, DType.INT64))
    )


def test_narrow_first(g):
    y = g.cast(g.add(g.input(3, like=LONG), g.constant(2**32 + 5, DType.INT64)), like=INT)
    assert g.ops_after(narrow_first, y) == ["CAST", "ADD"]


def test_a_maximum_depends_on_the_high_bits(g):
    g.assert_stays(
        narrow_first,
        g.cast(g.maximum(g.input(3, like=LONG), g.input(3, like=LONG)), like=INT),
        unlike=lambda g: g.cast(g.mul(g.input(3, like=LONG), g.input(3, like=LONG)), like=INT),
    )


def top(g):
    return g.several(Kind.TOPK_V2, [g.input(2, 60), 9], [FLOAT, INT])[1]


def test_ranges_are_carried_from_the_indices_of_a_top_k(g):
    wide, seven = g.cast(top(g), like=LONG), g.constant(7, DType.INT64)
    joined = g.concatenation(g.floor_mod(wide, seven), g.cast(g.div(top(g), 7), like=LONG), axis=0)
    model = g.after([narrow_integers, cast_past_int64], g.cast(g.mul(joined, seven), like=FLOAT))
    assert DType.INT64 not in {op.output.dtype for op in model.ops()}


def test_cast_past_int64(g):
    (op,) = g.after(cast_past_int64, g.cast(g.cast(g.input(3, like=INT), like=LONG), like=FLOAT)).ops()
    assert op.input.dtype is DType.INT32


def test_a_float_may_not_fit_32_bits(g):
    g.assert_stays(
        cast_past_int64,
        g.cast(g.cast(g.input(3), like=LONG), like=FLOAT),
        unlike=lambda g: g.cast(g.cast(g.cast(top(g), like=FLOAT), like=LONG), like=FLOAT),
    )


def test_whole_division(g):
    y = g.floor(g.div(g.cast(top(g), like=FLOAT), 7.0))
    assert g.ops_after(whole_division, y) == ["TOPK_V2", "FLOOR_DIV", "CAST"]


def test_a_cast_rounds_a_negative_quotient_up(g):
    assert "negative" in g.refusal(whole_division, g.cast(g.div(g.cast(g.sub(top(g), 9), like=FLOAT), 7.0), like=INT))
