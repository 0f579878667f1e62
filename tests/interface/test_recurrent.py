"""io=state on the built-in LSTM, RNN and SVDF ops."""

import numpy as np
import pytest

from service.errors import InvalidOption
from service.formats import tflite
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Activation, DType, Options
from tests.graphs import random_inputs, run

BATCH, STEPS, DEPTH, UNITS = 2, 3, 5, 4


def variable(*shape):
    return Value(DType.FLOAT32, shape, variable=True)


def recurrent_op(g, kind, operands, *shapes, activation=Activation.TANH, **options):
    outputs = tuple(Value(DType.FLOAT32, shape) for shape in shapes)
    g.ops.append(Op(kind, tuple(operands), outputs, Options(options, fused_activation_function=activation)))
    return outputs


def lstm_operands(g, coupled=False, peepholes=False, width=UNITS):
    """The weights of one direction, and its two states."""

    def gates(count, *shape):
        return [ABSENT if coupled else g.weights(*shape), *(g.weights(*shape) for _ in range(count - 1))]

    projection = [g.weights(width, UNITS), g.weights(width)] if width != UNITS else [ABSENT] * 2
    weights = [*gates(4, UNITS, DEPTH), *gates(4, UNITS, width), *(gates(3, UNITS) if peepholes else [ABSENT] * 3)]
    return [*weights, *gates(4, UNITS), *projection], [variable(BATCH, width), variable(BATCH, UNITS)]


def rnn_operands(g):
    return [g.weights(UNITS, DEPTH), g.weights(UNITS, UNITS), g.weights(UNITS), variable(BATCH, UNITS)]


def sequence_lstm(g, steps=STEPS):
    weights, states = lstm_operands(g)
    operands = [g.input(BATCH, steps, DEPTH), *weights, *states]
    return recurrent_op(g, Kind.UNIDIRECTIONAL_SEQUENCE_LSTM, operands, (BATCH, steps, UNITS), cell_clip=0.8)


def lstm_with_everything(g):
    weights, states = lstm_operands(g, coupled=True, peepholes=True, width=3)
    operands = [g.input(BATCH, DEPTH), *weights, *states, ABSENT, *(g.weights(UNITS) for _ in range(3))]
    return recurrent_op(g, Kind.LSTM, operands, (BATCH, 3), proj_clip=1.0)


def bidirectional_lstm(g):
    (forward, first), (backward, second) = lstm_operands(g, peepholes=True), lstm_operands(g)
    operands = [g.input(STEPS, BATCH, DEPTH), *forward, *backward, *first, *second, *[ABSENT] * 9]
    shape = (STEPS, BATCH, 2 * UNITS)
    return recurrent_op(g, Kind.BIDIRECTIONAL_SEQUENCE_LSTM, operands, shape, time_major=True, merge_outputs=True)


def rnn(g):
    operands = [g.input(BATCH, DEPTH), *rnn_operands(g)]
    return recurrent_op(g, Kind.RNN, operands, (BATCH, UNITS), activation=Activation.RELU)


def sequence_rnn(g):
    operands = [g.input(STEPS, BATCH, DEPTH), *rnn_operands(g)]
    return recurrent_op(g, Kind.UNIDIRECTIONAL_SEQUENCE_RNN, operands, (STEPS, BATCH, UNITS), time_major=True)


def bidirectional_rnn(g):
    operands = [g.input(BATCH, STEPS, DEPTH), *rnn_operands(g), *rnn_operands(g), *[ABSENT] * 3]
    return recurrent_op(g, Kind.BIDIRECTIONAL_SEQUENCE_RNN, operands, *[(BATCH, STEPS, UNITS)] * 2)


def svdf(g):
    weights = [g.weights(2 * UNITS, DEPTH), g.weights(2 * UNITS, 3), g.weights(UNITS)]
    operands = [g.input(BATCH, DEPTH), *weights, variable(BATCH, 2 * UNITS * 3)]
    return recurrent_op(g, Kind.SVDF, operands, (BATCH, UNITS), activation=Activation.RELU, rank=2)


@pytest.mark.parametrize(
    "layer", [sequence_lstm, lstm_with_everything, bidirectional_lstm, rnn, sequence_rnn, bidirectional_rnn, svdf]
)
def test_an_app_that_passes_the_state_on_gets_the_same_results(g, layer, result_of, made):
    outputs = layer(g)
    data = g.file(*outputs)
    feeds = [random_inputs(tflite.read_bytes(data), seed % 2) for seed in range(4)]
    result_of(data, io="state", require=["verified"])
    assert not any(value.variable for value in made().graphs[0].values())
    state = [np.zeros(value.shape, np.float32) for value in made().graphs[0].inputs[1:]]
    for feed, expected in zip(feeds, run(data, feeds), strict=True):
        (got,) = run(tflite.write_bytes(made()), [[*feed, *state]])
        state = got[len(outputs) :]
        np.testing.assert_allclose(got[: len(outputs)], expected, rtol=1e-4, atol=1e-4)


def test_a_long_sequence_is_refused(g, result_of):
    with pytest.raises(InvalidOption, match="out of a UNIDIRECTIONAL_SEQUENCE_LSTM"):
        result_of(g.file(*sequence_lstm(g, steps=300)), io="state")


def test_an_lstm_comes_wholly_onto_the_gpu(g, gpu, result_of):
    data = g.file(*sequence_lstm(g))
    assert "io=state" in result_of(data, target="gpu").accelerator.ops[0].advice
    assert result_of(data, target="gpu", io="state").accelerator.verdict == "right"
