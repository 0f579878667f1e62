"""Fusing LSTMs, in the ways that exporters write them."""

import itertools

import numpy as np
import pytest

from service.formats import tflite
from service.rules.lower.lstm import fuse_lstm_loop, fuse_unrolled_lstm
from service.rules.simplify.cleanup import unused_subgraphs
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from tests.graphs import MEMORY_BYTES, SECONDS, kinds
from tests.interface.calls import called, close, normal
from tests.interface.test_streaming import streamed

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
STEPS, DEPTH, UNITS = 5, 3, 4


def cell_maker(random, depth=DEPTH, units=UNITS, order="ifgo", joined=False, squash="tanh"):
    weights, bias = random.standard_normal((4 * units, depth + units)) / 2, random.standard_normal(4 * units)

    def cell(g, x, hidden, memory):
        if joined:
            sums = g.fully_connected(g.concatenation(x, hidden, axis=1), weights, bias)
        else:
            sums = g.add(
                g.fully_connected(x, weights[:, :depth], bias), g.fully_connected(hidden, weights[:, depth:], None)
            )
        gates = dict(zip(order, g.split(sums, 4, 1), strict=True))
        memory = g.add(g.mul(memory, g.logistic(gates["f"])), g.mul(g.logistic(gates["i"]), g.tanh(gates["g"])))
        return g.mul(getattr(g, squash)(memory), g.logistic(gates["o"])), memory

    return cell


def unrolled(g, x, cell, backward=False, first=0.0, units=UNITS):
    """The outputs as [batch, steps, units], and the last cell."""
    hidden = memory = g.constant(np.full((x.shape[0], units), first))
    outputs = []
    for step in g.unpack(x, 1)[:: -1 if backward else 1]:
        hidden, memory = cell(g, step, hidden, memory)
        outputs.append(hidden)
    return g.pack(outputs[:: -1 if backward else 1], 1), memory


def looped(g, x, cell, backward=False, first=0.0, units=UNITS):
    batch, steps, _ = x.shape

    def body(g, turn, hidden, memory, rows, sequence):
        at = g.sub(steps - 1, turn) if backward else turn
        hidden, memory = cell(g, g.gather(sequence, at), hidden, memory)
        rows = g.dynamic_update_slice(rows, g.reshape(hidden, [1, batch, units]), g.mul(at, [1, 0, 0]))
        return [g.add(turn, 1), hidden, memory, rows, sequence]

    state = np.full((batch, units), first)
    operands = 0, state, state.copy(), np.zeros((steps, batch, units)), g.transpose(x, [1, 0, 2])
    _, _, memory, rows, _ = g.loop(lambda g, turn, *_: [g.less(turn, steps)], body, *operands)
    return g.transpose(rows, [1, 0, 2]), memory


FORMS = {"unrolled": (unrolled, fuse_unrolled_lstm), "loop": (looped, fuse_lstm_loop)}
both_forms = pytest.mark.parametrize(("form", "rule"), FORMS.values(), ids=FORMS)


@both_forms
@pytest.mark.parametrize(
    ("order", "backward", "joined"), [("ifgo", False, False), ("iofg", True, False), ("gfoi", True, True)]
)
def test_any_order_of_gates_and_either_direction(g, form, rule, order, backward, joined):
    outputs, _ = form(g, g.input(2, STEPS, DEPTH), cell_maker(g.random, order=order, joined=joined), backward)
    found = g.ops_after([rule, unused_subgraphs], outputs)
    assert found.count(FUSED) == 1
    assert not {"WHILE", "LOGISTIC"} & set(found)


@both_forms
def test_each_call_starts_from_zeros_and_the_cell_is_not_clipped(g, form, rule, saved):
    def cell(g, x, hidden, memory):
        sums = g.add(
            g.fully_connected(x, np.full((4, 1), 9.0), None), g.fully_connected(hidden, np.full((4, 1), 0.1), None)
        )
        i, f, c, o = g.split(g.add(sums, [0.0, 0.0, 0.0, 20.0]), 4, 1)
        memory = g.add(g.mul(g.logistic(f), memory), g.mul(g.logistic(i), g.tanh(c)))
        return g.mul(g.logistic(o), g.tanh(memory)), memory

    # The cell climbs to 15, and then loses a share at each step, so a clip would show in the last outputs.
    x = np.float32([[1] * 15 + [0] * 6]).reshape(1, -1, 1)
    outputs, _ = form(g, g.input(*x.shape), cell, units=1)
    before, after = saved(g.file(outputs)), saved(tflite.write_bytes(g.after(rule, outputs)), "fused.tflite")
    for runtime in (PLAIN, XNNPACK):
        for run in Runner(MEMORY_BYTES).run(runtime, after, [Call([x])] * 3, SECONDS).outputs:
            assert close(run, called(before, x))


@both_forms
def test_another_first_state_stays(g, form, rule):
    outputs, _ = form(g, g.input(1, STEPS, DEPTH), cell_maker(g.random), first=0.5)
    assert "start from zeros" in g.refusal(rule, outputs)


def test_a_loop_whose_cell_is_an_output_stays(g):
    assert "such as its cell" in g.refusal(fuse_lstm_loop, *looped(g, g.input(1, STEPS, DEPTH), cell_maker(g.random)))


def test_steps_with_different_weights_stay(g):
    cells = itertools.cycle([cell_maker(g.random), cell_maker(g.random)])
    outputs, _ = unrolled(g, g.input(1, STEPS, DEPTH), lambda *operands: next(cells)(*operands))
    assert "different weights" in g.refusal(fuse_unrolled_lstm, outputs)


def test_a_decoder_that_reads_its_own_output_stays(g):
    cell = cell_maker(g.random, depth=UNITS)
    outputs, _ = unrolled(g, g.input(1, STEPS, UNITS), lambda g, x, h, c: cell(g, g.add(x, h), h, c))
    assert "its own steps" in g.refusal(fuse_unrolled_lstm, outputs)


@both_forms
def test_another_activation_is_no_lstm(g, form, rule):
    def network(g, squash):
        return form(g, g.input(1, STEPS, DEPTH), cell_maker(g.random, squash=squash))[0]

    g.assert_stays(rule, network(g, "relu"), unlike=lambda g: network(g, "tanh"))


def stacked(g, form):
    x = g.input(1, STEPS, DEPTH)
    both = g.concatenation(*(form(g, x, cell_maker(g.random), backward)[0] for backward in (False, True)), axis=2)
    return g.dense(form(g, both, cell_maker(g.random, depth=2 * UNITS))[0], 3, keep_num_dims=True)


@pytest.mark.parametrize("form", [unrolled, looped])
def test_stacked_and_bidirectional_ones_leave_few_ops(g, form, result_of, made):
    result_of(g.file(stacked(g, form)), target="micro")
    assert kinds(made()).count(FUSED) == 3
    assert len(kinds(made())) < 20


def test_int8(g, result_of, made):
    data = g.file(stacked(g, looped))
    result = result_of(data, {g.inputs[0].name: normal(32, 1, STEPS, DEPTH)}, target="micro", quantize="int8")
    assert {op.output.dtype.label for op in made().ops() if op.kind.name == FUSED} == {"int8"}
    assert 0 < result.quantization.measures[0].error < 0.1


@pytest.mark.parametrize("form", [unrolled, looped])
def test_it_can_be_streamed(g, form, result_of, saved, tmp_path):
    data = g.file(form(g, g.input(2, STEPS, DEPTH), cell_maker(g.random))[0])
    assert result_of(data, stream="1", chunk=[1, 2]).verification.status == "verified"
    x = normal(2, STEPS, DEPTH)
    assert close(streamed(tmp_path / "out.tflite", [x], [2, 1, 2]), called(saved(data), x))


@pytest.mark.parametrize(("units", "count"), [(16, 1), (64, 0)])
def test_on_a_cpu_only_a_small_loop_is_fused(g, units, count, result_of, made):
    outputs, _ = looped(g, g.input(1, STEPS, DEPTH), cell_maker(g.random, units=units), units=units)
    result_of(g.file(outputs), static=True)
    assert kinds(made()).count(FUSED) == count
