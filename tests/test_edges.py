import numpy as np
import pytest

from service.formats import tflite
from service.ir.kinds import Kind
from service.rewrite import rule
from service.rules.simplify.activation import fuse_activation
from service.runtimes.runner import Runner
from service.sandbox import Failed
from service.verify.checks.on_edges import at_undeclared_sizes
from service.verify.harness import Harness
from service.verify.inputs import sizes
from service.verify.inputs.feeds import Feed, Inputs
from tests.edge_faults import FAULTS
from tests.graphs import INT, GraphMaker, kinds, run


@pytest.mark.parametrize("name", FAULTS)
def test_a_rewrite_that_is_wrong_on_an_edge_is_dropped(g, result_of, change_target, name):
    fault = FAULTS[name]
    data = g.file(fault.graph(g))
    assert not isinstance(run(data, [fault.witness]), Failed)
    change_target("cpu", pipeline=[[fault.planted(tflite.read_bytes(data))]])
    assert [each.rule for each in result_of(data).verification.dropped] == ["planted"]


def test_an_original_that_hangs_on_an_edge_leaves_no_mark(g, result_of):
    def body(g, left, x):
        return g.sub(left, 1), g.tanh(x)

    trips = g.reduce_min(g.input(16, like=INT), [0])
    _, y = g.loop(lambda g, left, x: [g.not_equal(left, 0)], body, trips, g.input(1, 3))
    result = result_of(g.file(g.relu(g.dense(y, 4))))
    assert (result.verification.status, result.reproducible) == ("verified", True)


def test_sizes_at_which_the_original_reads_past_the_end_do_not_count(saved, tmp_path):
    def sizes_compared(row):
        g = GraphMaker()
        model = saved(g.file(g.exp(g.strided_slice(g.input(8, 3), [row], [row + 1], [1], shrink_axis_mask=1))))
        baseline = at_undeclared_sizes(Harness.of(Runner(), tflite.ModelFile(tflite.read(model), model), tmp_path))
        return {len(call.inputs[0]) for each in baseline.recordings.values() for call in each.calls}

    assert (sizes_compared(5), sizes_compared(6)) == ({6, 7}, {7})


def test_sizes_are_independent_and_reach_0_1_and_a_large_prime(g):
    model = tflite.read_bytes(g.file(g.exp(g.input(None, None)), g.exp(g.input(None, 4))))
    found = [tuple(sizing.shapes.values()) for sizing in sizes.of_dynamic_dimensions(model, most_work=1e9)]
    assert any(len({*first, second[0]}) == 3 for first, second in found)
    for axis in (0, 1):
        assert {first[axis] for first, _ in found} >= {0, 1}
    assert max(first[1] for first, _ in found) == 200_003
    assert {second[1] for _, second in found} == {4}


def test_a_large_size_stays_within_the_work_allowed(g):
    x = g.input(1, None, 8)
    model = tflite.read_bytes(g.file(g.batch_matmul(x, x, adj_y=True)))
    assert max(shape[1] for each in sizes.of_dynamic_dimensions(model, 1e7) for shape in each.shapes.values()) == 257


@rule(Kind.NEG)
def negate_in_place(op, build):
    """Right, except that LiteRT's planner then lets the product overwrite what the sum still reads."""
    return build.op(Kind.MUL, op.input, build.number(-1))


def test_no_budget_drops_the_last_run_without_delegates(g, result_of, change_target):
    change_target("cpu", pipeline=[[negate_in_place]])
    shared = g.neg(g.exp(g.input(2, 3)))
    residual = g.add(g.reshape(g.mul(g.reshape(shared, [6]), 10.0), shared.shape), shared)
    data = g.file(residual, g.dense(g.input(1024, 1024), 512))
    [dropped] = result_of(data, budget=1).verification.dropped[:1]
    assert "plain kernels" in dropped.reason


def test_an_original_that_is_overwritten_without_delegates_is_mended_and_reported(g, result_of, tmp_path):
    shared = g.add(g.neg(g.input(2, 3)), 3.0)
    data = g.file(g.add(g.reshape(g.mul(g.reshape(shared, [6]), 10.0), shared.shape), shared))
    result = result_of(data)
    assert (result.verification.status, [each.code for each in result.findings]) == ("verified", ["original-unsteady"])
    assert set(run((tmp_path / "out.tflite").read_bytes(), [[np.ones((2, 3), np.float32)]])[0][0].flat) == {22}


def hybrid_depthwise(g):
    x = g.input(1, 6, 6, 256)
    return g.file(g.relu(g.depthwise_conv_2d(x, g.int8_weights(1, 3, 3, 256), np.zeros(256))))


def test_an_original_with_a_defect_is_mended_and_checked(g, result_of, made):
    result = result_of(hybrid_depthwise(g))
    assert (result.verification.status, result.verification.dropped) == ("verified", [])
    assert kinds(made()) == ["DEPTHWISE_CONV_2D"]
    assert len(next(made().ops()).inputs[1].quant.scales) == 256


def test_an_original_that_disagrees_with_itself_is_noticed(g, result_of, change_target):
    change_target("cpu", pipeline=[[fuse_activation]])
    result = result_of(hybrid_depthwise(g), disable=["scale_for_each_channel"])
    assert "original-unsteady" in [each.code for each in result.findings]
    assert result.verification.status != "verified"


def test_ids_that_are_compared_with_every_class_take_them_all(g):
    one_hot = g.equal(g.input(1, 400, 1, like=INT), np.arange(50))
    model = tflite.read_bytes(g.file(one_hot))
    [call] = Inputs(model).calls(model, [Feed()])
    assert set(call.inputs[0].flat) == set(range(50))


def test_a_fault_on_an_edge_shows_where_the_outputs_hide_it(g, result_of, change_target):
    fault = FAULTS["loop of no trips"]
    data = g.file(g.mul(fault.graph(g), 1e-7))
    change_target("cpu", pipeline=[[fault.planted(tflite.read_bytes(data))]])
    assert [each.rule for each in result_of(data).verification.dropped] == ["planted"]
