"""Quantizing one float model: calibrate, rank its layers, and keep the worst in float if there is a budget."""

import bisect
import shutil
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path

from api_schemas import LayerError, Quantization
from service.errors import InvalidOption, InvalidSamples
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.ir import cost
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.naming import number_of, numbered
from service.ir.text import printable
from service.ir.types import DType
from service.quantization import carried, half, integers, layers, ranges
from service.quantization.accuracy import Errors, FloatReference, worst
from service.quantization.carried import Ranges
from service.runtimes.litert import PLAIN
from service.sandbox import Failed
from service.verify.feeds import Feed
from service.verify.harness import Harness
from service.verify.seeded import Style

_EVERY_NTH_HELD_OUT = 4
_RANKING_SAMPLES, _CHOOSING_SAMPLES = 2, 8
# Multiply-adds and bytes that ranking may go through. Past it, only the largest layers are tried.
_RANKING_WORK, _LEAST_RANKED, _MOST_RANKED = 1e11, 8, 400
_SEEDED = [Feed(Style.NORMAL), Feed(Style.POSITIVE)]
_MOST_LISTED = 20


class Quantizer:
    """It quantizes the harness's original."""

    def __init__(self, harness: Harness, mode: str) -> None:
        self.harness, self.mode = harness, mode
        self.is_static = mode in layers.STATIC_BITS
        self.model = tflite.read(harness.original.path)
        self.carried = {} if mode == "fp16" else carried.strip(self.model)
        if self.is_static:
            layers.flatten_biases(self.model)
            layers.shield_outputs(self.model, self.carried)
        samples = harness.inputs.sample_feeds
        held_out = samples[1::_EVERY_NTH_HELD_OUT] if self.is_static else samples
        self.calibration = [feed for feed in samples if feed not in held_out]
        self.test_count = len(held_out)
        self.test = FloatReference(harness, harness.original, held_out or _SEEDED)
        self._rehearsal = (self.calibration or held_out or _SEEDED)[:_CHOOSING_SAMPLES]
        self.kept: list[Op] = []
        self.ranges = self._best_ranges() if self.is_static else {}
        self.layers = layers.of_model(self.model, mode, self.ranges)

    def _calibrated(self) -> list[Ranges]:
        model, harness = self.model, self.harness
        with numbered(model) as values:
            file = harness.write(model)
        computed = (value for graph in model.entries() for value in graph.values() if value.buffer is None)
        names = {number_of(value) for value in computed if value.dtype is DType.FLOAT32 and not value.variable}
        subgraphs = {signature.key: model.graphs.index(signature.graph) for signature in model.signatures}
        calls = [
            (subgraphs.get(call.signature or "", 0), call) for call in harness.inputs.calls(model, self.calibration)
        ]
        calibrate = partial(ranges.calibrate, file.path, calls, names)
        outcome = harness.runner.call(PLAIN.name, calibrate, harness.seconds * (len(calls) + 1))
        if isinstance(outcome, Failed):
            outcome.raise_for_limit("Calibration")
            raise InvalidSamples(f"The model does not run on the samples, so it cannot be calibrated: {outcome.reason}")
        extremes, clipped = ({values[name]: limits for name, limits in each.items()} for each in outcome.value)
        # An output's largest numbers are often the ones that matter.
        clipped |= {
            value: limits for value, limits in extremes.items() if any(u.kind is Kind.CAST for u in value.users)
        }
        return [extremes, clipped] if self.mode == "int8" else [extremes]

    def _best_ranges(self) -> Ranges:
        choices = [
            {
                value: limits
                for g in self.model.entries()
                for value, limits in ranges.completed(g, each | self.carried).items()
            }
            for each in (self._calibrated() if self.calibration else [{}])
        ]
        if len(choices) == 1:
            return choices[0]
        reference = FloatReference(self.harness, self.harness.original, self._rehearsal)

        def error(choice: Ranges) -> float:
            return worst(reference.errors(self._quantized(layers.of_model(self.model, self.mode, choice), choice)))

        return min(choices, key=error)

    def _quantized(self, chosen: list[Op], found: Ranges) -> ModelFile:
        if not chosen:
            return self.harness.original
        if self.mode == "fp16":
            made, ids = tflite.read(self.harness.original.path), {op.id for op in chosen}
            half.halve(made, (op for op in made.ops() if op.id in ids))
        else:
            following = layers.following(self.model, chosen, self.mode, found) if self.is_static else set()
            made = integers.quantize(self.model, self.mode, set(chosen), following, found, self.harness)
        return self.harness.write(made)

    @cached_property
    def ranking(self) -> dict[Op, float]:
        """Each layer that was tried with the error that it alone causes, the worst first."""
        model, file = self.model, self.harness.write(self.model)
        reference = FloatReference(self.harness, file, self._rehearsal[:_RANKING_SAMPLES])
        if reference.failure:
            return {}
        work = _RANKING_SAMPLES * sum(map(cost.multiply_adds, model.ops())) + 20 * file.size
        count = min(max(int(_RANKING_WORK / work), _LEAST_RANKED), _MOST_RANKED)
        tried = sorted(self.layers, key=lambda op: -cost.multiply_adds(op) - op.output.size)[:count]
        errors = {op: reference.error_of_layer(op, self.mode, self.ranges) for op in tried}
        return dict(sorted(errors.items(), key=lambda item: -item[1]))

    def write(self, path: Path, max_error: float | None) -> None:
        worst_first = [*self.ranking, *(op for op in self.layers if op not in self.ranking)]

        @lru_cache(maxsize=1)
        def keeping(count: int) -> ModelFile:
            return self._quantized(worst_first[count:], self.ranges)

        @cache
        def fits(count: int) -> bool:
            return max_error is None or worst(self.test.errors(keeping(count))) <= max_error

        if max_error is not None and self.test.failure:
            self.test.failure.raise_for_limit("Measuring the error")
            raise InvalidOption(
                f"max_error needs the model to run on LiteRT, and it does not: {self.test.failure.reason}"
            )
        self.kept = [] if fits(0) else worst_first[: bisect.bisect_left(range(len(worst_first)), True, key=fits)]
        made = keeping(len(self.kept))
        shutil.copyfile(made.path, path)

    def report(self, errors: Errors | Failed) -> Quantization:
        count = len(self.layers) - len(self.kept)
        sentence = f"{count:,} layer{'s are' if count != 1 else ' is'} quantized to {self.mode}"
        sentence += f", and {len(self.kept):,} kept in float for max_error." if self.kept else "."
        if isinstance(errors, Failed):
            sentence += f" The error could not be measured: {errors.reason}"
        else:
            where = f"{self.test_count} samples that did not calibrate it" if self.test_count else "seeded inputs"
            sentence += f" The worst output is off by {worst(errors):.2g} on {where}."
        return Quantization(
            sentence=sentence,
            mode=self.mode,
            calibration_samples=len(self.calibration),
            test_samples=self.test_count,
            carried_ranges=len(self.carried),
            errors={} if isinstance(errors, Failed) else dict(errors),
            quantized_layers=count,
            kept_float=len(self.kept),
            layers=[
                LayerError(kind=op.kind.name, name=printable(op.output.name), error=error, kept_float=op in self.kept)
                for op, error in list(self.ranking.items())[:_MOST_LISTED]
            ],
        )
