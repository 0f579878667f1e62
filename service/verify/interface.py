"""Checking a model whose interface was changed against the model before, as an app would call each."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from service.formats.tflite import ModelFile
from service.ir.graph import Model
from service.ir.interface import STATE_IN, STATE_OUT
from service.ir.types import Array
from service.runtimes import protocol
from service.runtimes.litert import PLAIN
from service.runtimes.protocol import Call, Outputs
from service.sandbox import Failed
from service.verify import feeds
from service.verify.checker import SEEDED, Check
from service.verify.comparison import Comparison, Reference
from service.verify.harness import Harness
from service.verify.measure import Band

_MOST_SAMPLES = 4


def check(harness: Harness, before: ModelFile, initial_state: Mapping[str, float], band: Band) -> Check:
    """The harness's original is the changed model. `initial_state` names the inputs that were variables before."""
    after, inputs = harness.original, harness.inputs
    if reason := feeds.why_not_compared(after.model):
        return Check(band.tolerance, [], [f"The change of interface: {reason}."])
    chosen = [*inputs.sample_feeds[:_MOST_SAMPLES], *SEEDED]
    calls = inputs.calls(after.model, chosen)
    old_calls = [feeds.translated(call, after.model, before.model) for call in calls]
    expected = harness.run(PLAIN, before, old_calls)
    if isinstance(expected, Failed):
        return Check(band.tolerance, [], [f"The change of interface: the original does not run: {expected.reason}"])
    run = harness.runner.call(PLAIN.name, lambda: _outputs(after, calls, initial_state), harness.seconds_for(calls))
    if isinstance(run, Failed):
        return Check(band.tolerance, [Comparison(failure=f"the changed model does not run: {run.reason}")])
    values = [call.output_values(before.model) for call in old_calls]
    actual = [
        [feeds.converted(*each) for each in zip(outputs, call.output_values(after.model), old_values, strict=False)]
        for outputs, call, old_values in zip(run.value, calls, values, strict=True)
    ]
    differences = Reference({PLAIN: expected.outputs}).differences(PLAIN, actual, values, band)
    label = f"{len(chosen)} inputs in a row, through the old interface and the new"
    return Check(band.tolerance, [Comparison(differences, inputs=label, used_samples=chosen[0].sample is not None)])


def _outputs(file: ModelFile, calls: list[Call], initial_state: Mapping[str, float]) -> Outputs:
    """Make the calls, and pass each state output on to the next call as the report tells the app to."""
    session, results = PLAIN.load(file.path), []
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
