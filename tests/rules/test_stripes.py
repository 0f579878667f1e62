"""Stripes, and the memory plan that lays them within the tensors that they are cut from."""

import numpy as np
import pytest

from service.analysis import arenas
from service.analysis.stripes import Stage
from service.formats import tflite
from service.ir.types import Padding
from service.rules.schedule.stripes import compute_in_stripes, setting_for
from service.search.arenas import plans
from tests.graphs import GraphMaker, assert_same_results, int8, kinds, rewritten


def random_layers(g, height=23):
    """Windows of any size, stride, dilation and padding, with pads and residual sums among them."""
    x, draw = g.input(1, height, 6, 4), g.random.integers
    for _ in range(4):
        size, stride, padding = int(draw(1, 5)), int(draw(1, 3)) if x.shape[1] > 11 else 1, Padding(draw(2))
        padding = padding if min(x.shape[1:3]) > 2 * size + 3 else Padding.SAME
        options = {"stride_h": stride, "padding": padding}
        match draw(5):
            case 0:
                x = g.average_pool_2d(x, filter_height=size, **options)
            case 1:
                x = g.pad(x, [[0, 0], draw(0, 9, 2).tolist(), [1, 0], [0, 0]])
            case 2:
                x = g.add(x, g.tanh(g.conv(x, 4, size)))
            case 3:
                x = g.conv(x, 4, size, dilation_h_factor=3 - stride, **options)
            case _:
                x = g.conv_2d(
                    g.pad(x, [[0, 0], [2, 2], [0, 0], [0, 0]]),
                    g.weights(4, 3, 1, 4),
                    g.weights(4),
                    padding=Padding.VALID,
                )
    return x


def striped(data, count):
    order = tflite.read_bytes(data).graphs[0].schedule()
    stage = Stage(order[0].output.id, order[-1].output.id, 1, count)

    def ends_it(op):
        return "it ends the stage" if op.id >= 0 and op.output.id == stage.last else None

    return rewritten(data, compute_in_stripes, setting=setting_for(stage), rejects=ends_it)


@pytest.mark.parametrize("seed", range(30))
def test_any_layers_give_the_same_in_stripes(seed):
    g = GraphMaker(seed)
    result = random_layers(g)
    model, journal = striped(data := g.file(result), min(2 + seed % 4, result.shape[1]))
    assert [each.rule for each in journal.rewrites] == [compute_in_stripes]
    assert kinds(model)[-1] == "CONCATENATION"
    assert_same_results(data, tflite.write_bytes(model))


@pytest.mark.parametrize("inner", ["mean", "output"])
def test_a_tensor_that_is_needed_whole_ends_the_stage(g, inner):
    wide = g.conv(g.input(1, 16, 4, 2), 8)
    scale = g.mean(wide, [1, 2], keep_dims=True) if inner == "mean" else 2.0
    outputs = [g.conv(g.mul(wide, scale), 2), *[wide] * (inner == "output")]
    assert not striped(g.file(*outputs), 4)[1].rewrites


def bottleneck(g, size=32):
    x = g.input(1, size, size, 4, like=int8())
    for channels, stride in ((32, 1), (8, 2), (48, 1), (8, 2)):
        x = g.int8_conv(x, channels, int8(0.2), stride_h=stride, stride_w=stride)
    return x


def test_plans_trade_work_for_bytes(g):
    found = plans(tflite.read_bytes(g.file(bottleneck(g))).graphs[0], most_work=0.5)
    assert found[-1].bytes < 0.6 * found[0].bytes
    assert [plan.extra_work for plan in found] == sorted(plan.extra_work for plan in found)
    assert found[-1].extra_work <= 0.5


@pytest.mark.parametrize("seed", range(10))
def test_no_op_overwrites_bytes_that_are_still_to_be_read(seed):
    """Each byte of a simulated arena holds which element it is."""
    g = GraphMaker(seed)
    graph = striped(g.file(random_layers(g)), 2)[0].graphs[0]
    order = graph.schedule()
    offsets = arenas.first_fit(arenas.blocks(graph, order, shares=True), lambda block: (-block.last,))
    places = {value: offset + at for block, offset in offsets.items() for value, at in block.places.items()}
    arena, marks = np.zeros(arenas.extent(offsets) // 4, int), {}

    def view(value):
        return arena[places[value] // 4 :][: value.size].reshape(value.shape)

    def write(value, contents=None):
        fresh = np.arange(value.size).reshape(value.shape) + (len(marks) + 1 << 20)
        view(value)[...] = marks[value] = fresh if contents is None else contents

    write(graph.inputs[0])
    for op in order:
        if op.kind.name in ("SLICE", "CONCATENATION"):
            now, wanted = ([of(v) if v in places else v.data for v in op.inputs] for of in (view, marks.get))
            expected = op.spec.evaluate(op, *wanted)
            assert np.array_equal(op.spec.evaluate(op, *now), expected)
            write(op.output, expected)
        else:
            write(op.output)
            assert all(np.array_equal(view(value), marks[value]) for value in op.inputs if value in places)
    assert np.array_equal(view(graph.outputs[0]), marks[graph.outputs[0]])
