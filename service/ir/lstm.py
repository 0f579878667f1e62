"""UNIDIRECTIONAL_SEQUENCE_LSTM that starts each call from zeros.

The op keeps its state in two variable tensors. Ops before it write zeros to those, which makes the three stateless.
"""

from collections.abc import Sequence

import numpy as np

from service.ir import dims
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Activation, Buffer, DType, Options, Quant

WEIGHTS, BIASES, STATES = slice(1, 9), slice(12, 16), slice(18, 20)
HIDDEN = Quant.of(1 / 127)
"""An output in int8 lies between -1 and 1."""


def starts_from_zeros(op: Op) -> bool:
    states = op.inputs[STATES] if op.kind is Kind.UNIDIRECTIONAL_SEQUENCE_LSTM else ()
    return len(states) == 2 and all(value.producer and is_a_reset(value.producer) for value in states)


def is_a_reset(op: Op) -> bool:
    if op.kind not in (Kind.ZEROS_LIKE, Kind.QUANTIZE) or (len(op.inputs), len(op.outputs)) != (1, 1):
        return False
    return op.output.variable and op.input.data is not None and not op.input.data.any()


def fused(sequence: Value, weights: Sequence[Value], biases: Sequence[Value], cell: Value, time_major: bool) -> Op:
    """The four weights of the input come first. `cell` gives the cell's type, and the result has the sequence's."""
    units, batch = dims.example(biases[0].shape)[0], dims.example(sequence.shape)[time_major]
    hidden = Value(sequence.dtype, (batch, units), sequence.quant and HIDDEN)
    operands = (
        sequence,
        *weights,
        *[ABSENT] * 3,
        *biases,
        *[ABSENT] * 2,
        _zeroed(hidden, hidden),
        _zeroed(cell, hidden),
    )
    result = Value(hidden.dtype, (*sequence.shape[:2], units), hidden.quant)
    options = Options(fused_activation_function=Activation.TANH, time_major=time_major)
    result.producer = Op(
        Kind.UNIDIRECTIONAL_SEQUENCE_LSTM, (*operands, *[ABSENT] * 4), (result,), options, position=-1, plain=False
    )
    return result.producer


def _zeroed(like: Value, hidden: Value) -> Value:
    """LiteRT's ZEROS_LIKE takes no 8 or 16 bits."""
    state = Value(like.dtype, hidden.shape, like.quant, variable=True)
    zeros = Value(DType.FLOAT32, hidden.shape, buffer=Buffer.of(np.zeros(hidden.size, np.float32)))
    kind = Kind.QUANTIZE if like.quant else Kind.ZEROS_LIKE
    state.producer = Op(kind, (zeros,), (state,), position=-1, ordered=True, plain=False)
    return state
