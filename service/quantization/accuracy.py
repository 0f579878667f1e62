"""Running the float model once on some inputs, and measuring other forms of it against that."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TypeVar

import numpy as np

from api_schemas import OutputMeasure
from service.formats.tflite import ModelFile
from service.interface.names import output_names
from service.interface.streaming.names import steps_of
from service.interface.take import UNCUT
from service.ir.graph import Model
from service.ir.text import printable
from service.ir.types import Array
from service.quantization import outputs
from service.quantization.calibration import padding_mask
from service.quantization.metrics import TOTAL_LOSS, Tally, comparable
from service.quantization.outputs import Part
from service.runtimes.litert import PLAIN, XNNPACK, XNNPACK_FP16
from service.runtimes.protocol import Call, Runtime
from service.sandbox import Failed
from service.verify.baseline import recorded_once
from service.verify.compare import Metric, Pair, compare
from service.verify.harness import Harness
from service.verify.inputs.feeds import Feed, translated
from service.verify.streamed import in_steps
from service.verify.subjects import Function, Subject

_M = TypeVar("_M")
Measures = list[OutputMeasure]
_MOST_DEVIATIONS, _MOST_EXAMPLES = 1 << 16, 8


@dataclass(frozen=True)
class _ByParts(Metric[_M]):
    model: Model
    parts: dict[str | None, list[tuple[int, Part]]]
    """For each signature."""

    def rows(self, pairs: Iterable[Pair]) -> Iterator[tuple[Part, Array, Array | None]]:
        for call, stored, got, _ in pairs:
            wanted, padding = _real(self.model, call, stored), _padding(self.model, call)
            for index, part in self.parts[call.signature]:
                if (want := part.rows(wanted[index], padding)) is not None:
                    has_its_shape = got[index].shape == wanted[index].shape
                    yield part, want, part.rows(got[index], padding) if has_its_shape else None


class _Accuracy(_ByParts[OutputMeasure]):
    def measure(self, pairs: Iterable[Pair], subject: str) -> Measures:
        tallies: dict[Part, Tally] = {}
        for part, want, got in self.rows(pairs):
            tallies.setdefault(part, Tally(part)).add(want, got)
        found = [tally.measure(in_fp16=subject == XNNPACK_FP16.name) for tally in tallies.values()]
        for each in found:
            if any(part.output == each.output + UNCUT for part in tallies):
                # Its answers are among those of the uncut output, and are counted there.
                each.agreement, each.agreement_bound, each.answers = None, None, 0
        return found


class _Deviation(_ByParts[Array]):
    def measure(self, pairs: Iterable[Pair], subject: str) -> list[Array]:
        pieces: dict[Part, list[tuple[Array, Array]]] = {}
        for part, want, got in self.rows(pairs):
            old, new = comparable(part, want, 0 * want if got is None else got)
            stride = old.size // _MOST_DEVIATIONS | 1
            pieces.setdefault(part, []).append((old.real.ravel()[::stride], (new - old).real.ravel()[::stride]))
        joined = (np.concatenate(own, 1, dtype=np.float64) for own in pieces.values())
        return [gaps / (np.linalg.norm(sizes) + 1e-30) for sizes, gaps in joined]


class FloatReference:
    """The harness's original is the float model. With `in_fp16`, other forms also run with fp16 arithmetic."""

    def __init__(self, harness: Harness, feeds: Sequence[Feed], in_fp16: bool = False) -> None:
        self._harness, self._model, self._in_fp16 = harness, harness.original.model, in_fp16
        self._calls = harness.inputs.calls(self._model, feeds)
        self._expected = recorded_once(harness, harness.original, self._calls, allowance=0)

    @property
    def failure(self) -> Failed | None:
        """Why the float model does not run, if it does not."""
        return self._expected if isinstance(self._expected, Failed) else None

    @property
    def is_padded(self) -> bool:
        masks = (_padding(self._model, call) for call in self._calls)
        return any(mask is not None and not mask.all() for mask in masks)

    @property
    def has_answers(self) -> bool:
        """Whether any output holds scores or indices, which can agree."""
        return any(part.has_answers for own in self._parts.values() for _, part in own)

    def measure(self, file: ModelFile, uncut: ModelFile | None = None) -> Measures | Failed:
        """The file's inputs and outputs may be integers. `uncut` gives the last outputs, which the file lacks."""
        files = [file, uncut] if uncut else [file]
        found = self._compared(files, _Accuracy)
        if isinstance(found, Failed) or not self._in_fp16:
            return found
        in_fp16 = self._compared(files, _Accuracy, XNNPACK_FP16)
        return in_fp16 if isinstance(in_fp16, Failed) else found + in_fp16

    def deviation(self, file: ModelFile) -> Array | Failed:
        """The file's errors as one vector, whose squared norm is about the sum of all parts' squared errors."""
        found = self._compared([file], _Deviation)
        if isinstance(found, Failed):
            return found
        return np.asarray(np.clip(np.nan_to_num(np.concatenate([[], *found]), nan=1), -1, 1))

    def _compared(
        self, files: Sequence[ModelFile], metric: type[_ByParts[_M]], runtime: Runtime | None = None
    ) -> list[_M] | Failed:
        """By default the files run on the kernels that the float model ran on."""
        if isinstance(expected := self._expected, Failed):
            return expected
        runtime = runtime or (PLAIN if expected.name == PLAIN.name else XNNPACK)
        subjects = [self._harness.subject(runtime, f).adapted(partial(self._as_float, f.model)) for f in files]
        calls = [replace(call, output_templates=own) for call, own in zip(self._calls, expected.outputs, strict=True)]
        evidence = compare(expected, reduce(_completed, subjects), calls, metric(self._model, self._parts))
        return evidence.failure or list(evidence.measures)

    def _as_float(self, model: Model, function: Function) -> Function:
        if steps_of(model) and not steps_of(self._model):
            return in_steps(self._model, model, function)

        def run(call: Call) -> list[Array]:
            pairs = zip(call.output_templates, call.output_values(model), strict=False)
            templates = [np.empty_like(array, value.dtype.numpy) for array, value in pairs]
            own = replace(translated(call, self._model, model), output_templates=templates)
            return _real(model, call, function(own))

        return run

    @cached_property
    def _parts(self) -> dict[str | None, list[tuple[int, Part]]]:
        calls = {call.signature: call for call in self._calls}
        return {key: _parts(self._model, call, self._examples(key)) for key, call in calls.items()}

    def _examples(self, signature: str | None) -> list[Array]:
        """For each output, a stack of what the first runs gave, as far as that has one shape."""
        assert not isinstance(self._expected, Failed)
        recorded = zip(self._calls, self._expected.outputs, strict=True)
        return [
            np.stack([each for each in own if each.shape == own[0].shape][:_MOST_EXAMPLES])
            for own in zip(*(arrays for call, arrays in recorded if call.signature == signature), strict=True)
        ]


def _completed(first: Subject, second: Subject) -> Subject:
    """The first one's outputs, and those that the second has beyond them."""

    def load() -> Function:
        own, further = first.load(), second.load()

        def run(call: Call) -> list[Array]:
            arrays = own(call)
            return [*arrays, *further(call)[len(arrays) :]]

        return run

    return replace(first, load=load, seconds=first.seconds + second.seconds)


def _parts(model: Model, call: Call, examples: Sequence[Array]) -> list[tuple[int, Part]]:
    """The parts of the call's outputs, each with its output's index."""
    found = []
    for index, value in enumerate(call.output_values(model)):
        if call.signature is None:
            name = output_names(model, model.graphs[0], value)[0] or f"output {index}"
        else:
            name = f"{call.signature}/{call.output_names[index]}"
        found += [(index, part) for part in outputs.parts_of(value, printable(name), examples[index])]
    return found


def _padding(model: Model, call: Call) -> Array | None:
    return padding_mask(model, dict(zip(call.input_values(model), call.inputs, strict=True)))


def _real(model: Model, call: Call, arrays: list[Array]) -> list[Array]:
    pairs = zip(call.output_values(model), arrays, strict=True)
    return [value.quant.real(array).astype(np.float32) if value.quant else array for value, array in pairs]


def worst(found: Measures | Failed) -> float:
    return TOTAL_LOSS if isinstance(found, Failed) else max((each.error for each in found), default=0)


def least_agreement(found: Measures) -> float | None:
    return min((each.agreement for each in found if each.agreement is not None), default=None)
