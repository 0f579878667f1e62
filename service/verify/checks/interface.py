"""Checking a model whose interface was changed against the model before, as an app would call each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service.errors import JobDied
from service.formats.tflite import ModelFile
from service.interface.forms import Note, Selection
from service.interface.state import STATE_IN, STATE_OUT
from service.ir.graph import Model, Value
from service.ir.types import Array
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify.baseline import Baseline
from service.verify.comparison import Check
from service.verify.harness import Harness
from service.verify.inputs import choice, feeds
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Function


def check(harness: Harness, before: ModelFile, notes: Sequence[Note], band: Band) -> Check:
    """The harness's original is the changed model, whose tensors still have the ids that they had before."""
    after, inputs = harness.original, harness.inputs
    if reason := feeds.why_not_compared(after.model):
        return Check(band.tolerance, [], [f"The change of interface: {reason}."])
    chosen = harness.affordable(choice.varied(inputs), share=1 / 8, least=2)
    calls, adapters = inputs.calls(after.model, chosen), _Adapters(before.model, after.model, notes)
    baseline = Baseline.of(harness, before, calls, harness.plain_runs(calls, harness.budget / 8), adapters.old)
    if isinstance(baseline, Failed):
        return Check(band.tolerance, [], [f"The change of interface: the original does not run: {baseline.reason}"])
    found = baseline.compare(after, Differences(band, adapters.shared_outputs), adapters.new)
    if found.failure and found.hit_limit:
        raise JobDied(f"Checking the new interface ran past a limit: {found.failure}.")
    label = f"{len(chosen)} inputs in a row, through the old interface and the new"
    return Check(band.tolerance, [replace(found, inputs=label, used_samples=chosen[0].sample is not None)])


@dataclass(frozen=True)
class _Adapters:
    """Both models take the new one's calls, and give the outputs that they share in one form.

    That form is the part that was taken, or else the old type and rank.
    """

    before: Model
    after: Model
    notes: Sequence[Note]

    def shared_outputs(self, call: Call) -> list[Value]:
        old = self._old_outputs(call)
        shared = (value for value in call.output_values(self.after) if value.id in old)
        return [value if value.id in self._selections else old[value.id] for value in shared]

    def old(self, model: Function) -> Function:
        def run(call: Call) -> list[Array]:
            arrays = model(feeds.translated(call, self.after, self.before, self._transposed))
            outputs = {value.id: array for value, array in zip(call.output_values(self.before), arrays, strict=True)}
            given = {value.name: array for value, array in zip(call.input_values(self.after), call.inputs, strict=True)}
            for tensor in self._selections.keys() & outputs.keys():
                outputs[tensor] = self._selections[tensor].of(outputs[tensor], given)
            return [outputs[value.id] for value in self.shared_outputs(call)]

        return run

    def new(self, model: Function) -> Function:
        """Each state output is passed on to the next call, as the report tells the app to."""
        initial = {name: number for note in self.notes for name, number in note.initial_state.items()}
        state: dict[str, Array] = {}

        def run(call: Call) -> list[Array]:
            arrays = [
                state.get(value.name, np.full_like(array, initial[value.name])) if value.name in initial else array
                for value, array in zip(call.input_values(self.after), call.inputs, strict=True)
            ]
            old, outputs = self._old_outputs(call), []
            for value, array in zip(call.output_values(self.after), model(replace(call, inputs=arrays)), strict=True):
                state[value.name.removesuffix(STATE_OUT) + STATE_IN] = array
                if value.id in self._selections:
                    outputs.append(array)
                elif value.id in old:
                    outputs.append(feeds.converted(array, value, old[value.id], self._transposed))
            return outputs

        return run

    def _old_outputs(self, call: Call) -> dict[int, Value]:
        return {value.id: value for value in call.output_values(self.before)}

    @cached_property
    def _selections(self) -> dict[int, Selection]:
        return {output: part for note in self.notes for output, part in note.selections.items()}

    @cached_property
    def _transposed(self) -> set[int]:
        return {tensor for note in self.notes for tensor in note.transposed}
