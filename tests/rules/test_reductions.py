from service.ir.kinds import Kind
from service.rules.simplify.reductions import keep_dims, order_survives_softmax, reduction_of_one, smaller_top_k
from tests.graphs import FLOAT, INT


def test_keep_dims(g):
    assert g.ops_after(keep_dims, g.reshape(g.mean(g.input(None, 3, 4), [-2]), [-1, 1, 4])) == ["MEAN"]


def test_a_unit_axis_in_another_place(g):
    g.assert_stays(
        keep_dims,
        g.reshape(g.mean(g.input(2, 3, 4), [1]), [2, 4, 1]),
        unlike=lambda g: g.reshape(g.mean(g.input(2, 3, 4), [1]), [2, 1, 4]),
    )


def test_reduction_of_one(g):
    assert g.ops_after(reduction_of_one, g.sum(g.input(2, 1, 3), [1])) == ["RESHAPE"]


def test_a_dynamic_axis_is_not_of_size_one(g):
    g.assert_stays(reduction_of_one, g.sum(g.input(None, 3), [0]), unlike=lambda g: g.sum(g.input(1, 3), [0]))


def test_order_survives_softmax(g):
    assert g.ops_after(order_survives_softmax, g.arg_max(g.softmax(g.input(3, 5)), -1, like=INT, output_type=2)) == [
        "ARG_MAX"
    ]


def test_the_smallest_shares_tie_at_zero(g):
    assert "same number" in g.refusal(
        order_survives_softmax, g.arg_min(g.softmax(g.input(3, 5)), -1, like=INT, output_type=2)
    )


def largest(g):
    return g.several(Kind.TOPK_V2, [g.input(2, 9), 5], [FLOAT, INT])


def test_smaller_top_k(g):
    assert g.ops_after(smaller_top_k, *(g.slice(part, [0, 0], [2, 3]) for part in largest(g))) == ["TOPK_V2"]


def test_indices_that_are_all_used(g):
    values, indices = largest(g)
    g.assert_stays(
        smaller_top_k,
        g.slice(values, [0, 0], [2, 3]),
        indices,
        unlike=lambda g: [g.slice(part, [0, 0], [2, 3]) for part in largest(g)],
    )
