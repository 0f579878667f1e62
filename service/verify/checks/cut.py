"""Checking a part that was cut from a model: on what the original computes at its inputs, it must give the same."""

from collections.abc import Sequence
from dataclasses import replace

from service.formats.tflite import ModelFile
from service.interface.change import Samples
from service.ir.graph import Model
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify.baseline import Baseline, recorded_once
from service.verify.comparison import Check
from service.verify.harness import Harness
from service.verify.inputs import choice, feeds
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band
from service.verify.subjects import Recording

_MOST_SAMPLE_BYTES = 1 << 30


def check(harness: Harness, part: ModelFile, band: Band) -> Check:
    """The harness's original is the whole model, with the part's inputs and outputs among its own outputs."""
    whole = harness.original
    if reason := feeds.why_not_compared(whole.model):
        return Check(band.tolerance, [], [f"The cut: {reason}."])
    chosen = harness.affordable(choice.varied(harness.inputs), share=1 / 8, least=2)
    calls = harness.inputs.calls(whole.model, chosen)
    baseline = Baseline.of(harness, whole, calls, harness.plain_runs(calls, harness.budget / 8))
    if isinstance(baseline, Failed):
        return Check(band.tolerance, [], [f"The cut: the original does not run: {baseline.reason}"])
    recordings = {runtime: _of_part(each, whole.model, part.model) for runtime, each in baseline.recordings.items()}
    found = Baseline(harness, recordings).compare(part, Differences.at_outputs(part.model, band))
    label = f"{len(chosen)} inputs, against the same tensors in the original"
    return Check(band.tolerance, [replace(found, inputs=label, used_samples=chosen[0].sample is not None)])


def samples_of(harness: Harness, part: Model) -> Samples:
    """What the whole model computes at the part's inputs, for the caller's samples."""
    whole = harness.original
    each_bytes = sum(value.nbytes for graph in whole.model.entries() for value in graph.outputs)
    calls = harness.inputs.calls(
        whole.model, harness.inputs.sample_feeds[: max(_MOST_SAMPLE_BYTES // max(each_bytes, 1), 2)]
    )
    recording = recorded_once(harness, whole, calls, allowance=0)
    samples: Samples = {}
    for call in () if isinstance(recording, Failed) else _of_part(recording, whole.model, part).calls:
        for value, array in zip(call.input_values(part), call.inputs, strict=True):
            samples.setdefault(value.id, []).append(array)
    return samples


def _of_part(recording: Recording, whole: Model, part: Model) -> Recording:
    calls: list[Call] = []
    outputs = []
    for call, answer in zip(recording.calls, recording.outputs, strict=True):
        ends: Sequence[int] = [value.id for value in call.input_values(whole) + call.output_values(whole)]
        tensors = dict(zip(ends, [*call.inputs, *answer], strict=True))
        arrays, signature = [tensors[value.id] for value in call.input_values(part)], call.signature_in(part)
        calls.append(Call.of(signature, arrays) if signature else Call(arrays))
        outputs.append([tensors[value.id] for value in call.output_values(part)])
    return Recording.of(recording.name, recording.runner, calls, outputs)
