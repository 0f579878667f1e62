import pytest

from service.ir.graph import Value
from service.ir.releases import DEFAULT_RUNTIME, oldest_runtime
from service.ir.types import DType, Quant
from service.rules.lower.old_kernels import sum_by_mean, unpack_for_old_xnnpack, within_old_ranks
from tests.graphs import BOOL, GraphMaker, int8, rewritten

OLD = {"runtime": DEFAULT_RUNTIME}


@pytest.mark.parametrize(
    "graph",
    [
        lambda g: g.less(g.input(2, 3, 2, 4, 2), 0.5),
        lambda g: g.add(g.input(2, 3, 2, 4, 2), g.input(2, 1, 2, 1, 2)),
        lambda g: g.select_v2(g.input(2, 1, 2, 1, 2, like=BOOL), g.input(2, 3, 2, 4, 2), 0.0),
        lambda g: g.batch_matmul(g.input(2, 3, 2, 4, 2), g.input(2, 3, 2, 2, 5)),
        lambda g: g.slice(g.input(3, 3, 3, 3, 3, 3), [1] * 6, [2] * 6),
    ],
)
def test_within_old_ranks(g, graph):
    assert oldest_runtime(g.after(within_old_ranks, graph(g), **OLD).ops()) <= DEFAULT_RUNTIME


def test_a_broadcast_that_the_fast_kernel_takes_stays(g):
    y = g.add(g.input(2, 3, 2, 4, 2), g.input(2, 1, 1, 4, 2))
    _, journal = rewritten(g.file(y), within_old_ranks, **OLD)
    assert not journal.rewrites


@pytest.mark.parametrize(
    ("source", "result"),
    [
        (int8(0.05, 9), int8(0.1, -20)),
        (Value(DType.INT16, quant=Quant.of(1e-4)), Value(DType.INT16, quant=Quant.of(5e-4))),
    ],
)
def test_sum_by_mean(g, source, result):
    y = g.sum(g.input(4, 3, 5, like=source), [1], like=result)
    assert g.ops_after(sum_by_mean, y, **OLD) == ["MEAN", "MUL"]


def test_a_sum_that_the_runtime_has_stays(g):
    y = g.sum(g.input(4, 3, like=int8()), [1], like=int8(0.1))
    _, journal = rewritten(g.file(y), sum_by_mean, runtime=(2, 14, 0))
    assert not journal.rewrites


def with_a_loop(g, inner_constant):
    def body(g, turn, x):
        return g.add(turn, 1), g.mul(x, inner_constant(g, 8))

    first = g.add(g.fully_connected(g.input(2, 8), g.half_weights(8, 8), None), g.half_weights(8))
    return g.loop(lambda g, turn, x: [g.less(turn, 2)], body, 0, first)[1]


def test_unpack_for_old_xnnpack(g):
    model = g.after(unpack_for_old_xnnpack, with_a_loop(g, GraphMaker.half_weights), **OLD)
    readers = [user.kind.name for op in model.ops() if op.unpacks_weights for user in op.output.users]
    assert readers == ["FULLY_CONNECTED"]


def test_constants_of_one_graph_alone_stay_packed(g):
    _, journal = rewritten(g.file(with_a_loop(g, GraphMaker.weights)), unpack_for_old_xnnpack, **OLD)
    assert not journal.rewrites
