from service.ir.types import DType
from service.rules.lower.integers import narrow_first, narrow_integers
from tests.graphs import INT, typed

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
