"""Checking a model whose interface was changed against the model before, as an app would call each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from service.formats.tflite import ModelFile
from service.ir.graph import Model, Value
from service.ir.interface import Note, Selection
from service.ir.state import STATE_IN, STATE_OUT
from service.ir.types import Array
from service.runtimes import protocol
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Outputs, Runtime
from service.sandbox import Failed
from service.verify import budget, feeds
from service.verify.checker import SEEDED, Check
from service.verify.comparison import Comparison, Reference
from service.verify.harness import Harness
from service.verify.measure import Band

_MOST_SAMPLES = 4


def check(harness: Harness, before: ModelFile, notes: Sequence[Note], band: Band) -> Check:
    """The harness's original is the changed model, whose tensors still have the ids that they had before."""
    after, inputs = harness.original, harness.inputs
    if reason := feeds.why_not_compared(after.model):
        return Check(band.tolerance, [], [f"The change of interface: {reason}."])
    wanted = [*inputs.sample_feeds[:_MOST_SAMPLES], *SEEDED]
    chosen = wanted[: budget.affordable(wanted, harness.budget / 4, 2 * harness.work.fast, least=2)]
    runtime = PLAIN if 2 * harness.work.plain * len(chosen) <= harness.budget / 4 else XNNPACK
    calls = inputs.calls(after.model, chosen)
    transposed = {each for note in notes for each in note.transposed}
    old_calls = [feeds.translated(call, after.model, before.model, transposed) for call in calls]
    old_run = harness.run(runtime, before, old_calls)
    if isinstance(old_run, Failed):
        return Check(band.tolerance, [], [f"The change of interface: the original does not run: {old_run.reason}"])
    initial_state = {name: number for note in notes for name, number in note.initial_state.items()}
    run = harness.runner.call(
        runtime.name, partial(_outputs, runtime, after, calls, initial_state), harness.seconds_for(calls)
    )
    if isinstance(run, Failed):
        run.raise_for_limit("Checking the new interface")
        return Check(band.tolerance, [Comparison(failure=f"the changed model does not run: {run.reason}")])
    selections = {output: part for note in notes for output, part in note.selections.items()}
    pairs = [
        list(_paired(before.model, after.model, selections, transposed, *each))
        for each in zip(old_calls, old_run.outputs, calls, run.value, strict=True)
    ]
    expected, actual = [[pair.want for pair in each] for each in pairs], [[pair.got for pair in each] for each in pairs]
    differences = Reference({runtime: expected}).differences(
        runtime, actual, [[p.value for p in each] for each in pairs], band
    )
    label = f"{len(chosen)} inputs in a row, through the old interface and the new"
    return Check(band.tolerance, [Comparison(differences, inputs=label, used_samples=chosen[0].sample is not None)])


class _Pair(NamedTuple):
    value: Value
    want: Array
    got: Array


def _paired(
    before: Model,
    after: Model,
    selections: Mapping[int, Selection],
    transposed: Collection[int],
    old_call: Call,
    old_outputs: list[Array],
    call: Call,
    outputs: list[Array],
) -> Iterator[_Pair]:
    """Each output that both models have, in one form: the part that was taken, or else the old type and rank."""
    old = {value.id: (value, array) for value, array in zip(old_call.output_values(before), old_outputs, strict=True)}
    given = {value.name: array for value, array in zip(call.input_values(after), call.inputs, strict=True)}
    for value, got in zip(call.output_values(after), outputs, strict=True):
        if value.id in selections:
            yield _Pair(value, selections[value.id].of(old[value.id][1], given), got)
        elif value.id in old:
            yield _Pair(*old[value.id], feeds.converted(got, value, old[value.id][0], transposed))


def _outputs(runtime: Runtime, file: ModelFile, calls: list[Call], initial_state: Mapping[str, float]) -> Outputs:
    """Make the calls, and pass each state output on to the next call as the report tells the app to."""
    session, results = runtime.load(file.path), []
    state: dict[str, Array] = {}
    for call in calls:
        results.append(protocol.run(session, _with_state(call, file.model, state, initial_state)))
        for value, array in zip(call.output_values(file.model), results[-1], strict=True):
            if (name := value.name.removesuffix(STATE_OUT) + STATE_IN) in initial_state:
                state[name] = array
    return results


def _with_state(call: Call, model: Model, state: Mapping[str, Array], initial: Mapping[str, float]) -> Call:
    arrays = [
        state.get(value.name, np.full_like(array, initial[value.name])) if value.name in initial else array
        for value, array in zip(call.input_values(model), call.inputs, strict=True)
    ]
    return replace(call, inputs=arrays)
