"""Checking a model whose interface was changed against the model before, through the adapters of the change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from service.errors import JobDied
from service.formats.tflite import ModelFile
from service.interface.change import Adapter, Change, Run, Tensors, Wrap
from service.ir import dims
from service.ir.graph import Graph, Model, Value
from service.ir.types import Array
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import subjects
from service.verify.baseline import Baseline
from service.verify.compare import compare
from service.verify.comparison import Check, Comparison
from service.verify.harness import Harness
from service.verify.inputs import choice, feeds
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Function

_PADDED_FEEDS = 3


def check(old: Harness, new: Harness, change: Change, band: Band) -> Check:
    """The changed model's tensors still have the ids that they had before. Either harness may have samples."""
    if reason := feeds.why_not_compared(new.original.model):
        return Check(band.tolerance, [], [f"The change of interface: {reason}."])
    found = _through(change.adapters, old, new, band)
    if not found.comparisons and (fallbacks := change.fallbacks()):
        return _through(fallbacks, old, new, band)
    return found


def _through(adapters: Sequence[Adapter], old: Harness, new: Harness, band: Band) -> Check:
    comparisons, obstacles = [], []
    for adapter in adapters:
        found = _Through(old, new, adapter, band).outcome()
        if isinstance(found, str):
            obstacles.append(f"The outputs {adapter.how}: {found}")
            continue
        comparisons.append(found)
        if found.mismatch:
            break
    return Check(
        band.tolerance,
        comparisons,
        obstacles or ["The new interface: no run of the original is a reference for it."] * (not adapters),
    )


def _entry(call: Call, model: Model) -> Graph:
    signature = call.signature_in(model)
    return signature.graph if signature else model.graphs[0]


def by_ids(function: Function, model: Model) -> Run:
    """The main graph is called by position, and any other by its signature."""

    def run(entry: int, given: Tensors) -> Tensors:
        if entry == model.graphs[0].id:
            call = Call([given[value.id] for value in model.graphs[0].inputs])
        else:
            signature = next(each for each in model.signatures if each.graph.id == entry)
            call = Call.of(signature, [given[value.id] for _, value in signature.inputs])
        return {value.id: array for value, array in zip(call.output_values(model), function(call), strict=True)}

    return run


@dataclass(frozen=True)
class _Through:
    old: Harness
    new: Harness
    adapter: Adapter
    band: Band

    def outcome(self) -> Comparison | str:
        """Or why nothing could be compared."""
        harness, (before, after) = self._harness, self._files
        chosen = [replace(feed, shapes=self.adapter.shapes) for feed in self._feeds()]
        calls = harness.inputs.calls(harness.original.model, chosen)
        left_out = self._reached_by_padding(calls)
        if isinstance(left_out, Failed):
            return f"it does not run on padded inputs: {left_out.reason}"
        if not any(self._compared(call, left_out) for call in calls):
            return "the padding changes them, so a padded input is no reference for a shorter one."
        plain = harness.plain_runs(calls, harness.budget / 8)
        baseline = Baseline.of(self._slower, before, calls, plain, self._around(before, self.adapter.old, left_out))
        if isinstance(baseline, Failed):
            return f"the original does not run: {baseline.reason}"
        metric = Differences(self.band, lambda call: self._compared(call, left_out))
        found = baseline.compare(after, metric, self._around(after, self.adapter.new, left_out))
        if found.failure and found.hit_limit:
            raise JobDied(f"Checking the new interface ran past a limit: {found.failure}.")
        label = f"{len(chosen)} inputs in a row, {self.adapter.how}"
        label += f", but for {len(left_out)} outputs that padding changes" * bool(left_out)
        return replace(found, inputs=label, used_samples=chosen[0].sample is not None)

    @property
    def _slower(self) -> Harness:
        """Its time limit holds for both sides, since either may do the other's work in pieces."""
        return max(self.old, self.new, key=lambda harness: harness.seconds)

    @cached_property
    def _files(self) -> list[ModelFile]:
        sides = zip((self.old, self.new), self.adapter.stand_ins, strict=True)
        return [harness.write(stand_in) if stand_in else harness.original for harness, stand_in in sides]

    @cached_property
    def _harness(self) -> Harness:
        """That of the model whose calls both take. Samples have its own shapes, and so suit no others."""
        side = 0 if self.adapter.takes_old_calls else 1
        harness, file = (self.old, self.new)[side], self._files[side]
        stored = {value.id: dims.example(value.shape) for graph in file.model.entries() for value in graph.inputs}
        if file is harness.original and self.adapter.shapes.items() <= stored.items():
            return harness
        return replace(harness, original=file, inputs=feeds.Inputs(file.model))

    def _feeds(self) -> list[Feed]:
        """A mask of random numbers may hide a whole row, whose results then come from the padding."""
        inputs = self._harness.inputs
        padded = [Feed(Style.PADDED, seed=seed) for seed in range(_PADDED_FEEDS)]
        if self.adapter.control or (self.adapter.needs_true_masks and inputs.suited_feeds([Style.PADDED])):
            wanted = [*inputs.sample_feeds[: choice.EARLY_SAMPLES], *padded]
        else:
            wanted = choice.varied(inputs)
        return self._harness.affordable(wanted, share=1 / 8, least=2)

    def _reached_by_padding(self, calls: list[Call]) -> set[int] | Failed:
        if (control := self.adapter.control) is None:
            return set()
        side = 0 if control.new is self.adapter.new else 1
        file = self._files[side]
        one, other = (
            self._slower.subject(XNNPACK, file).adapted(self._around(file, (each.old, each.new)[side], ()))
            for each in (self.adapter, control)
        )
        evidence = compare(one, other, calls, Differences(self.band, lambda call: self._compared(call, ())))
        return evidence.obstacle or evidence.failure or {each.tensor for each in evidence.measures if each.is_wrong}

    def _compared(self, call: Call, left_out: Collection[int]) -> list[Value]:
        outputs = (value for value in call.output_values(self._harness.original.model) if value.id not in left_out)
        return list(filter(None, (self.adapter.measured_as.get(value.id, value) for value in outputs)))

    def _around(self, file: ModelFile, wrap: Wrap, left_out: Collection[int]) -> subjects.Adapter:
        model = self._harness.original.model

        def adapter(function: Function) -> Function:
            run = wrap(by_ids(function, file.model))

            def answer(call: Call) -> list[Array]:
                given = {value.id: array for value, array in zip(call.input_values(model), call.inputs, strict=True)}
                outputs = run(_entry(call, model).id, given)
                return [outputs[value.id] for value in self._compared(call, left_out)]

            return answer

        return adapter
