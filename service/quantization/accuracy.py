"""Running the float model once on some inputs, and measuring other forms of it against that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from api_schemas import OutputMeasure
from service.formats.tflite import ModelFile
from service.ir.graph import Model
from service.ir.take import output_names
from service.ir.text import printable
from service.ir.types import Array
from service.quantization import measures, outputs
from service.quantization.outputs import Part
from service.quantization.padding import padding_mask
from service.runtimes.litert import PLAIN, XNNPACK, XNNPACK_FP16
from service.runtimes.protocol import Call, Outputs, Runtime
from service.sandbox import Failed
from service.verify.feeds import Feed, translated
from service.verify.harness import Harness

Measures = list[OutputMeasure]
_MOST_DEVIATIONS, _MOST_EXAMPLES = 1 << 16, 8


class FloatReference:
    """The harness's original is the float model. With `in_fp16`, other forms also run with fp16 arithmetic."""

    def __init__(self, harness: Harness, feeds: Sequence[Feed], in_fp16: bool = False) -> None:
        self._harness, self._model, self._in_fp16 = harness, harness.original.model, in_fp16
        self._calls = harness.inputs.calls(self._model, feeds)
        self._runtime: Runtime = XNNPACK
        run = harness.run(XNNPACK, harness.original, self._calls)
        if isinstance(run, Failed):
            self._runtime, run = PLAIN, harness.run(PLAIN, harness.original, self._calls)
        self.failure = run if isinstance(run, Failed) else None
        """Why the float model does not run, if it does not."""
        self._expected = [] if isinstance(run, Failed) else run.outputs
        self._parts = {
            call.signature: _parts(self._model, call, self._examples(call.signature))
            for call in {call.signature: call for call in self._calls}.values()
        }
        self._paddings = [_padding(self._model, call) for call in self._calls]

    @property
    def is_padded(self) -> bool:
        return any(mask is not None and not mask.all() for mask in self._paddings)

    @property
    def has_answers(self) -> bool:
        """Whether any output holds scores or indices, which can agree."""
        discrete = any(array.dtype.kind not in "fc" for arrays in self._expected[:1] for array in arrays)
        return discrete or any(part.scores for each in self._parts.values() for _, part in each)

    def measure(self, file: ModelFile) -> Measures | Failed:
        """The file's inputs and outputs may be integers, where the float model's are not."""
        found = []
        for runtime in (self._runtime, *[XNNPACK_FP16] * self._in_fp16):
            actual = self._run(runtime, file)
            if isinstance(actual, Failed):
                return actual
            tallies: dict[Part, measures.Tally] = {}
            for part, want, got in self._rows(file.model, actual):
                tallies.setdefault(part, measures.Tally(part)).add(want, got)
            found += [tally.measure(runtime is XNNPACK_FP16) for tally in tallies.values()]
        return found

    def deviation(self, file: ModelFile) -> Array | Failed:
        """The file's errors as one vector, whose squared norm is about the sum of all parts' squared errors."""
        actual = self._run(self._runtime, file)
        if isinstance(actual, Failed):
            return actual
        pieces: dict[Part, list[tuple[Array, Array]]] = {}
        for part, want, got in self._rows(file.model, actual):
            old, new = measures.comparable(part, want, got if got is not None and got.shape == want.shape else 0 * want)
            stride = old.size // _MOST_DEVIATIONS | 1
            pieces.setdefault(part, []).append((old.real.ravel()[::stride], (new - old).real.ravel()[::stride]))
        pairs = (np.concatenate(own, 1, dtype=np.float64) for own in pieces.values())
        joined = np.concatenate([[], *(gaps / (np.linalg.norm(sizes) + 1e-30) for sizes, gaps in pairs)])
        return np.asarray(np.clip(np.nan_to_num(joined, nan=1), -1, 1))

    def _examples(self, signature: str | None) -> list[Array]:
        """For each output, a stack of what the first runs gave, as far as that has one shape."""
        runs = [own for call, own in zip(self._calls, self._expected, strict=False) if call.signature == signature]
        return [
            np.stack([each for each in own if each.shape == own[0].shape][:_MOST_EXAMPLES])
            for own in zip(*runs, strict=True)
        ]

    def _run(self, runtime: Runtime, file: ModelFile) -> Outputs | Failed:
        if self.failure:
            return self.failure
        calls = [translated(call, self._model, file.model) for call in self._calls]
        if runtime is XNNPACK_FP16:
            calls = [
                replace(
                    call,
                    output_templates=[
                        np.empty_like(a, v.dtype.numpy)
                        for a, v in zip(own, call.output_values(file.model), strict=True)
                    ],
                )
                for call, own in zip(calls, self._expected, strict=True)
            ]
        run = self._harness.run(runtime, file, calls)
        return run if isinstance(run, Failed) else run.outputs

    def _rows(self, model: Model, actual: Outputs) -> Iterator[tuple[Part, Array, Array | None]]:
        for call, padding, wanted, got in zip(self._calls, self._paddings, self._expected, actual, strict=True):
            wanted, got = _real(self._model, call, wanted), _real(model, call, got)
            for index, part in self._parts[call.signature]:
                if (want := part.rows(wanted[index], padding)) is not None:
                    yield (
                        part,
                        want,
                        part.rows(got[index], padding) if got[index].shape == wanted[index].shape else None,
                    )


def _parts(model: Model, call: Call, examples: Sequence[Array]) -> list[tuple[int, Part]]:
    """The parts of the call's outputs, each with its output's index."""
    found = []
    for index, value in enumerate(call.output_values(model)):
        if call.signature is None:
            name = output_names(model, model.graphs[0], value)[0] or f"output {index}"
        else:
            name = f"{call.signature}/{call.output_names[index]}"
        found += [
            (index, part) for part in outputs.parts_of(value, printable(name), examples[index] if examples else None)
        ]
    return found


def _padding(model: Model, call: Call) -> Array | None:
    return padding_mask(model, dict(zip(call.input_values(model), call.inputs, strict=True)))


def _real(model: Model, call: Call, arrays: list[Array]) -> list[Array]:
    pairs = zip(call.output_values(model), arrays, strict=True)
    return [value.quant.real(array).astype(np.float32) if value.quant else array for value, array in pairs]


def worst(found: Measures | Failed) -> float:
    return measures.TOTAL_LOSS if isinstance(found, Failed) else max((each.error for each in found), default=0)


def least_agreement(found: Measures) -> float | None:
    return min((each.agreement for each in found if each.agreement is not None), default=None)
