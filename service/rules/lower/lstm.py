"""An LSTM as the one op that microcontrollers and NPUs have a kernel for."""

import itertools
from collections.abc import Sequence

import numpy as np

from service.analysis.elements import Elements, Tracer
from service.analysis.loops import Loop, upstream
from service.analysis.lstms import Lstm, NotAnLstm, Recognizer
from service.ir import dims, lstm
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule

_MOST_STEPS = 1024


@rule(Kind.MUL)
def fuse_unrolled_lstm(op: Op, build: RuleBuilder) -> Outcome:
    """The cells of an unrolled LSTM become one UNIDIRECTIONAL_SEQUENCE_LSTM, which starts each call from zeros."""
    recognizer = Recognizer(Tracer())
    last = recognizer.cell_of(Elements.all_of(op.output)) if op.output.is_static and op.output.size else None
    if last is None or not _is_read_once(last.cell.value):
        return None
    try:
        found = recognizer.ending_in(last)
        results, is_reversed = _fused(build, found)
    except NotAnLstm as error:
        return Refusal(str(error))
    if not all(
        each.are(Elements(each.value, last.hidden.indices)) and each.value.size == op.output.size
        for each in found.outputs
    ):
        return Refusal("it shares its ops with another")
    # In the order of the input, the slices of a backward LSTM lie side by side, and so can be merged.
    results = _reversed(build, results) if is_reversed else results
    steps = found.outputs[::-1] if is_reversed else found.outputs
    if all(each.value.shape == results.shape[1:] and _is_packed(each.value) for each in steps):
        return dict(zip((each.value for each in steps), build.unpack(results, 0), strict=True))
    return {each.value: _step(build, results, turn, each.value) for turn, each in enumerate(steps)}


def _is_packed(value: Value) -> bool:
    return any(user.kind is Kind.PACK for user in value.users)


def _is_read_once(cell: Value) -> bool:
    """A cell that is read again is not the last one, or is an output, which the fused op does not give."""
    while (user := cell.sole_user) and user.has(Trait.RESHAPES):
        cell = user.output
    return user is not None


@rule(Kind.WHILE)
def fuse_lstm_loop(op: Op, build: RuleBuilder) -> Outcome:
    """A loop over an LSTM's cell becomes one UNIDIRECTIONAL_SEQUENCE_LSTM, which starts each call from zeros."""
    loop = Loop(op)
    products = [each.output for each in loop.body.schedule() if each.kind is Kind.MUL and each.output.is_static]
    if not any(value.size and Recognizer(Tracer()).cell_of(Elements.all_of(value)) for value in products):
        return None
    if not (turns := loop.turns(_MOST_STEPS)):
        return Refusal(f"it needs a fixed number of steps, and {_MOST_STEPS} at most")
    recognizer = Recognizer(tracer := Tracer(loop, turns))
    cells = (recognizer.cell_of(Elements.all_of(value, len(turns) - 1)) for value in products if value.size)
    last = next(filter(None, cells))
    # Following every turn takes seconds, so the target is asked first.
    if reason := build.context.dislikes(_blank_lstm(len(turns), *last.hidden.indices.shape)):
        return Refusal(reason)
    try:
        found = recognizer.ending_in(last)
        results, _ = _fused(build, found)
        used = (value for value in op.outputs if value.users or value.is_output)
        return {value: _loop_result(build, results, _places(tracer, found, value), value) for value in used}
    except NotAnLstm as error:
        return Refusal(str(error))


def _blank_lstm(steps: int, batch: int, units: int) -> Op:
    """The fused op for these sizes, without its weights."""
    sequence, weights, bias = (
        Value(DType.FLOAT32, shape) for shape in ((steps, batch, units), (units, units), (units,))
    )
    return lstm.fused(sequence, [weights] * 8, [bias] * 4, sequence, time_major=True)


def _places(tracer: Tracer, found: Lstm, result: Value) -> Array:
    """Where each element of a loop's result lies among the outputs of all steps."""
    steps = {(each.value, each.turn): turn for turn, each in enumerate(found.outputs)}
    places = np.empty(result.size, int)
    for own, source in tracer.origins(Elements.all_of(result)):
        if (source.value, source.turn) not in steps or not result.is_static:
            raise NotAnLstm("the loop gives more than the LSTM's outputs, such as its cell")
        places[own] = steps[source.value, source.turn] * source.value.size + source.indices
    return places


def _loop_result(build: RuleBuilder, results: Value, places: Array, like: Value) -> Value:
    steps = np.arange(results.size).reshape(dims.example(results.shape)[0], -1)
    if np.array_equal(places, steps[-1]):
        return _step(build, results, len(steps) - 1, like)
    if np.array_equal(places, steps.ravel()):
        return build.reshape(results, like.shape)
    if np.array_equal(places, steps[::-1].ravel()):
        return build.reshape(_reversed(build, results), like.shape)
    raise NotAnLstm("the loop stores its outputs in an unusual order")


def _step(build: RuleBuilder, results: Value, turn: int, like: Value) -> Value:
    return build.reshape(build.slice(results, {0: range(turn, turn + 1)}), like.shape)


def _reversed(build: RuleBuilder, sequence: Value) -> Value:
    return build.op(Kind.REVERSE_V2, sequence, build.ints([0]))


def _fused(build: RuleBuilder, found: Lstm) -> tuple[Value, bool]:
    """The outputs as [steps, batch, units], and whether the LSTM reads its input from the end."""
    read = [each for step in found.inputs for each in step]
    sources = upstream(each.value for each in read)
    if any(each.turn is not None for each in read) or any(each.value in sources for each in found.outputs):
        raise NotAnLstm("its input depends on its own steps")
    if len(set(map(len, found.inputs))) > 1:
        raise NotAnLstm("its steps read different inputs")
    parts = [_sequence(build, steps) for steps in zip(*found.inputs, strict=True)]
    sequence = build.concatenate([_reversed(build, part) if is_reversed else part for part, is_reversed in parts], 2)
    of_input, of_hidden, biases = (
        [build.constant(a, DType.FLOAT32) for a in own] for own in zip(*found.gates, strict=True)
    )
    made = lstm.fused(sequence, of_input + of_hidden, biases, sequence, time_major=True)
    return made.output, all(is_reversed for _, is_reversed in parts)


def _sequence(build: RuleBuilder, inputs: Sequence[Elements]) -> tuple[Value, bool]:
    """The inputs as [steps, batch, depth], and whether that has them in reverse."""
    wanted, source = np.stack([each.indices for each in inputs]), inputs[0].value
    if all(each.value is source for each in inputs) and source.size == wanted.size:
        for order, step in itertools.product(itertools.permutations(range(3)), (1, -1)):
            stored = [wanted.shape[axis] for axis in np.argsort(order)]
            if np.array_equal(np.arange(source.size).reshape(stored).transpose(order)[::step], wanted):
                return build.transpose(build.reshape(source, stored), order), step < 0
    if all(np.array_equal(each.indices.ravel(), np.arange(each.value.size)) for each in inputs):
        return build.concatenate([build.reshape(each.value, (1, *wanted.shape[1:])) for each in inputs], 0), False
    raise NotAnLstm("it reads only a part of its input, or in an unusual order")
